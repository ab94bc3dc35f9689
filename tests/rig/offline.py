"""A request and its reply through the dialects and the core, with no socket."""

import json

from proxy.core.calls.judge import JudgeContext
from proxy.core.calls.ruling import AskAgain, rule
from proxy.core.history.heal import heal_for
from proxy.core.history.review import HistorySummary
from proxy.core.policy.settings import Policy
from proxy.core.request.mask import Mask
from proxy.core.request.plan import prepare_history
from proxy.dialects.openai.chat.request import ChatRequest
from proxy.dialects.openai.responses.request import ResponsesRequest

POLICY = Policy()


def exchange(tools, chunks, stream, api="chat", policy=POLICY, **options):
    """The bytes that the client gets, and the ruling."""
    if api == "chat":
        body = {"messages": [], "tools": [{"type": "function", "function": one} for one in tools]}
    else:
        body = {"input": [], "tools": [{"type": "function"} | one for one in tools]}
    request = (ChatRequest if api == "chat" else ResponsesRequest)(
        json.dumps(body | options | {"stream": stream}).encode()
    )
    reply = request.reply(policy.repair)
    out = b"".join(map(reply.feed, chunks))
    last, drafts = reply.end()
    ruling = rule(drafts, request.ask, JudgeContext(request.ask.toolset, policy), 0)
    return out + last + (b"" if isinstance(ruling, AskAgain) else reply.deliver(ruling.verdicts)), ruling


def payloads(raw):
    return [json.loads(line[6:]) for line in raw.split(b"\n") if line.startswith(b"data: {")]


def chat_result(raw, stream):
    """The text and the calls, joined by index as clients do."""
    if not stream:
        message = json.loads(raw)["choices"][0]["message"]
        return message.get("content") or "", [
            tuple(map(one["function"].get, ("name", "arguments"))) for one in message.get("tool_calls") or ()
        ]
    text, calls = "", {}
    for delta in (choice["delta"] for chunk in payloads(raw) for choice in chunk.get("choices", ())):
        text += delta.get("content") or ""
        for part in delta.get("tool_calls") or ():
            name, arguments = calls.get(part["index"], ("", ""))
            function = part.get("function") or {}
            calls[part["index"]] = name + (function.get("name") or ""), arguments + (function.get("arguments") or "")
    return text, [calls[index] for index in range(len(calls))]


def prepared(body, complaint=None, policy=POLICY):
    """The body that the provider gets: at first, or after it has answered 400 with `complaint`."""
    request = (ChatRequest if "messages" in body else ResponsesRequest)(json.dumps(body).encode())
    history = prepare_history(request.ask, policy, HistorySummary()).history
    return json.loads(request.write(history if complaint is None else heal_for(complaint, history)[0], Mask()))
