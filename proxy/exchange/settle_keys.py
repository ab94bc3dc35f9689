"""Before calls leave: a key that the model has used before gets the UUID that it got then, on whichever replica."""

from functools import partial

from proxy.core import exact_json
from proxy.core.history.key_choice import KeyContext, settled
from proxy.core.loop.steps import Deliver
from proxy.core.values import Accept, Action, ToolCall
from proxy.exchange.inbound import Inbound


async def settle_keys(inbound: Inbound, context: KeyContext, step: Deliver) -> Deliver:
    actions = list(step.actions)
    verdicts: list[Accept | None] = []
    for verdict in step.verdicts:
        if verdict:
            calls = [await _settled(inbound, context, one, actions) if one.model_key else one for one in verdict.calls]
            verdict = verdict.replace(calls=tuple(calls))
        verdicts.append(verdict)
    return step.replace(verdicts=tuple(verdicts), actions=tuple(actions))


async def _settled(inbound: Inbound, context: KeyContext, call: ToolCall, actions: list[Action]) -> ToolCall:
    arguments, name = exact_json.loads(call.arguments), inbound.policy.rules(call.name).idempotency_arg
    choose = partial(
        settled, arguments[name], {other: value for other, value in arguments.items() if other != name}, context=context
    )
    key, reused = await inbound.runtime.state.use_key(call.model_key, choose)
    if reused and (new := Action("key", "new", call.name)) in actions:
        actions[actions.index(new)] = new.replace(rule="reused")
    return call if key == arguments[name] else call.replace(arguments=exact_json.dumps(arguments | {name: key}))
