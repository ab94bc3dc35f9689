"""What a client can tell from a reply's bytes in any API, however wrong or broken the reply is."""

import json
from dataclasses import dataclass, field

import aiohttp

from tests.rig.offline import chat_result, payloads


@dataclass
class Received:
    status: int
    text: str = ""
    calls: list = field(default_factory=list)  # of (name, arguments as text)
    stop: str | None = None
    error: str | None = None
    broken: bool = False  # the connection ended before the body did
    raw: bytes = field(default=b"", compare=False, repr=False)


async def read(response, api):
    got = Received(response.status)
    try:
        async for chunk in response.content.iter_any():
            got.raw += chunk
    except aiohttp.ClientPayloadError:
        got.broken = True
    stream = not got.raw.startswith(b"{")
    values = payloads(got.raw) if stream else [json.loads(got.raw)]
    for value in values:
        if error := value.get("error") or value.get("response", {}).get("error"):
            got.error = error["message"]
    if got.status < 300:
        {"chat": _chat, "responses": _responses, "messages": _messages}[api](got, values, stream)
    return got


def _chat(got, values, stream):
    got.text, got.calls = chat_result(got.raw, stream)
    for choice in (choice for value in values for choice in value.get("choices", ())):
        got.stop = choice.get("finish_reason") or got.stop


def _responses(got, values, stream):
    if not stream:
        items, got.stop = values[0]["output"], values[0]["status"]
        got.text = "".join(part["text"] for item in items for part in item.get("content", ()))
        got.calls = [(item["name"], item["arguments"]) for item in items if "call_id" in item]
        return
    for event in values:
        kind = event.get("type", "").removeprefix("response.")
        if kind == "output_item.added" and "call_id" in event["item"]:
            got.calls.append((event["item"]["name"], ""))
        elif kind == "function_call_arguments.delta":
            _add_arguments(got, event["delta"])
        elif kind == "output_text.delta":
            got.text += event["delta"]
        elif kind in ("completed", "incomplete", "failed"):
            got.stop = kind


def _messages(got, values, stream):
    if not stream:
        blocks, got.stop = values[0]["content"], values[0]["stop_reason"]
        got.text = "".join(block.get("text", "") for block in blocks)
        got.calls = [(block["name"], _as_text(block["input"])) for block in blocks if "input" in block]
        return
    for event in values:
        delta = event.get("delta", {})
        if event.get("content_block", {}).get("type") == "tool_use":
            got.calls.append((event["content_block"]["name"], ""))
        elif "partial_json" in delta:
            _add_arguments(got, delta["partial_json"])
        got.text, got.stop = got.text + delta.get("text", ""), delta.get("stop_reason") or got.stop


def _add_arguments(got, piece):
    name, arguments = got.calls.pop()
    got.calls.append((name, arguments + piece))


def _as_text(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)
