"""Before calls leave: a key that the model has used before gets the UUID that it got then, on whichever replica."""

from functools import partial

from proxy.core import exact_json
from proxy.core.history.key_choice import settled
from proxy.core.loop.commands import Deliver, Steps, UseKey
from proxy.core.loop.context import LoopContext
from proxy.core.values import Accept, Action, ToolCall


def with_settled_keys(answer: Deliver, context: LoopContext) -> Steps[Deliver]:
    actions = list(answer.actions)
    verdicts: list[Accept | None] = []
    for verdict in answer.verdicts:
        calls = []
        for call in verdict.calls if verdict else ():
            calls.append((yield from _settled(call, context, actions)) if call.model_key else call)
        verdicts.append(verdict and verdict.replace(calls=tuple(calls)))
    return answer.replace(verdicts=tuple(verdicts), actions=tuple(actions))


def _settled(call: ToolCall, context: LoopContext, actions: list[Action]) -> Steps[ToolCall]:
    arguments, name = exact_json.loads(call.arguments), context.policy.rules(call.name).idempotency_arg
    others = {other: value for other, value in arguments.items() if other != name}
    use, reused = yield UseKey(call.model_key, partial(settled, arguments[name], others, context=context.judging.keys))
    if reused and (new := Action("key", "new", call.name)) in actions:
        actions[actions.index(new)] = new.replace(rule="reused")
    return call if use.key == arguments[name] else call.replace(arguments=exact_json.dumps(arguments | {name: use.key}))
