"""Where everything that happens is told. It is logged, and counted for the ops port."""

import asyncio
import time
from bisect import bisect_left
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable, Sequence
from functools import lru_cache, partial

from cachetools import TTLCache

from proxy.core.errors import ProxyError
from proxy.core.history.review import AnsweredCall
from proxy.core.loop.fates import WITHHELD
from proxy.core.policy.settings import MAX_NAME, Policy
from proxy.core.resilience.health import JUDGED, NO_RESULT, Outcomes
from proxy.core.values import Action, Outcome, ToolCall, ToolSet
from proxy.ops import tracing
from proxy.ops.events import Events
from proxy.ops.evidence import Evidence
from proxy.ops.logs import Log, worded
from proxy.ops.wording import WOULD_HAVE, in_words

BUCKETS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.01, 0.05, 0.25, 1.0)
MAX_TOOLS = 2000  # names that are counted and shown; later ones are OTHER
MAX_LABELS = 200  # of those, the ones that metrics name
MAX_AWAITED = 5_000
MAX_WINDOWS = 20
OTHER = "(other)"
BYTES_PER_TOKEN = 4
BUSY_FROM = 200  # actions lately; each sweep halves the count
BATCH_EVERY = 0.05  # seconds

Counts = defaultdict[tuple[str, ...], int]  # by kind and then labels


class Telemetry:
    def __init__(self, policy: Policy) -> None:
        self.log = Log()
        self.tracer = tracing.start(policy.tracing)
        self.started = time.time()
        self.store_up = self.policy_valid = True
        self.store_trouble = ""
        self.by_mode: dict[str, Counts] = {"enforce": defaultdict(int), "shadow": defaultdict(int)}
        self.added, self.added_sum = [0] * (len(BUCKETS) + 1), 0.0
        self.outcomes: defaultdict[str, Outcomes] = defaultdict(Outcomes)
        self.upstreams: defaultdict[str, Outcomes] = defaultdict(partial(Outcomes, refusals_fail=True))  # by base URL
        self.upstream_faults: dict[str, str] = {}  # the latest of each, in words
        self.windows: TTLCache[tuple[str, str], int] = TTLCache(MAX_WINDOWS, 3600)  # by base URL and model
        self.latest_fates: deque[str] = deque(maxlen=JUDGED)
        self.last_settled = 0.0
        self.latest_details: dict[str, str] = {}  # by rule, for the notices that have one
        self.events = Events()
        self.evidence = Evidence()
        self.last_seen: dict[tuple[str, str], float] = {}  # of each error, and each reason for not inspecting
        self._names: dict[str, str] = {"": ""}
        self._labels = {""}
        self._awaited: OrderedDict[int, tuple[float, str, str]] = OrderedDict()  # since when, the tool, its lock
        self._lately = 0
        self._waiting: defaultdict[tuple[Action, ...], list[tuple[str, float]]] = defaultdict(list)
        self.adopt(policy)

    def adopt(self, policy: Policy) -> None:
        self.catch_up()
        self._policy, self.shadow, self.counts = policy, policy.mode == "shadow", self.by_mode[policy.mode]
        self._upstream_names = {one.base_url: name for name, one in policy.upstreams.items()}
        self._upstream_names[policy.upstream.base_url] = "default"
        self.log.as_json = policy.log.format == "json"

    def name(self, tool: str) -> str:
        """Under which the tool is counted."""
        name = self._names.get(tool)
        if name is None:
            in_policy = tool in self._policy.tools
            if len(tool) > MAX_NAME or (len(self._names) > MAX_TOOLS and not in_policy):
                return OTHER
            name = self._names[tool] = _printable(tool)
            if len(self._labels) <= MAX_LABELS or in_policy:
                self._labels.add(name)
        return name

    def label(self, tool: str) -> str:
        """For metrics and spans, which can take fewer."""
        name = tool if tool in self._labels else self.name(tool)
        return name if name in self._labels else OTHER

    def upstream_name(self, base_url: str) -> str:
        return self._upstream_names.get(base_url, OTHER)

    def report(self, action: Action, request_id: str = "") -> None:
        self.report_all((action,), request_id)

    def report_all(self, actions: tuple[Action, ...], request_id: str) -> None:
        """Under heavy load actions are counted and logged in batches, which costs far less for each."""
        self._lately += len(actions)
        if self._lately >= BUSY_FROM and not self._waiting:
            asyncio.get_running_loop().call_later(BATCH_EVERY, self.catch_up)
        self._waiting[actions].append((request_id, time.time()))
        if self._lately < BUSY_FROM:
            self.catch_up()

    def catch_up(self) -> None:
        """Count what is waiting. This must precede any reading of the counts."""
        while self._waiting:
            times = self._waiting.pop(actions := next(iter(self._waiting)))
            for action in actions:
                self._count(action, times)

    def _count(self, action: Action, times: list[tuple[str, float]]) -> None:
        """`times` has the request's id and the time for each time that it happened."""
        self.evidence.report(action, len(times))
        tool, now = self.name(action.tool), times[-1][1]
        shown = action if tool == action.tool else action.replace(tool=_printable(action.tool[:MAX_NAME]))
        self.events.add(shown, self.shadow, times)
        self.log.say_soon(_line(shown, self.shadow, self.log.as_json), [request_id for request_id, _ in times])
        self.counts[action.kind, tool, action.rule] += len(times)
        if action.kind in ("relay", "fit", "adapt", "once", "shortlist") or action.rule == "loop":
            self.last_seen[action.kind, action.rule] = now
        if action.rule in ("no_room", "left_out"):
            self.latest_details[action.rule] = _printable(action.detail)

    def blind_spot(self, rule: str) -> None:
        """Traffic that can't be inspected. It is counted each time, and said once."""
        self.last_seen["relay", rule] = time.time()
        self.catch_up()
        if self.counts.get(("relay", "", rule)):
            self.counts["relay", "", rule] += 1
        else:
            self.report(Action("relay", rule))

    def finished(self, busy: float, saved: int) -> None:
        self.counts["request",] += 1
        if saved:
            self.counts["cut",] += saved
            self.counts["tokens", "saved"] += saved // BYTES_PER_TOKEN
        self.added[bisect_left(BUCKETS, busy)] += 1
        self.added_sum += busy

    def replayed(self, unsent: int) -> None:
        """A request of this many bytes was answered without the model."""
        self.counts["tokens", "saved"] += max(unsent, 0) // BYTES_PER_TOKEN

    def settled(self, fates: Iterable[tuple[str, str]], tokens_spent: int = 0) -> None:
        for tool, fate in fates:
            self.counts["fate", self.name(tool), fate] += 1
            if fate != WITHHELD:  # which says nothing of how well the model writes calls
                self.latest_fates.append(fate)
                self.last_settled = time.time()
        if tokens_spent:
            self.counts["tokens", "spent"] += tokens_spent

    def upstream_answered(self, base_url: str, outcome: Outcome | None, fault: str) -> None:
        """An answer with no outcome is counted, and leaves the upstream's health as it is."""
        failed = outcome is Outcome.TOOL_FAILURE
        if fault:
            self.upstream_faults[base_url] = fault
        self.counts["upstream", self.upstream_name(base_url), "failure" if failed else "ok"] += 1
        if outcome:
            self.upstreams[base_url].add(outcome, time.time())

    def window_learnt(self, base_url: str, model: str, tokens: int) -> None:
        if tokens:
            self.windows[base_url, _printable(model)] = tokens

    def upstream_broke_off(self, base_url: str) -> None:
        self.upstream_faults[base_url] = "its reply broke off"
        self.upstreams[base_url].fail_last_success(time.time())

    def results(self, runs: Sequence[AnsweredCall]) -> None:
        for run in runs:
            self.evidence.answered(run)
            call, outcome = run.call, run.outcome
            tool = self.name(call.name)
            self.counts["result", tool, outcome] += 1
            if not self._policy.rules(call.name).url:
                self.outcomes[tool].add(outcome, time.time())

    def gateway_call(self, tool: str, status: int, outcome: Outcome) -> None:
        self.counts["gateway_call", self.name(tool), f"{status // 100}xx"] += 1
        self.outcomes[self.name(tool)].add(outcome, time.time())

    def delivered(self, credential: str, calls: Sequence[ToolCall], toolset: ToolSet) -> None:
        for call in calls:
            if not toolset.may_have(call.name):  # the model made the name up
                self.counts["call", ""] += 1
                continue
            self.evidence.delivered(call)
            tool = self.name(call.name)
            self.counts["call", tool] += 1
            if not self._policy.rules(call.name).final:
                self._awaited.setdefault(hash((credential, call.id)), (time.monotonic(), tool, call.lock))
                if len(self._awaited) > MAX_AWAITED:
                    self._awaited.popitem(last=False)

    def answered(self, credential: str, runs: Sequence[AnsweredCall]) -> None:
        for run in runs:
            self._awaited.pop(hash((credential, run.call.id)), None)

    def sweep(self, now: float) -> None:
        self._lately //= 2
        while self._awaited and next(iter(self._awaited.values()))[0] + self._policy.limits.result_wait < now:
            _, tool, lock = self._awaited.popitem(last=False)[1]
            if lock:
                self.report(Action("once", "no_result", tool, lock))
            self.report(Action("unanswered", "no_result", tool))
            self.outcomes[tool].add(NO_RESULT, time.time())

    def refused(self, error: ProxyError) -> None:
        self.counts["error", error.code] += 1
        self.last_seen["error", error.code] = time.time()
        if error.status in (408, 413, 502, 504):
            self.log.say(str(error), "warning", status=error.status)

    def store_changed(self, up: bool, words: str) -> None:
        self.store_up, self.store_trouble = up, "" if up else words
        if up:
            self.log.say(words)
        else:
            self.counts["store_failure",] += 1
            self.log.say(f"{words}. Model traffic goes on with local state, and keyed writes are refused", "warning")

    def close(self) -> None:
        self.catch_up()
        if self.tracer:
            self.tracer.close()
        self.log.close()


def _printable(name: str) -> str:
    return "".join(char if char.isprintable() else "\ufffd" for char in name)


@lru_cache(maxsize=1024)
def _line(action: Action, shadow: bool, as_json: bool) -> str:
    fields = {"action": action.kind, "rule": action.rule, "tool": action.tool, "detail": action.detail}
    words = in_words(action, shadow)
    return worded(
        f"(shadow) {words}" if words.startswith(WOULD_HAVE) else words,
        "info",
        {key: value for key, value in fields.items() if value},
        as_json,
    )
