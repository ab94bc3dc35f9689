"""Whatever inspection trips over, the client gets what the provider sent."""

import json
import sys

import pytest

from tests.rig import wire
from tests.rig.servers import Proxy, answering, streaming
from tests.rig.talk import CUT_OFF, SLOPPY, TOOLS

# Shallow enough to read, and too deep to write. From Python 3.12 on, each level takes one frame and not two.
DEPTH = 600 if sys.version_info < (3, 12) else 1100
DEEP = json.loads("[" * DEPTH + "]" * DEPTH)
REQUEST = {"messages": [], "tools": [{"type": "function", "function": one} for one in TOOLS]}


@pytest.fixture(scope="module")
async def proxy(_provider):
    async with Proxy(f"{_provider.url}/v1") as started:
        yield started


async def received(http, proxy, **options):
    async with http.post(f"{proxy.url}/v1/chat/completions", json=REQUEST | options) as reply:
        return reply.status, await reply.read()


@pytest.mark.parametrize("say", [SLOPPY, CUT_OFF], ids=["to repair", "to send back"])
async def test_a_reply_that_cannot_be_written_again_is_relayed_and_counted(proxy, provider, http, say):
    message = wire.chat_message(say, 1)
    message["tool_calls"][0]["extra_content"] = DEEP
    sent = json.dumps(wire.chat_whole(message, "tool_calls")).encode()
    provider.play(answering(200, sent))
    assert await received(http, proxy) == (200, sent)
    events = wire.chat_events(wire.chat_steps(message, "tool_calls"))
    provider.play(streaming(events))
    assert await received(http, proxy, stream=True) == (200, b"".join(events))
    async with http.get(f"{proxy.ops}/metrics") as metrics:
        assert 'toolmend_uninspected_total{rule="internal_error",tool=""}' in await metrics.text()


@pytest.mark.parametrize("pause", [0, 0.001])
async def test_after_a_fault_in_mid_stream_the_rest_passes_as_it_comes(proxy, provider, http, pause):
    steps = [{"index": at, "delta": {"content": "Some text."}} for at in range(200)]
    events = wire.chat_events(steps)
    provider.play(streaming(events, pause))
    assert await received(http, proxy, stream=True) == (200, b"".join(events))


async def test_text_that_was_held_when_the_fault_came_is_not_lost(proxy, provider, http):
    steps = [{"delta": {"content": "<tool_call>{"}}, *({"index": at, "delta": {}} for at in range(200))]
    provider.play(streaming(wire.chat_events(steps)))
    assert b"<tool_call>{" in (await received(http, proxy, stream=True))[1]
