"""Which lock a call takes under `once`, and what its result adds to that lock."""

from typing import Any

from proxy.core import exact_json, ids
from proxy.core.calls.sameness import call_digest
from proxy.core.history.review import AnsweredCall
from proxy.core.policy.settings import Policy
from proxy.core.results.outcomes import clearly_succeeded
from proxy.core.values import Outcome, ToolCall
from proxy.core.writes import once
from proxy.core.writes.once import FirstOutcome, OnceLock


def is_locked_on_delivery(tool: str, policy: Policy) -> bool:
    """A gateway locks its tools itself, except in shadow mode, where it only passes them on."""
    rules = policy.rules(tool)
    return bool(rules.once) and (not rules.url or policy.mode == "shadow")


def arguments_of(call: ToolCall) -> dict[str, Any] | None:
    arguments = exact_json.as_object(call.arguments or "{}")
    return {"input": call.arguments} if arguments is None and call.opaque else arguments


def lock_id(tool: str, arguments: dict[str, Any] | None, tenant: str, policy: Policy) -> str:
    """Empty if the arguments don't give a key. Shadow mode has locks of its own, which stop nothing."""
    rule = policy.rules(tool).once
    if not rule or arguments is None or once.lacking(rule, arguments):
        return ""
    return ids.digest(policy.mode, tool, once.key_of(rule, arguments, tenant))


def lock_answered_by(run: AnsweredCall, tenant: str, policy: Policy) -> str:
    call = run.call
    if not is_locked_on_delivery(call.name, policy):
        return ""
    return call.lock if call.digest else lock_id(call.name, arguments_of(call), tenant, policy)


def with_outcome(lock: OnceLock, run: AnsweredCall, policy: Policy) -> OnceLock:
    """Only the first result counts, and only one of the very call that took the lock."""
    if lock.outcome is not FirstOutcome.UNSEEN or lock.call != call_digest(run.call, policy):
        return lock
    if clearly_succeeded(run.result.text, run.outcome):
        return lock.replace(outcome=FirstOutcome.SUCCEEDED)
    rules, is_refusal = policy.rules(run.call.name), run.outcome is Outcome.BAD_ARGUMENTS
    if is_refusal and (blamed := once.blamed_in(run.result.text, None, rules, lock.correctable)):
        return lock.replace(outcome=FirstOutcome.REFUSED, correctable=lock.correctable.replace(blamed=blamed))
    return lock.replace(outcome=FirstOutcome.UNKNOWN)
