"""Streams as other servers send them, and in any pieces."""

import asyncio
import json

import pytest

from proxy.core.values import Accept
from proxy.dialects.registry import MESSAGES
from proxy.exchange.offline import prepare_offline, read_offline
from tests.rig import wire
from tests.rig.offline import POLICY
from tests.rig.servers import QUICK_KEEP_ALIVE, Proxy, streaming
from tests.rig.talk import CUT_OFF, GOOD, PARIS, SLOPPY, TOOLS, Talk
from tests.rig.wire import Say

WANTED = [("get_weather", PARIS)]
LEAK = f"<tool_call>{json.dumps({'name': 'get_weather', 'arguments': PARIS})}</tool_call>"
BODY = {"messages": [], "tools": list(map(wire.messages_tool, TOOLS)), "stream": True}


@pytest.mark.parametrize("written", ['{"force": true, "paths": ["a", "src/ol', '{"force": true', "{", ""])
async def test_a_call_that_was_cut_off_is_never_completed(talk, provider, written):
    talk.tools = [{"name": "remove", "parameters": {"type": "object"}}, *TOOLS]
    provider.play(wire.call("remove", written, cut=True), GOOD)
    assert (await talk.ask()).calls == WANTED


@pytest.mark.parametrize("lost", [2, 3, 5])
async def test_a_stream_that_just_stops_inside_a_call_is_asked_again(url, provider, lost):
    provider.play(streaming(wire.messages_events(CUT_OFF)[:-lost]), GOOD)
    assert (await Talk(url, "messages", True).ask()).calls == WANTED


@pytest.mark.parametrize(
    ("says", "text", "calls"),
    [
        ([Say("Hello <b", reasoning="Hm.")], "Hello <b", []),
        ([Say("On it.", GOOD.calls, reasoning="Hm.")], "On it.", WANTED),
        (
            [Say("On it.", SLOPPY.calls + wire.call("book", {"q": "x"}).calls)],
            "On it.",
            [*WANTED, ("book", {"q": "x"})],
        ),
        ([Say(f"On it.{LEAK}", reasoning="Hm.")], "On it.", WANTED),
        ([Say("On it.", CUT_OFF.calls, True, "Hm."), Say("Now.", GOOD.calls, False, "So.")], "On it.\n\nNow.", WANTED),
    ],
    ids=["text", "sound", "repaired", "lifted", "asked again"],
)
async def test_blocks_that_overlap_go_out_one_after_another(url, provider, says, text, calls):
    provider.play(*(streaming(wire.messages_events(say, overlap=True)) for say in says))
    talk = Talk(url, "messages", True)
    got = await talk.ask()
    assert (got.text, got.calls) == (text, calls)
    thoughts = [(one["thinking"], one["signature"]) for one in talk.reply["content"] if "thinking" in one]
    assert thoughts == [("Hm.", "signed")] * bool(says[0].reasoning)


@pytest.mark.parametrize("say", [Say("\n\n", GOOD.calls), Say("\n" * 9 + "So it is.")], ids=["alone", "leading"])
async def test_the_providers_own_blank_text_arrives(talk, provider, say):
    provider.play(say)
    assert (await talk.ask()).text == say.text


async def test_pings_go_out_while_a_call_is_held(provider, http):
    events, pinged = wire.messages_events(GOOD), asyncio.Event()

    async def rest(_, stream):
        await pinged.wait()
        await stream.write(b"".join(events[-4:]))

    provider.play(streaming(events[:-4], then=rest))
    async with (
        asyncio.timeout(30),
        Proxy(f"{provider.url}/v1", timers=QUICK_KEEP_ALIVE) as proxy,
        http.post(f"{proxy.url}/v1/messages", json=BODY) as reply,
    ):
        got = await reply.content.readuntil(b"event: ping")
        pinged.set()
        got += await reply.content.read()
    assert got.index(b"message_start") < got.index(b"event: ping") < got.index(b"tool_use")


def read(*chunks):
    request = MESSAGES.read_request(json.dumps(BODY).encode())
    judged = read_offline(MESSAGES, request, prepare_offline(request, POLICY), 200, chunks)
    rest = judged.writer.deliver(judged.attempt.source, (), [Accept(judged.attempt.replies[0].calls)], None)
    return judged.live + rest, judged.attempt.replies[0]


@pytest.mark.parametrize("overlap", [False, True])
@pytest.mark.parametrize(
    "say", [Say("Voilà, it is ☀ there", GOOD.calls, reasoning="Hm."), Say(f"So {LEAK}")], ids=range(2)
)
def test_a_stream_reads_the_same_wherever_it_is_split(say, overlap):
    stream = b"".join(wire.messages_events(say, size=14, overlap=overlap)).replace(rb"\u2600", "☀".encode())
    whole = read(stream)
    assert whole[1].text == say.text and (overlap or not say.calls or whole[0] == stream)
    for at in range(len(stream)):
        assert read(stream[:at], stream[at:]) == whole
