"""What a request's fresh results say of each tool's health, and how to count them only once."""

import hashlib
from array import array
from operator import attrgetter

from proxy.core import exact_json
from proxy.core.history.review import HistoryReview, by_tool
from proxy.core.policy.settings import Policy
from proxy.core.resilience.breaker import BreakerEvent
from proxy.core.results.outcomes import is_callers_connection
from proxy.core.results.workspace import breaker_applies
from proxy.core.values import Entry, Outcome, ToolResult, ToolSet

_CHECKSUM = attrgetter("checksum")


def breaker_events(seen: HistoryReview, policy: Policy, toolset: ToolSet) -> dict[str, BreakerEvent]:
    """A tool behind the gateway is judged there. A connection that one worker has lost says nothing of the tool."""
    found = {}
    for tool, outcome in by_tool(seen.fresh).items():
        rules = policy.rules(tool)
        if rules.url:
            continue
        if outcome is Outcome.TOOL_FAILURE and breaker_applies(tool, rules, toolset):
            failed = [run for run in seen.fresh if run.call.name == tool and run.outcome is outcome]
            if all(is_callers_connection(run.result.text) for run in failed):
                found[tool] = BreakerEvent.NEUTRAL
                continue
            early = seen.summary.streaks[tool].failures <= rules.breaker.failures_per_sample
            found[tool] = BreakerEvent.FAILURE if early else BreakerEvent.REPEATED_FAILURE
        else:
            found[tool] = BreakerEvent.SUCCESS if outcome is Outcome.OK else BreakerEvent.NEUTRAL
    return found


def fingerprint(history: list[Entry], context: str) -> str:
    """The same for every resending of a conversation's fresh results, and for no other conversation's."""
    end = len(history)
    while not isinstance(history[end - 1], ToolResult):
        end -= 1
    checksums = array("I", map(_CHECKSUM, history[:end])).tobytes()
    return hashlib.blake2b(checksums + exact_json.encode(context), digest_size=16).hexdigest()
