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
from proxy.core.writes.ledger import LedgerEntry, WriteOutcome, lock_id, name_in
from proxy.core.writes.once import MAX_PAST, VERSION, OnceLock, WantedLock, is_locked_on_delivery, taker_of, wanted_by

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
        """A call that ran without its lock takes it now, as after a reviewer's edit, or an approval that came late."""
        result, in_its_place = self._marks
        if held and in_its_place in held.past:
            return held
        after = self._told(held, now) if held and now < held.until else held
        may_take = after == held and not self.not_run and not (held and self._is_covered_by(held, now))
        if may_take and (wanted := self.wanted or (held and self._again(held))):
            after = self._with_outcome(wanted.taken(held, now, request_id))
        return after and after.replace(past=(*after.past, result, in_its_place)[-MAX_PAST:])

    def second_run(self, held: OnceLock, now: float, request_id: str) -> LedgerEntry | None:
        """An entry for a call that got past a lock whose own call has had its result. The lock stays as it is."""
        if not self.wanted or self.not_run or self._marks[0] in held.past or held.taker in ("", self.wanted.lock.taker):
            return None
        entry = self._with_outcome(self.wanted.taken(held, now, request_id)).entry.replace(until=now)
        return None if entry.outcome is WriteOutcome.REFUSED else entry

    @property
    def _marks(self) -> tuple[str, str]:
        """Of the result, and of it at its place in the history, where an equal one may be another call's."""
        result = ids.digest(self.run.call.id, self.digest, self.run.result.text[:EDGE])[:12]
        return result, ids.digest(result, str(self.run.at))[:12]

    def _again(self, held: OnceLock) -> WantedLock | None:
        """A stored conversation keeps no arguments, but the lock that has ended knows all that a new one needs."""
        if not (self.rules.once and held.call == self.digest):
            return None
        lock = held.replace(id=lock_id(name_in(held.id), self._marks[0]), released_at=None, version=VERSION)
        return WantedLock(lock, self.rules.once.within, "")

    def _told(self, held: OnceLock, now: float) -> OnceLock:
        """The lock with its outcome, if it was waiting for one."""
        taker = taker_of(self.run.call)
        is_equal, has_its_id = held.call == self.digest, held.taker == taker
        if held.outcome is not WriteOutcome.UNSEEN:
            return held
        if self.not_run:
            is_its_own = is_equal and has_its_id and taker not in held.past
            return held.replace(outcome=WriteOutcome.REFUSED, until=now) if is_its_own else held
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
        was_seen = held.version == 1 and held.call == self.digest and held.outcome is not WriteOutcome.UNSEEN
        return (
            was_seen or self._marks[0] in held.past or (now < held.until and held.outcome is not WriteOutcome.REFUSED)
        )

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
