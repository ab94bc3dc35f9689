"""What the counts for one tool say about its rules. Each rule of thumb is a row of `_ADVISERS`.

Each setting is a guess for a person to confirm. Counts can't show that a tool is safe to repeat, or that it ends a run.
"""

import math
import re
from collections.abc import Mapping

from proxy.core.frozen import Value
from proxy.core.policy.settings import Policy

SHORT = 240
# The draft offers this very pattern, so what was counted is what it would match.
SOUNDS_DOWN = re.compile(
    rf"(?is)\A(?=.{{0,{SHORT}}}\Z).*\b(unavailable|timed out|try again|rate limit|connection (refused|reset))"
)
LONG_ERROR = 2000
OFTEN = 3
_LARGE, _LEAST_LIMIT = 20_000, 8_000
_SHOWN_FAULTS = 3
_WRITING_VERBS = {
    *("cancel", "charge", "create", "delete", "insert", "pay", "refund", "remove", "reserve", "send", "submit"),
    *("transfer", "update", "write"),
}


class ToolEvidence(Value, frozen=True):
    calls: int = 0  # that agents got
    unanswered: int = 0
    results: int = 0
    failures: int = 0  # of the tool itself
    recoveries: int = 0  # successes straight after such a failure
    errors: int = 0  # failures and bad arguments
    error_lengths: int = 0  # how many different ones; an outage has few
    long_errors: int = 0
    sampled: int = 0  # short successes that were held against SOUNDS_DOWN
    sounded_down: int = 0
    cut: int = 0
    longest: int = 0  # of the successes, in characters
    usual: int = 0  # nine in ten successes are shorter
    schema_misses: int = 0
    repeats: int = 0  # of a call that had timed out
    faults: Mapping[str, int] = {}  # by the argument's path and rule


class Advice(Value, frozen=True):
    evidence: str
    setting: str = ""  # one line of YAML; none if the cure is not in the policy
    quoted: tuple[tuple[str, int], ...] = ()  # text from a model, and how often it came


def advise(tool: str, seen: ToolEvidence, policy: Policy) -> list[Advice]:
    return [advice for adviser in _ADVISERS if (advice := adviser(tool, seen, policy))]


def _flaky(tool: str, seen: ToolEvidence, policy: Policy) -> Advice | None:
    rules = policy.rules(tool)
    declared = rules.states("effect")
    if seen.failures < 2 or not seen.recoveries or rules.effect != "write" or declared:
        return None
    if rules.idempotency_arg or rules.once:
        return None
    if _WRITING_VERBS.intersection(word.lower() for word in re.findall(r"[A-Z]?[a-z]+", tool)):
        return Advice(
            f"{seen.failures:,} of {seen.results:,} results were failures. By its name it writes, so it must not be"
            " replayed. To stop the model's own repeats, set `once`: see docs/payments.md."
        )
    return Advice(
        f"{seen.failures:,} of {seen.results:,} results were failures, and a success came next after"
        f" {seen.recoveries:,} of them, so replay would help. Set this only if the tool changes nothing.",
        "effect: read",
    )


def _repeated_write(tool: str, seen: ToolEvidence, policy: Policy) -> Advice | None:
    rules = policy.rules(tool)
    if not seen.repeats or rules.effect != "write" or rules.once or rules.idempotency_arg:
        return None
    counted = f"A call was repeated after a timeout {seen.repeats:,} time(s), so it may have run twice."
    if (flaky := _flaky(tool, seen, policy)) and flaky.setting:  # a policy can't have both
        return Advice(f"{counted} If the tool does change something, set `once: true` instead.")
    return Advice(
        f"{counted} Set this if the tool changes something. With `once: {{by: [order_id]}}`, one argument is the key.",
        "once: true",
    )


def _sizes(tool: str, seen: ToolEvidence, policy: Policy) -> Advice | None:
    limit = policy.rules(tool).results.max_chars
    if seen.cut and seen.longest > limit:
        return Advice(
            f"{seen.cut:,} of {seen.results:,} results were over the limit, the longest with {seen.longest:,}"
            " characters. This keeps them whole, at a cost in tokens in every later turn.",
            f"results: {{max_chars: {_rounded_up(seen.longest)}}}",
        )
    lower = max(_rounded_up(seen.usual), _LEAST_LIMIT)
    if seen.longest >= _LARGE and 2 * lower <= min(seen.longest, limit):
        return Advice(
            f"Nine in ten successes had under {seen.usual:,} characters, but the longest had {seen.longest:,}."
            " This cuts the few long ones, which saves tokens.",
            f"results: {{max_chars: {lower}}}",
        )
    return None


def _data_read_as_errors(tool: str, seen: ToolEvidence, policy: Policy) -> Advice | None:
    rules = policy.rules(tool)
    varied = seen.error_lengths >= 8 and seen.errors >= 0.8 * seen.results
    long = seen.long_errors >= OFTEN and seen.error_lengths >= OFTEN and 2 * seen.long_errors >= seen.results
    if not rules.classify or rules.patterns or not (varied or long):
        return None
    how = f"{seen.long_errors:,} had over {LONG_ERROR:,} characters" if long else "they differ from each other"
    return Advice(
        f"{seen.errors:,} of {seen.results:,} results were read as errors, and {how}."
        " Set this if errors are what the tool is asked for, as with logs.",
        "classify: false",
    )


def _errors_read_as_data(tool: str, seen: ToolEvidence, policy: Policy) -> Advice | None:
    rules = policy.rules(tool)
    if not rules.classify or rules.patterns or seen.sounded_down < OFTEN:
        return None
    return Advice(
        f"{seen.sounded_down:,} of {seen.sampled:,} sampled short successes match this pattern."
        " Set it if those are the tool's own failures.",
        f"patterns: {{tool_failure: ['{SOUNDS_DOWN.pattern}']}}",
    )


def _ends_runs(tool: str, seen: ToolEvidence, policy: Policy) -> Advice | None:
    rules = policy.rules(tool)
    if rules.final or rules.states("final") or seen.unanswered < OFTEN:
        return None
    counted = f"{seen.unanswered:,} of {seen.calls:,} calls never got a result"
    if seen.results:
        return Advice(f"{counted}, though others did. The agent may crash on this tool, or use another replica.")
    return Advice(
        f"{counted}, and no result was seen. Set this if the tool ends a run. If not, the agent may crash on it.",
        "final: true",
    )


def _schema_missed(_tool: str, seen: ToolEvidence, _policy: Policy) -> Advice | None:
    if seen.schema_misses < OFTEN or 10 * seen.schema_misses < seen.calls:
        return None
    return Advice(
        f"Models missed its schema {seen.schema_misses:,} times, and agents got {seen.calls:,} calls."
        " Simplify the schema, or describe its arguments better.",
        quoted=tuple(sorted(seen.faults.items(), key=lambda fault: -fault[1])[:_SHOWN_FAULTS]),
    )


def _rounded_up(characters: int) -> int:
    return math.ceil(characters / 1000) * 1000


_ADVISERS = (_flaky, _repeated_write, _sizes, _data_read_as_errors, _errors_read_as_data, _ends_runs, _schema_missed)
