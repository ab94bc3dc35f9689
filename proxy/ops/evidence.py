"""Counts for each tool, from which a policy is drafted. They are bounded, and hold no value or content."""

from collections import Counter, deque
from itertools import accumulate

from proxy.core import exact_json
from proxy.core.calls.sameness import canonical
from proxy.core.history.review import AnsweredCall
from proxy.core.policy.advice import LONG_ERROR, SHORT, SOUNDS_DOWN, ToolEvidence
from proxy.core.policy.settings import MAX_NAME
from proxy.core.results.error_patterns import MAY_HAVE_RUN
from proxy.core.values import Action, Outcome, ToolCall

MAX_TOOLS = 1000
MAX_FAULTS = MAX_LENGTHS = 16  # for each tool
_ALL_SAMPLED_UP_TO, _THEN_ONE_IN = 50, 17  # a prime, so that it doesn't keep step with an agent's routine


class _Tally:
    def __init__(self) -> None:
        self.calls = self.unanswered = self.results = self.failures = self.recoveries = self.errors = 0
        self.long_errors = self.sampled = self.sounded_down = self.cut = self.longest = self.schema_misses = 0
        self.just_failed, self.repeats = False, 0
        self.timed_out: deque[int] = deque(maxlen=MAX_FAULTS)  # hashes of the latest such calls
        self.error_lengths: set[int] = set()
        self.sizes: Counter[int] = Counter()  # of successes, by the bits in their length
        self.faults: Counter[str] = Counter()

    def add(self, outcome: Outcome, text: str) -> None:
        length = len(text)
        self.results += 1
        if outcome is Outcome.OK:
            self.recoveries += self.just_failed
            self.sizes[length.bit_length()] += 1
            self.longest = max(self.longest, length)
            if length <= SHORT and (self.sampled < _ALL_SAMPLED_UP_TO or not self.results % _THEN_ONE_IN):
                self.sampled += 1
                self.sounded_down += bool(SOUNDS_DOWN.match(text))
        else:
            self.errors += 1
            self.long_errors += length > LONG_ERROR
            if len(self.error_lengths) < MAX_LENGTHS:
                self.error_lengths.add(length)
        self.just_failed = outcome is Outcome.TOOL_FAILURE
        self.failures += self.just_failed

    def summed_up(self) -> ToolEvidence:
        bits, most = sorted(self.sizes), 0.9 * self.sizes.total()
        so_far = accumulate(self.sizes[one] for one in bits)
        return ToolEvidence(
            calls=self.calls,
            unanswered=self.unanswered,
            results=self.results,
            failures=self.failures,
            recoveries=self.recoveries,
            errors=self.errors,
            error_lengths=len(self.error_lengths),
            long_errors=self.long_errors,
            sampled=self.sampled,
            sounded_down=self.sounded_down,
            cut=self.cut,
            longest=self.longest,
            usual=next((1 << one for one, count in zip(bits, so_far, strict=True) if count >= most), 0),
            schema_misses=self.schema_misses,
            repeats=self.repeats,
            faults=dict(self.faults),
        )


class Evidence:
    def __init__(self) -> None:
        self._tallies: dict[str, _Tally] = {}

    def delivered(self, call: ToolCall) -> None:
        if tally := self._tally(call.name):
            tally.calls += 1
            if tally.timed_out:
                tally.repeats += _hash(call) in tally.timed_out

    def answered(self, run: AnsweredCall) -> None:
        if tally := self._tally(run.call.name):
            tally.add(run.outcome, run.result.text)
            if tally.just_failed and MAY_HAVE_RUN.search(run.result.text[-LONG_ERROR:]):
                tally.timed_out.append(_hash(run.call))

    def report(self, action: Action, times: int = 1) -> None:
        match action.kind, action.rule:
            case "reprompt" | "exhausted", "schema" if tally := self._tally(action.tool):
                tally.schema_misses += times
                fault = action.detail[:MAX_NAME]
                if fault and (fault in tally.faults or len(tally.faults) < MAX_FAULTS):
                    tally.faults[fault] += times
            case "truncate", "result" if tally := self._tally(action.tool):
                tally.cut += times
            case "unanswered", _ if tally := self._tallies.get(action.tool):
                tally.unanswered += times

    def by_tool(self) -> dict[str, ToolEvidence]:
        return {tool: tally.summed_up() for tool, tally in self._tallies.items()}

    def _tally(self, tool: str) -> _Tally | None:
        tally = self._tallies.get(tool)
        if tally is None and 0 < len(tool) <= MAX_NAME and len(self._tallies) < MAX_TOOLS:
            tally = self._tallies[tool] = _Tally()
        return tally


def _hash(call: ToolCall) -> int:
    """A long call is not parsed again, and so counts only if it is spelt the same."""
    arguments = exact_json.as_object(call.arguments) if len(call.arguments) <= LONG_ERROR else None
    return hash(call.arguments if arguments is None else canonical(arguments))
