"""A conversation through the real openai or anthropic SDK, the same on every API, streamed or not."""

import itertools
import json
import uuid
from typing import NamedTuple

import aiohttp
import anthropic
import openai
from anthropic.types import Message, RawMessageStreamEvent
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from tests.rig import received, wire
from tests.rig.messages_rules import blocks_in

WEATHER = wire.tool("get_weather", city="string", days="integer")
TOOLS = [WEATHER, wire.tool("search"), wire.tool("book")]
PARIS = {"city": "Paris", "days": 3}
GOOD = wire.call("get_weather", PARIS)
SLOPPY = wire.call("get_weather", "{'city': 'Paris', 'days': '3',}")
CUT_OFF = wire.call("get_weather", '{"days": 3, "city": "Par', cut=True)
DONE = wire.Say("Done.")
DOWN, FINE = "Error: HTTP 503 Service Unavailable", '{"hits": 1}'
TRACE = (
    "Traceback (most recent call last):\n"
    + '  File "/srv/hush/client.py", line 7, in send\n    return self.post(url)\n' * 40
    + "ConnectionError: HTTP 503 Service Unavailable"
)
FORMS = [(api, stream) for api in ("chat", "responses", "messages") for stream in (False, True)]
OPENAI_FORMS = [form for form in FORMS if form[0] != "messages"]
EVENT, MESSAGE_EVENT = TypeAdapter(ResponseStreamEvent), TypeAdapter(RawMessageStreamEvent)


class Got(NamedTuple):
    id: str
    text: str
    calls: list  # of (name, arguments)
    ids: list
    tokens: int


class Talk:
    def __init__(self, url, api="chat", stream=False, key=None, tools=TOOLS, client=None, model="m"):
        self.url, self.model, self.sdk = url, model, anthropic if api == "messages" else openai
        self.api, self.stream, self.tools, self.key = api, stream, tools, key or f"sk-{uuid.uuid4().hex}"
        self.client = client or (
            anthropic.AsyncAnthropic(base_url=url, api_key=self.key, max_retries=0)
            if api == "messages"
            else openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=self.key, max_retries=0)
        )
        self.history = [{"role": "user", "content": f"Question {uuid.uuid4().hex}"}]

    def another(self):
        """A new conversation of the same caller."""
        return Talk(self.url, self.api, self.stream, self.key, self.tools, self.client, self.model)

    def after(self, *rounds):
        """Add a call and its result to the history for each (tool, arguments, result)."""
        for name, arguments, result in rounds:
            call_id, text = f"past_{len(self.history)}", json.dumps(arguments)
            self.history += {
                "chat": [
                    wire.chat_message(wire.Say(calls=[(name, text, call_id)]), 0),
                    {"role": "tool", "tool_call_id": call_id, "content": result},
                ],
                "responses": [
                    {"type": "function_call", "call_id": call_id, "name": name, "arguments": text},
                    {"type": "function_call_output", "call_id": call_id, "output": result},
                ],
                "messages": [
                    {
                        "role": "assistant",
                        "content": [{"type": "tool_use", "id": call_id, "name": name, "input": arguments}],
                    },
                    {"role": "user", "content": [result_block(call_id, result)]},
                ],
            }[self.api]
        return self

    async def ask(self, **options):
        self.last = await {"chat": self._chat, "responses": self._responses, "messages": self._messages}[self.api](
            options
        )
        return self.last

    async def answer(self, *results, **options):
        """In Messages a result may also be a block's fields."""
        answers = list(zip(self.last.ids, results, strict=True))
        if self.api == "messages":
            self.history.append({"role": "user", "content": [result_block(*answer) for answer in answers]})
            return await self.ask(**options)
        for call_id, text in answers:
            chat = {"role": "tool", "tool_call_id": call_id, "content": text}
            self.history.append(
                chat if self.api == "chat" else {"type": "function_call_output", "call_id": call_id, "output": text}
            )
        return await self.ask(**options)

    async def post(self, url=None, headers=None, **options):
        """Ask with no SDK, for a reply that an SDK would refuse or complete. The history stays as it is."""
        path = "chat/completions" if self.api == "chat" else self.api
        body = self.request() | {"stream": self.stream} | options
        sending = {"json": body, "headers": {"Authorization": f"Bearer {self.key}"} | (headers or {})}
        async with aiohttp.request(
            "POST", f"{url or self.url}/v1/{path}", allow_redirects=False, **sending
        ) as response:
            return await received.read(response, self.api)

    def request(self):
        if self.api == "responses":
            tools = [{"type": "function", "strict": False} | one for one in self.tools]
            return {"model": self.model, "input": self.history, "tools": tools}
        request = {"model": self.model, "messages": self.history}
        if self.api == "chat":
            return request | {"tools": [{"type": "function", "function": one} for one in self.tools]}
        return request | {"max_tokens": 999, "tools": [wire.messages_tool(one) for one in self.tools]}

    async def _chat(self, options):
        request = self.request()
        if self.stream:
            async with self.client.chat.completions.stream(
                **request, **options, stream_options={"include_usage": True}
            ) as stream:
                chunks = [
                    ChatCompletionChunk.model_validate(e.chunk.to_dict()) async for e in stream if e.type == "chunk"
                ]
                reply = stream.current_completion_snapshot
            assert len({chunk.id for chunk in chunks}) == 1
            assert sum(bool(choice.finish_reason) for chunk in chunks for choice in chunk.choices) == 1
        else:
            reply = ChatCompletion.model_validate(
                (await self.client.chat.completions.create(**request, **options)).to_dict()
            )
        message = reply.choices[0].message
        calls = [(one.function.name, one.function.arguments, one.id) for one in message.tool_calls or ()]
        assert message.role == "assistant" and bool(calls) == (reply.choices[0].finish_reason == "tool_calls")
        self.history.append(wire.chat_message(wire.Say(message.content or "", calls), 0))
        return _got(reply, message.content or "", calls)

    async def _responses(self, options):
        request = self.request()
        if self.stream:
            async with self.client.responses.stream(**request, **options) as stream:
                events = [event.to_dict(warnings=False) async for event in stream]
            reply = Response.model_validate(check_events(events))
        else:
            reply = Response.model_validate((await self.client.responses.create(**request, **options)).to_dict())
        output = [item.to_dict() for item in reply.output]
        self.history += [{key: value for key, value in item.items() if key != "parsed_arguments"} for item in output]
        calls = [(item.name, item.arguments, item.call_id) for item in reply.output if item.type == "function_call"]
        return _got(reply, reply.output_text, calls)

    async def _messages(self, options):
        """It takes `tool_choice="required"` and `parallel_tool_calls=False` as the other APIs do."""
        if options.get("tool_choice") == "required":
            options["tool_choice"] = {"type": "any"}
        if options.pop("parallel_tool_calls", True) is False:
            options["tool_choice"] = {"type": "auto", "disable_parallel_tool_use": True}
        request = self.request() | options
        if self.stream:
            async with self.client.messages.stream(**request) as stream:
                events = [e.to_dict(warnings=False) async for e in stream if e.type.startswith(("message", "content"))]
                reply = await stream.get_final_message()
            check_message_events(events)
        else:
            reply = await self.client.messages.create(**request)
        self.reply = reply.to_dict(warnings=False)
        Message.model_validate(self.reply)
        blocks = [{key: one[key] for key in one if one[key] is not None} for one in self.reply["content"]]
        self.history.append({"role": "assistant", "content": blocks})
        calls = [one for one in reply.content if one.type == "tool_use"]
        assert bool(calls) == (reply.stop_reason == "tool_use")
        text = "".join(one.text for one in reply.content if one.type == "text")
        tokens = reply.usage.input_tokens + reply.usage.output_tokens
        return Got(reply.id, text, [(one.name, one.input) for one in calls], [one.id for one in calls], tokens)


def result_block(call_id, result):
    return {"type": "tool_result", "tool_use_id": call_id} | (
        {"content": result} if isinstance(result, str) else result
    )


def check_message_events(events):
    """One message, whose blocks come one after another and whose arguments the SDK need not complete."""
    kinds = [event["type"] for event in events]
    assert [kinds[0], *kinds[-2:]] == ["message_start", "message_delta", "message_stop"]
    blocks = [(index, list(own)) for index, own in itertools.groupby(events[1:-2], lambda event: event["index"])]
    assert [index for index, _ in blocks] == list(range(len(blocks)))
    for _, (start, *deltas, stop) in blocks:
        assert (start["type"], stop["type"]) == ("content_block_start", "content_block_stop")
        assert wire.is_object("".join(one["delta"].get("partial_json") or "" for one in deltas) or "{}")
    for event in events:
        MESSAGE_EVENT.validate_python(event)


def _got(reply, text, calls):
    parsed = [(name, json.loads(arguments)) for name, arguments, _ in calls]
    return Got(reply.id, text, parsed, [one[2] for one in calls], reply.usage.total_tokens)


def check_events(events):
    """The final response of a stream whose every view of it agrees."""
    final = events[-1]["response"]
    for event in events:
        EVENT.validate_python(event)
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert [event["response"]["id"] for event in events if event["type"] == "response.created"] == [final["id"]]
    for kind in ("added", "done"):
        told = [(e["output_index"], e["item"]["id"]) for e in events if e["type"] == f"response.output_item.{kind}"]
        assert told == [(at, item["id"]) for at, item in enumerate(final["output"])]
    for index, item in enumerate(final["output"]):
        own = [event for event in events if event.get("output_index") == index]
        whole = item.get("arguments") or "".join(part["text"] for part in item.get("content") or ())
        done = [e.get("arguments", e.get("text")) for e in own if e["type"].endswith(("arguments.done", "text.done"))]
        assert "".join(event.get("delta", "") for event in own) == "".join(done) == whole
        assert own[-1]["item"].get("arguments") == item.get("arguments")
    return final


def results_in(body):
    entries = body.get("messages") or body["input"]
    found = [one for one in entries if one.get("role") == "tool" or one.get("type") == "function_call_output"]
    found += [
        one for entry in entries if entry.get("role") == "user" for one in blocks_in(entry) if "tool_use_id" in one
    ]
    return [
        (one.get("tool_call_id") or one.get("tool_use_id") or one["call_id"], one.get("content", one.get("output")))
        for one in found
    ]


def json_format(api):
    """The options that ask for an answer in JSON."""
    return {
        "chat": {"response_format": {"type": "json_object"}},
        "responses": {"text": {"format": {"type": "json_object"}}},
        "messages": {"output_config": {"format": {"type": "json_schema", "schema": {"type": "object"}}}},
    }[api]


def grammar_in(body):
    return body.get("response_format") or body.get("text", {}).get("format")


def offered(body):
    return [one.get("function", one).get("name") for one in body.get("tools", ())]


async def use(provider, talk, name, result):
    """A new conversation in which the tool is called once and gives this result."""
    talk = talk.another()
    provider.play(wire.call(name, {"q": "x"}), DONE)
    await talk.ask()
    await talk.answer(result)
    return talk


async def on_offer(provider, talk, **options):
    provider.play(DONE)
    await talk.another().ask(**options)
    return offered(provider.bodies[-1])
