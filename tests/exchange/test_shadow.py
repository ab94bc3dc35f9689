import asyncio

import pytest

from tests.rig import wire
from tests.rig.servers import Proxy, streaming
from tests.rig.talk import SLOPPY, Talk

EVENTS = {
    "chat": wire.chat_events(wire.chat_steps(wire.chat_message(SLOPPY, 1), "tool_calls")),
    "responses": wire.response_events(wire.response(SLOPPY)),
    "messages": wire.messages_events(SLOPPY),
}


@pytest.mark.parametrize("api", EVENTS)
async def test_a_stream_is_judged_though_its_client_hangs_up_at_the_last_event(provider, http, api):
    provider.play(streaming(EVENTS[api], then=lambda *_: asyncio.sleep(60)))
    async with Proxy(f"{provider.url}/v1", {"mode": "shadow"}) as proxy:
        url, body = f"{proxy.url}/v1/{api.replace('chat', 'chat/completions')}", Talk(proxy.url, api).request()
        async with http.post(url, json=body | {"stream": True}) as reply:
            await reply.content.readexactly(sum(map(len, EVENTS[api])))
        async with asyncio.timeout(10):
            while 'rule="syntax"' not in await (await http.get(f"{proxy.ops}/metrics")).text():
                await asyncio.sleep(0.02)
