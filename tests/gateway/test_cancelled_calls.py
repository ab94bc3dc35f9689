"""A transport may cancel a call outright, as MCP does when its client hangs up."""

import asyncio

import pytest

from proxy.core.policy.settings import Policy
from proxy.gateway import layers
from proxy.gateway.call import GatewayCall
from proxy.state.shared import GATEWAY, SharedState
from proxy.state.stores.memory import MemoryStore

pytestmark = pytest.mark.socket_free


@pytest.mark.parametrize(("attempts", "samples"), [(1, []), (2, ["x"])])
async def test_a_cancelled_call_is_a_sample_only_if_an_attempt_had_failed(attempts, samples):
    class Hung:
        may_retry, left = True, attempts

        async def send(self, _call, watch):
            watch.sending()
            self.left -= 1
            if not self.left:
                running.cancel()
            await asyncio.Event().wait()

    policy = Policy.model_validate({"defaults": {"effect": "read", "timeout": "20ms", "retry": {"wait": "1ms"}}})
    state = SharedState(MemoryStore(), lambda _: None)
    stack = layers.with_breakers(layers.with_retries(layers.send_within_timeout), state)
    call = GatewayCall("t", policy.defaults, policy, Hung(), "", None, "", str, asyncio.sleep)
    running = asyncio.create_task(stack(call))
    await asyncio.wait([running])
    assert running.cancelled()
    assert [one.samples for one in (await state.breakers_of(GATEWAY)).breakers.values()] == samples
