"""Answers that must fit a response format, through the SDKs' own parsers."""

import asyncio
import json

import pydantic
import pytest

from tests.rig import wire
from tests.rig.servers import answering, streaming
from tests.rig.talk import FORMS, GOOD, PARIS, Talk


class Forecast(pydantic.BaseModel):
    city: str
    days: int


SOUND = json.dumps(PARIS, indent=1)
FORMAT = {"type": "json_schema", "json_schema": {"name": "forecast", "schema": Forecast.model_json_schema()}}


async def parsed(talk):
    client, asked = talk.client, {"model": "m", "messages": talk.history}
    if talk.api == "chat" and talk.stream:
        async with client.chat.completions.stream(**asked, response_format=Forecast) as stream:
            return (await stream.get_final_completion()).choices[0].message.parsed
    if talk.api == "chat":
        return (await client.chat.completions.parse(**asked, response_format=Forecast)).choices[0].message.parsed
    if talk.api == "responses" and talk.stream:
        async with client.responses.stream(model="m", input=talk.history, text_format=Forecast) as stream:
            return (await stream.get_final_response()).output_parsed
    if talk.api == "responses":
        return (await client.responses.parse(model="m", input=talk.history, text_format=Forecast)).output_parsed
    if talk.stream:
        async with client.messages.stream(**asked, max_tokens=99, output_format=Forecast) as stream:
            return (await stream.get_final_message()).parsed_output
    return (await client.messages.parse(**asked, max_tokens=99, output_format=Forecast)).parsed_output


@pytest.mark.parametrize(("api", "stream"), FORMS)
@pytest.mark.parametrize(
    ("said", "requests"),
    [
        (SOUND, 1),
        (f"```json\n{SOUND}\n```", 1),
        (f'<think>\nPerhaps {{"city": "Rome", "days": 1}}?\n</think>\n\n{SOUND}', 1),
        ("```\n{'city': 'Paris', 'days': '3',}\n```", 1),
        ('```json\n{"city": "Paris"}\n```', 2),
        ('It could look like {"city": "Rome", "days": 1}.', 2),
    ],
)
async def test_parse_gets_an_answer_that_fits(running, provider, api, stream, said, requests):
    provider.play(wire.Say(said), wire.Say(SOUND))
    assert await parsed(Talk((await running()).url, api, stream)) == Forecast(**PARIS)
    assert len(provider.raw) == requests


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "say", [wire.Say(SOUND), wire.Say("I can't help."), wire.Say('```json\n{"city": "P', cut=True)]
)
async def test_what_is_sound_or_beyond_help_arrives_as_it_came(running, provider, stream, say):
    provider.play(say)
    got = await Talk((await running()).url, stream=stream).post(response_format=FORMAT)
    assert (got.text, got.stop) == (say.text, wire.finish(say))


async def test_a_stream_that_starts_as_json_is_live_and_untouched(running, provider):
    sloppy, seen = "{'city': 'Paris', 'days': '3',}", asyncio.Event()
    *events, finish, done = wire.chat_events(wire.chat_steps({"content": sloppy}, "stop"))

    async def end_once_seen(_, stream):
        await asyncio.wait_for(seen.wait(), 15)
        await stream.write(finish + done)

    provider.play(streaming(events, then=end_once_seen))
    talk, text = Talk((await running()).url), ""
    asked = {"model": "m", "messages": talk.history, "response_format": FORMAT, "stream": True}
    async for chunk in await talk.client.chat.completions.create(**asked):
        if (text := text + (chunk.choices[0].delta.content or "")) == sloppy:
            seen.set()
    assert text == sloppy and chunk.choices[0].finish_reason == "stop" and len(provider.raw) == 1


async def test_prose_before_a_call_is_no_answer(running, provider):
    provider.play(wire.Say("Let me look.", GOOD.calls))
    got = await Talk((await running()).url, stream=True).post(response_format=FORMAT)
    assert got.raw == provider.sent[0] and len(provider.raw) == 1


@pytest.mark.parametrize("stream", [False, True])
async def test_a_mended_message_keeps_the_providers_id(running, provider, stream):
    provider.play(wire.Say(f"```json\n{SOUND}\n```", reasoning="Hm."))
    talk = Talk((await running()).url, "responses", stream)
    assert (await talk.ask(text={"format": {"type": "json_object"}})).text == SOUND
    assert [item["id"] for item in talk.history[1:]] == [f"rs_{provider.count}", f"msg_{provider.count}"]


@pytest.mark.parametrize("stream", [False, True])
async def test_commentary_is_no_part_of_the_answer(running, provider, stream):
    reply, (commentary,) = wire.response(wire.Say(SOUND), 1), wire.response(wire.Say("Working."), 2)["output"]
    reply["output"] = [commentary | {"phase": "commentary"}, reply["output"][0] | {"phase": "final_answer"}]
    provider.play(streaming(wire.response_events(reply)) if stream else answering(200, reply))
    talk = Talk((await running()).url, "responses", stream)
    await talk.ask(text={"format": {"type": "json_object"}})
    assert [item["phase"] for item in talk.history[1:]] == ["commentary", "final_answer"] and len(provider.raw) == 1


async def test_output_false_leaves_answers_alone(running, provider):
    provider.play(wire.Say(f"```json\n{SOUND}\n```"))
    got = await Talk((await running({"repair": {"output": False}})).url).post(response_format=FORMAT)
    assert got.raw == provider.sent[0]
