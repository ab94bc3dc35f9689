"""Where everything that happens is told: to the log, the metrics and the status page's memory."""

import logging
import time
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Sequence

from proxy.core.history.review import Run
from proxy.core.model import Action, Outcome, ToolCall
from proxy.core.settings import Policy
from proxy.errors import Refusal
from proxy.ops import logs, tracing
from proxy.ops.metrics import Metrics
from proxy.ops.wording import in_words

MAX_LABELS = 200  # tool names; later ones are reported as OTHER
MAX_LABEL = 64
MAX_AWAITED = 10_000
OTHER = "(other)"
RECENT_OUTCOMES = 40
RECENT_ACTIONS = 30


class Telemetry:
    def __init__(self, policy: Policy) -> None:
        self.metrics = Metrics()
        self.tracer = tracing.start(policy.tracing)
        self.started = time.time()
        self.store_up = self.policy_valid = True
        self.totals: Counter[str] = Counter()
        self.by_tool: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.outcomes: defaultdict[str, deque[Outcome]] = defaultdict(lambda: deque(maxlen=RECENT_OUTCOMES))
        self.recent: deque[tuple[float, Action, bool]] = deque(maxlen=RECENT_ACTIONS)
        self._labels: dict[str, str] = {"": ""}
        self._awaited: OrderedDict[tuple[str, int], tuple[float, str]] = OrderedDict()
        self.adopt(policy)

    def adopt(self, policy: Policy) -> None:
        self._policy = policy
        logs.configure(policy.log.format == "json")
        self.metrics.enforcing.set(policy.mode == "enforce")

    def label(self, tool: str) -> str:
        label = self._labels.get(tool)
        if label is None:
            if len(tool) > MAX_LABEL or (len(self._labels) > MAX_LABELS and tool not in self._policy.tools):
                return OTHER
            label = self._labels[tool] = "".join(char if char.isprintable() else "\ufffd" for char in tool)
        return label

    def report(self, action: Action, request_id: str) -> None:
        action, shadow = action._replace(tool=self.label(action.tool)), self._policy.mode == "shadow"
        self.metrics.count_action(action)
        self.totals[action.kind] += 1
        if action.tool:
            self.by_tool[action.tool][action.kind] += 1
        self.recent.append((time.time(), action, shadow))
        fields = {"action": action.kind, "rule": action.rule, "tool": action.tool, "request": request_id}
        logs.say(in_words(action, shadow), logging.INFO, **{key: value for key, value in fields.items() if value})

    def finished(self, busy: float, saved: int) -> None:
        self.metrics.requests.inc()
        self.metrics.added.observe(busy)
        self.totals["requests"] += 1
        if saved:
            self.metrics.cut.inc(saved)
            self.totals["characters_cut"] += saved

    def results(self, runs: Sequence[Run]) -> None:
        for run in runs:
            tool = self.label(run.call.name)
            self.metrics.count(self.metrics.results, tool, run.outcome)
            if not self._policy.rules(run.call.name).url:
                self.outcomes[tool].append(run.outcome)

    def gateway_call(self, tool: str, status: int, outcome: Outcome) -> None:
        self.metrics.count(self.metrics.gateway, self.label(tool), f"{status // 100}xx")
        self.outcomes[self.label(tool)].append(outcome)

    def delivered(self, credential: str, calls: Sequence[ToolCall], policy: Policy) -> None:
        for call in calls:
            tool = self.label(call.name)
            self.metrics.count(self.metrics.delivered, tool)
            self.by_tool[tool]["calls"] += 1
            if not policy.rules(call.name).final:
                self._awaited[credential, hash(call.id)] = time.monotonic(), tool
                self._awaited.move_to_end((credential, hash(call.id)))
                if len(self._awaited) > MAX_AWAITED:
                    self._awaited.popitem(last=False)

    def answered(self, credential: str, runs: Sequence[Run]) -> None:
        for run in runs:
            self._awaited.pop((credential, hash(run.call.id)), None)

    def sweep(self, now: float) -> None:
        while self._awaited and next(iter(self._awaited.values()))[0] + self._policy.limits.result_wait < now:
            self.report(Action("unanswered", "no_result", self._awaited.popitem(last=False)[1][1]), "")

    def refused(self, refusal: Refusal) -> None:
        self.metrics.count(self.metrics.errors, refusal.code)
        if refusal.status in (408, 413, 502, 504):
            logs.say(str(refusal), logging.WARNING, status=refusal.status)

    def store_changed(self, up: bool, why: str) -> None:
        self.store_up = up
        self.metrics.store_up.set(up)
        if up:
            logs.say("Redis is back")
        else:
            self.metrics.store_failures.inc()
            logs.say("Redis is not answering: using local state, and refusing keyed writes", logging.WARNING, error=why)

    def reloaded(self, valid: bool) -> None:
        self.policy_valid = valid
        self.metrics.policy_valid.set(valid)

    def close(self) -> None:
        if self.tracer:
            self.tracer.close()
