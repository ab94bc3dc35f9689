"""Where everything that happens is told. It is logged at once, and counted for the ops port."""

import time
from bisect import bisect_left
from collections import OrderedDict, defaultdict, deque
from collections.abc import Sequence
from functools import lru_cache

from proxy.core.errors import ProxyError
from proxy.core.history.review import AnsweredCall
from proxy.core.policy.settings import Policy
from proxy.core.values import Action, Outcome, ToolCall
from proxy.ops import tracing
from proxy.ops.logs import Log, worded
from proxy.ops.wording import in_words

BUCKETS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.01, 0.05, 0.25, 1.0)
MAX_LABELS = 200  # tool names; later ones are reported as OTHER
MAX_LABEL = 64
MAX_AWAITED = 5_000
OTHER = "(other)"
RECENT_OUTCOMES = 40
RECENT_ACTIONS = 30


class Telemetry:
    def __init__(self, policy: Policy) -> None:
        self.log = Log()
        self.tracer = tracing.start(policy.tracing)
        self.started = time.time()
        self.store_up = self.policy_valid = True
        self.counts: defaultdict[tuple[str, ...], int] = defaultdict(int)  # by kind and then labels
        self.added, self.added_sum = [0] * (len(BUCKETS) + 1), 0.0
        self.outcomes: defaultdict[str, deque[Outcome]] = defaultdict(lambda: deque(maxlen=RECENT_OUTCOMES))
        # When each action last happened, so that a frequent one doesn't push out the rest.
        self.recent: OrderedDict[Action, tuple[float, bool]] = OrderedDict()
        self._labels: dict[str, str] = {"": ""}
        self._awaited: OrderedDict[int, tuple[float, str]] = OrderedDict()
        self.adopt(policy)

    def adopt(self, policy: Policy) -> None:
        self._policy, self.shadow = policy, policy.mode == "shadow"
        self.log.as_json = policy.log.format == "json"

    def label(self, tool: str) -> str:
        label = self._labels.get(tool)
        if label is None:
            if len(tool) > MAX_LABEL or (len(self._labels) > MAX_LABELS and tool not in self._policy.tools):
                return OTHER
            label = self._labels[tool] = "".join(char if char.isprintable() else "\ufffd" for char in tool)
        return label

    def report(self, action: Action, request_id: str = "") -> None:
        tool = self.label(action.tool)
        if tool != action.tool:
            action = action.replace(tool=tool)
        self.counts[action.kind, tool, action.rule] += 1
        self.recent[action] = time.time(), self.shadow
        self.recent.move_to_end(action)
        if len(self.recent) > RECENT_ACTIONS:
            self.recent.popitem(last=False)
        self.log.say_soon(_line(action, self.shadow, self.log.as_json), request_id)

    def blind_spot(self, rule: str) -> None:
        """Traffic that can't be inspected. It is counted each time, and said once."""
        if self.counts.get(("relay", "", rule)):
            self.counts["relay", "", rule] += 1
        else:
            self.report(Action("relay", rule))

    def finished(self, busy: float, saved: int) -> None:
        self.counts["request",] += 1
        self.counts["cut",] += saved
        self.added[bisect_left(BUCKETS, busy)] += 1
        self.added_sum += busy

    def results(self, runs: Sequence[AnsweredCall]) -> None:
        for run in runs:
            call, outcome = run.call, run.outcome
            tool = self.label(call.name)
            self.counts["result", tool, outcome] += 1
            if not self._policy.rules(call.name).url:
                self.outcomes[tool].append(outcome)

    def gateway_call(self, tool: str, status: int, outcome: Outcome) -> None:
        self.counts["gateway_call", self.label(tool), f"{status // 100}xx"] += 1
        self.outcomes[self.label(tool)].append(outcome)

    def delivered(self, credential: str, calls: Sequence[ToolCall]) -> None:
        for call in calls:
            tool = self.label(call.name)
            self.counts["call", tool] += 1
            if not self._policy.rules(call.name).final:
                self._awaited.setdefault(hash((credential, call.id)), (time.monotonic(), tool))
                if len(self._awaited) > MAX_AWAITED:
                    self._awaited.popitem(last=False)

    def answered(self, credential: str, runs: Sequence[AnsweredCall]) -> None:
        for run in runs:
            self._awaited.pop(hash((credential, run.call.id)), None)

    def sweep(self, now: float) -> None:
        while self._awaited and next(iter(self._awaited.values()))[0] + self._policy.limits.result_wait < now:
            self.report(Action("unanswered", "no_result", self._awaited.popitem(last=False)[1][1]))

    def refused(self, error: ProxyError) -> None:
        self.counts["error", error.code] += 1
        if error.status in (408, 413, 502, 504):
            self.log.say(str(error), "warning", status=error.status)

    def store_changed(self, up: bool, why: str) -> None:
        self.store_up = up
        if up:
            self.log.say("Redis is back")
        else:
            self.counts["store_failure",] += 1
            self.log.say("Redis is not answering: using local state, and refusing keyed writes", "warning", error=why)

    def close(self) -> None:
        if self.tracer:
            self.tracer.close()
        self.log.close()


@lru_cache(maxsize=1024)
def _line(action: Action, shadow: bool, as_json: bool) -> str:
    fields = {"action": action.kind, "rule": action.rule, "tool": action.tool}
    return worded(in_words(action, shadow), "info", {key: value for key, value in fields.items() if value}, as_json)
