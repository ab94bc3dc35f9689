"""What a fresh result does to the lock of its call.

An agent may send a result many times, and a model may use one id for many calls. So a lock remembers the results that
it has seen, and each of them counts once.
"""

import re
from collections.abc import Iterator

from proxy.core import ids
from proxy.core.calls.sameness import call_digest
from proxy.core.frozen import Value
from proxy.core.history.review import AnsweredCall
from proxy.core.policy.settings import Policy, ToolRules
from proxy.core.results.outcomes import EDGE, clearly_succeeded, outcome_of, read_result
from proxy.core.values import Outcome, ToolCall, ToolSet
from proxy.core.writes import refusals
from proxy.core.writes.ledger import WriteOutcome, name_in
from proxy.core.writes.once import MAX_PAST, OnceLock, WantedLock, is_locked_on_delivery, taker_of, wanted_by

# LangChain leaves the model's call in the history when a reviewer edits it, and says in the result what ran.
_EDIT_NOTICE = re.compile(
    r"Note: a human reviewer replaced this tool call [^\n]{0,300}? Executed instead: (\S{1,256}) with arguments "
    r"(\{[^\n]*\})\.(?:\n\nTool response:\n?|\Z)"
)


class AnsweredWrite(Value, frozen=True):
    run: AnsweredCall
    rules: ToolRules
    digest: str  # of its arguments
    wanted: WantedLock | None  # None in a stored conversation, which keeps no arguments
    not_run: bool

    @property
    def names(self) -> tuple[str, ...]:
        """Those under which its lock may be stored."""
        if self.wanted:
            return name_in(self.wanted.lock.id), self.wanted.former_name
        return (name_in(self.run.call.lock),)

    def lock_after(self, held: OnceLock | None, now: float, request_id: str) -> OnceLock | None:
        """A call that ran without its lock takes it now, as one must that a reviewer has edited."""
        call, text = self.run.call, self.run.result.text
        mark = ids.digest(call.id, self.digest, str(self.run.at), text[:EDGE])[:12]
        if held and mark in held.past:
            return held
        after = held and self._told(held, now)
        if self.wanted and not self.not_run and after == held and not (held and self._is_covered_by(held, now)):
            after = self._with_outcome(self.wanted.taken(held, now, request_id))
        return after and after.replace(past=(*after.past, mark)[-MAX_PAST:])

    def _told(self, held: OnceLock, now: float) -> OnceLock:
        """The lock with its outcome, if it was waiting for one."""
        taker = taker_of(self.run.call)
        is_equal, has_its_id = held.call == self.digest, held.taker == taker
        if held.outcome is not WriteOutcome.UNSEEN or not (is_equal or now < held.until):
            return held
        if self.not_run:
            is_its_own = is_equal and has_its_id and taker not in held.past
            return held.replace(outcome=WriteOutcome.REFUSED, until=min(held.until, now)) if is_its_own else held
        if is_equal:
            return self._with_outcome(held)
        if not self.wanted:
            return held
        edited = self._with_outcome(held.replace(call=self.digest, correctable=self.wanted.lock.correctable))
        if edited.outcome is WriteOutcome.REFUSED:  # the call that took the lock may still be running
            return held
        return edited if has_its_id else held.replace(outcome=WriteOutcome.UNKNOWN)

    def _is_covered_by(self, held: OnceLock, now: float) -> bool:
        """A lock of version 1 doesn't know its results, so an equal call is taken for the one that it has seen."""
        is_firm = now < held.until and held.outcome is not WriteOutcome.REFUSED
        return is_firm or (held.version == 1 and held.call == self.digest)

    def _with_outcome(self, lock: OnceLock) -> OnceLock:
        text, outcome = self.run.result.text, self.run.outcome
        if clearly_succeeded(text, outcome):
            return lock.replace(outcome=WriteOutcome.SUCCEEDED)
        if outcome is Outcome.BAD_ARGUMENTS and (
            blamed := refusals.blamed_in(text, None, self.rules, lock.correctable)
        ):
            return lock.replace(outcome=WriteOutcome.REFUSED, correctable=lock.correctable.replace(blamed=blamed))
        return lock.replace(outcome=WriteOutcome.UNKNOWN)


def answered_writes(
    run: AnsweredCall, toolset: ToolSet, tenant: str, policy: Policy, seed: str
) -> Iterator[AnsweredWrite]:
    """The call, if it has a lock. After a reviewer's edit there are two: the one that ran, and the one that didn't."""

    def write_of(run: AnsweredCall) -> AnsweredWrite | None:
        call, rules = run.call, policy.rules(run.call.name)
        wanted = None if call.digest else wanted_by(call, call.name, toolset, tenant, policy, seed)
        if not (is_locked_on_delivery(call.name, policy) and (wanted or call.lock)):
            return None
        not_run = refusals.was_not_run(run.result.text, call.name, rules)
        return AnsweredWrite(run, rules, call_digest(call, policy), wanted, not_run)

    asked = write_of(run)
    if edit := _EDIT_NOTICE.match(run.result.text):
        text = run.result.text[edit.end() :]
        call, result = ToolCall(run.call.id, edit[1], edit[2]), run.result.replace(text=text, reading=read_result(text))
        if ran := write_of(
            AnsweredCall(call, result, outcome_of(result, call.name, policy.rules(call.name), toolset), run.at)
        ):
            yield ran
            asked = asked.replace(not_run=True) if asked and asked.names[0] != ran.names[0] else None
    if asked:
        yield asked
