"""Each call under `once` takes its lock, or its reply is withheld.

The model is told why, once, and goes on from there. If its next reply must be withheld too, the agent gets a message.
"""

from proxy.core.calls import names
from proxy.core.calls.feedback import explanation, feedback
from proxy.core.calls.sameness import meaning
from proxy.core.loop.commands import Deliver, LockRefusal, Steps, TakeLocks
from proxy.core.loop.context import LoopContext
from proxy.core.values import Accept, Action, Problem, Reject, StopReason, ToolCall
from proxy.core.writes import ledger
from proxy.core.writes.key_guard import Guarded, time_in_words
from proxy.core.writes.ledger import WriteOutcome
from proxy.core.writes.once import OnceLock, WantedLock, arguments_of, wanted_by
from proxy.core.writes.once_keys import lacking

REPEAT, SAME_KEY, UNDECLARED, NO_KEY, NO_STORE = "repeat", "same_key", "undeclared", "no_key", "store_unavailable"
_OUTCOMES = {
    WriteOutcome.SUCCEEDED: "That call succeeded",
    WriteOutcome.REFUSED: "That call was refused for an argument, which this one does not correct",
    WriteOutcome.UNKNOWN: "That call's outcome is unknown, so it may have taken effect",
    WriteOutcome.UNSEEN: "That call's outcome is unknown, so it may have taken effect",
}


class OnceGuard:
    def __init__(self, context: LoopContext) -> None:
        self._context, self._policy = context, context.policy
        self._told: tuple[Problem, ...] = ()  # what the model has been told

    def check(self, answer: Deliver) -> Steps[Guarded]:
        actions, guarded = list(answer.actions), Guarded(answer)
        verdicts: list[Accept] = []
        for reply, verdict in zip(answer.attempt.replies, answer.verdicts, strict=True):
            if not any(self._policy.rules(self._tool(call)).once for call in verdict.calls):
                verdicts.append(verdict)
                continue
            calls, dropped = self._without_duplicates(verdict.calls)
            problems = yield from self._lock(calls, verdict.keeps_stop and reply.stop is StopReason.CUT)
            withheld = tuple(Action("once", one.rule, one.tool, one.place) for one in problems if one)
            if withheld and not self._told:
                self._told = tuple(filter(None, problems))
                guarded = Guarded(answer, feedback(reply, Reject(calls, problems)), withheld)
            if withheld:
                text = explanation((*self._told, *problems))  # another reason must not hide that a write was made
                verdicts.append(Accept((), withheld, True, text=text))
            else:
                verdicts.append(verdict.replace(calls=calls, changed=verdict.changed or bool(dropped)))
            actions += withheld or dropped
        return guarded.replace(answer=answer.replace(verdicts=tuple(verdicts), actions=tuple(actions)))

    def _tool(self, call: ToolCall) -> str:
        """A broken call that is left to the agent may have a name that the agent would mend."""
        return names.resolve(call.name, self._context.request.toolset.tools) or call.name

    def _without_duplicates(self, calls: tuple[ToolCall, ...]) -> tuple[tuple[ToolCall, ...], tuple[Action, ...]]:
        """Equal calls are one. Each that is kept has the id of its lock, if it needs one."""
        kept: list[ToolCall] = []
        dropped: list[Action] = []
        seen: set[object] = set()
        for call in calls:
            tool, meant = self._tool(call), meaning(call, self._policy)
            if self._policy.rules(tool).once and meant in seen:
                dropped.append(Action("once", "duplicate", tool))
                continue
            seen.add(meant)
            if wanted := self._wanted(call):
                call = call.replace(lock=wanted.lock.id)
            kept.append(call)
        return tuple(kept), tuple(dropped)

    def _lock(self, calls: tuple[ToolCall, ...], is_cut: bool) -> Steps[tuple[Problem | None, ...]]:
        """If any call has a problem, no lock is taken."""
        problems = tuple(self._problem(call, calls[:at], is_cut) for at, call in enumerate(calls))
        locks = {} if any(problems) else {one.lock.id: one for one in map(self._wanted, calls) if one}
        refusal: LockRefusal | None = (yield TakeLocks(locks)) if locks else None
        return tuple(self._refused(call, refusal) for call in calls) if refusal else problems

    def _problem(self, call: ToolCall, earlier: tuple[ToolCall, ...], is_cut: bool) -> Problem | None:
        tool, arguments = self._tool(call), arguments_of(call)
        rule, schema = self._policy.rules(tool).once, self._context.request.toolset.tools.get(tool)
        if not rule:
            return None
        if undeclared := [name for name in rule.by if schema and name not in schema.shape.declared]:
            return Problem(UNDECLARED, tool, f"{tool} was not run, because it is set up wrongly", undeclared[0])
        if is_cut or arguments is None or lacking(rule, arguments):
            return Problem(NO_KEY, tool, f"{tool} was not run, because its arguments were incomplete")
        if call.lock and any(other.lock == call.lock for other in earlier):
            return Problem(SAME_KEY, tool, f"{tool} was not run, because it may run only once {self._for_key(tool)}")
        return None

    def _wanted(self, call: ToolCall) -> WantedLock | None:
        context = self._context
        seed = context.judging.seed
        return wanted_by(call, self._tool(call), context.request.toolset, context.tenant, self._policy, seed)

    def _refused(self, call: ToolCall, refusal: LockRefusal) -> Problem | None:
        tool = self._tool(call)
        if call.lock and not refusal.in_the_way:
            return Problem(NO_STORE, tool, f"{tool} was not run, because its earlier calls can't be checked right now")
        first, wanted = refusal.in_the_way.get(call.lock), self._wanted(call)
        return Problem(REPEAT, tool, _repeat_in_words(tool, first, wanted.lock), first.id) if first and wanted else None

    def _for_key(self, tool: str) -> str:
        rule = self._policy.rules(tool).once
        return f"for this {' and '.join(rule.by)}" if rule and rule.by else "with these arguments"


def _repeat_in_words(tool: str, first: OnceLock, later: OnceLock) -> str:
    """A call with another amount must not be taken for done, or the model would confirm that amount to a customer."""
    called = f"already called {ledger.in_words(first.by or later.by)} at {time_in_words(first.at)}"
    differs = first.call != later.call and later.by and first.correctable.differs_from(later.correctable, later.by)
    if not differs and first.tool in ("", later.tool):
        return f"{tool} was not run again, because it was {called}. {_OUTCOMES[first.outcome]}"
    said = f"{tool} was not run again, because it may run only once, and {first.tool or tool} was {called}"
    said += " with other arguments" if differs else ""
    return f"{said}. {_OUTCOMES[first.outcome]}. This call was not made, so what it asks for has not been done"
