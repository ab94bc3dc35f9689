"""A request and its reply through the dialects and the core, with no socket."""

import json

from proxy.core.loop.commands import Ask, Deliver
from proxy.core.policy.settings import Policy
from proxy.dialects.registry import CHAT, RESPONSES
from proxy.dialects.rewrites.table import body_for
from proxy.dialects.stream.buffer import StreamBuffer
from proxy.exchange.offline import first_step, prepare_offline, read_offline

POLICY = Policy()


def exchange(tools, chunks, stream, api="chat", policy=POLICY, **options):
    """The bytes that the client gets, and the step that follows the reply."""
    if api == "chat":
        dialect, body = CHAT, {"messages": [], "tools": [{"type": "function", "function": one} for one in tools]}
    else:
        dialect, body = RESPONSES, {"input": [], "tools": [{"type": "function"} | one for one in tools]}
    wire = dialect.read_request(json.dumps(body | options | {"stream": stream}).encode())
    judged = read_offline(dialect, wire, prepare_offline(wire, policy), 200, chunks)
    if isinstance(step := judged.next_step(), Deliver):
        return judged.live + judged.writer.deliver(judged.attempt.source, (), step.verdicts, None), step
    return judged.live, step


def buffer_for(dialect, body):
    wire = dialect.read_request(json.dumps(body).encode())
    return StreamBuffer(dialect.decoder(wire.fields, wire.request.toolset), lift=True, live=True)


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
    dialect = CHAT if "messages" in body else RESPONSES
    wire = dialect.read_request(json.dumps(body).encode())
    context = prepare_offline(wire, policy)
    send = first_step(context)
    if complaint is not None:
        step = read_offline(dialect, wire, context, 400, [json.dumps({"message": complaint}).encode()]).next_step()
        send = step if isinstance(step, Ask) else send
    return json.loads(body_for(wire, send.prompt))
