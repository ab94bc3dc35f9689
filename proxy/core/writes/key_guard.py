"""Idempotency keys in the light of their earlier uses.

A key that the model has used before gets the UUID that it got then, on whichever replica. If the conversation
that used it has finished, the gateway would answer with the old receipt. So the model is told, and decides. If it
can't be told, the agent gets the explanation in place of the call.
"""

from datetime import UTC, datetime
from functools import partial

from proxy.core import exact_json, ids
from proxy.core.calls.feedback import explanation, feedback
from proxy.core.frozen import Value
from proxy.core.loop.commands import Deliver, NoteFinished, Steps, UseKey, WhenFinished
from proxy.core.loop.context import LoopContext
from proxy.core.loop.verdicts import faults
from proxy.core.values import Accept, Action, Entry, Problem, Reject, StopReason, ToolCall
from proxy.core.writes.key_choice import settled, successor

ALREADY_DONE = "already_done"


class Guarded(Value, frozen=True):
    """What a guard of writes makes of an answer."""

    answer: Deliver  # with an explanation in place of each reply that is withheld
    hidden_turns: tuple[Entry, ...] = ()  # that tell the model why, if it is to be told
    actions: tuple[Action, ...] = ()  # of telling it


class KeyGuard:
    def __init__(self, context: LoopContext) -> None:
        self._context, self._keys = context, context.judging.keys
        self._told_of: set[str] = set()  # the model's own keys

    def check(self, answer: Deliver) -> Steps[Guarded]:
        actions, guarded = list(answer.actions), Guarded(answer)
        verdicts: list[Accept] = []
        finished: set[str] = set()
        for reply, verdict in zip(answer.attempt.replies, answer.verdicts, strict=True):
            calls: list[ToolCall] = []
            problems: list[Problem | None] = []
            for call in verdict.calls:
                keyed, problem = (yield from self._with_key(call, actions)) if call.model_key else (call, None)
                calls.append(keyed)
                problems.append(problem)
            if not any(problems):
                verdicts.append(
                    verdict.replace(calls=tuple(calls), changed=verdict.changed or tuple(calls) != verdict.calls)
                )
                continue
            finished.update(call.model_key for call, problem in zip(calls, problems, strict=True) if problem)
            written = {call.id: call for call in reply.calls}
            rejected = Reject(tuple(written.get(call.id, call) for call in verdict.calls), tuple(problems))
            guarded = Guarded(answer, feedback(reply, rejected), faults("reprompt", rejected))
            verdicts.append(Accept((), faults("key", rejected), True, text=explanation(rejected.problems)))
            actions += verdicts[-1].actions
        self._told_of |= finished
        if self._keys.succeeded and not finished and self._ends_conversation(answer):
            yield NoteFinished(tuple(map(self._name, self._keys.succeeded)))
        return guarded.replace(answer=answer.replace(verdicts=tuple(verdicts), actions=tuple(actions)))

    def _with_key(self, call: ToolCall, actions: list[Action]) -> Steps[tuple[ToolCall, Problem | None]]:
        arguments, name = exact_json.loads(call.arguments), self._context.policy.rules(call.name).idempotency_arg
        others = {other: value for other, value in arguments.items() if other != name}
        use, reused = yield UseKey(call.model_key, partial(settled, arguments[name], others, context=self._keys))
        key, problem = use.key, None
        # A conversation that the provider keeps has UUIDs of its own, so its history shows any call that used this one.
        is_known = self._context.request.provider_appends or call.model_key in self._told_of
        while not is_known and key not in self._keys.delivered:
            if (when := (yield WhenFinished(self._name(key)))) is None:
                break
            if not self._told_of:
                problem = Problem(ALREADY_DONE, call.name, _already_done(call.name, str(name), when))
                break
            key = successor(key, self._keys)  # the model has been told, and has changed its key to act anew
        if reused and key == use.key and (new := Action("key", "new", call.name)) in actions:
            actions[actions.index(new)] = new.replace(rule="reused")
        return call.replace(arguments=exact_json.dumps(arguments | {name: key})), problem

    def _ends_conversation(self, answer: Deliver) -> bool:
        reply, verdict = answer.attempt.replies[0], answer.verdicts[0]
        if reply.stop is not StopReason.COMPLETE or answer.given_up:
            return False
        return all(self._context.policy.rules(call.name).final for call in verdict.calls)

    def _name(self, key: str) -> str:
        return ids.digest(self._keys.credential, key)


def time_in_words(when: float) -> str:
    return f"{datetime.fromtimestamp(when, UTC):%Y-%m-%d %H:%M} UTC"


def _already_done(tool: str, argument: str, when: int) -> str:
    time = time_in_words(when)
    return (
        f"{tool} was not run, because it already succeeded with this {argument} in an earlier conversation, at {time}. "
        f"If you were asked for a separate action now, call it again with a new {argument} that was never used"
    )
