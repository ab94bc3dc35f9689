"""A model's reply on each API's wire, and what a strict provider refuses."""

import json
import re
from dataclasses import dataclass, field


@dataclass
class Say:
    text: str = ""
    calls: list = field(default_factory=list)  # of (name, arguments) or (name, arguments, id)
    cut: bool = False
    reasoning: str = ""
    blocks: list = field(default_factory=list)  # only in Messages: these follow the rest
    stop: str = ""  # only in Messages

    def numbered(self, number):
        return [(*call, f"call_{number}_{at}")[:3] for at, call in enumerate(self.calls)]


def call(name, arguments, **rest):
    return Say(calls=[(name, arguments if isinstance(arguments, str) else json.dumps(arguments))], **rest)


def tool(name, **types):
    properties = {key: {"type": kind} for key, kind in (types or {"q": "string"}).items()}
    return {"name": name, "parameters": {"type": "object", "properties": properties, "required": list(properties)}}


def pieces(text, size=6):
    return [text[at : at + size] for at in range(0, len(text), size)]


def sse(events, named=False):
    return [
        (f"event: {e['type']}\n" * named if named else "").encode() + f"data: {json.dumps(e)}\n\n".encode()
        for e in events
    ]


def chat_message(say, number):
    message = {"role": "assistant", "content": say.text or None}
    calls = [{"id": i, "type": "function", "function": {"name": n, "arguments": a}} for n, a, i in say.numbered(number)]
    return (
        message
        | ({"tool_calls": calls} if calls else {})
        | ({"reasoning_content": say.reasoning} if say.reasoning else {})
    )


def chat_whole(message, finish, number=1):
    usage = {"prompt_tokens": 90, "completion_tokens": 10, "total_tokens": 100}
    choices = [{"index": 0, "message": message, "finish_reason": finish}]
    return {
        "id": f"chat{number}",
        "object": "chat.completion",
        "created": 1,
        "model": "m",
        "choices": choices,
        "usage": usage,
    }


def chat_steps(message, finish, size=6):
    deltas = [{"role": "assistant"}]
    for key in ("reasoning_content", "reasoning", "content"):
        deltas += [{key: piece} for piece in pieces(message.get(key) or "", size)]
    for index, made in enumerate(message.get("tool_calls") or []):
        function = made.get("function") or {}
        parts = pieces(function["arguments"], size) if isinstance(function.get("arguments"), str) else []
        deltas.append(
            {"tool_calls": [made | {"index": index, "function": function | ({"arguments": ""} if parts else {})}]}
        )
        deltas += [{"tool_calls": [{"index": index, "function": {"arguments": part}}]} for part in parts]
    return [{"delta": delta, "finish_reason": None} for delta in deltas] + [{"delta": {}, "finish_reason": finish}]


def chat_events(steps, number=1, usage=False, done=True):
    head = {"id": f"chat{number}", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    chunks = [head | {"choices": [{"index": 0} | step]} for step in steps]
    chunks += [head | {"choices": [], "usage": chat_whole({}, "")["usage"]}] * usage
    return sse(chunks) + [b"data: [DONE]\n\n"] * done


def finish(say):
    return "length" if say.cut else "tool_calls" if say.calls else "stop"


def response(say, number=1):
    output = []
    if say.reasoning:
        output.append({"type": "reasoning", "id": f"rs_{number}", "summary": [], "encrypted_content": say.reasoning})
    if say.text:
        content = [{"type": "output_text", "text": say.text, "annotations": []}]
        output.append(
            {"type": "message", "id": f"msg_{number}", "role": "assistant", "status": "completed", "content": content}
        )
    for at, (name, arguments, call_id) in enumerate(say.numbered(number)):
        made = {"call_id": call_id, "name": name, "arguments": arguments, "status": "completed"}
        output.append({"type": "function_call", "id": f"fc_{number}_{at}"} | made)
    details = {
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    return {
        "id": f"resp_{number}",
        "object": "response",
        "created_at": 1,
        "model": "m",
        "output": output,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "status": "incomplete" if say.cut else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if say.cut else None,
        "usage": {"input_tokens": 90, "output_tokens": 10, "total_tokens": 100, **details},
    }


def response_events(final, size=6):
    steps = [("created", {"response": final | {"status": "in_progress", "output": [], "usage": None}})]
    for index, item in enumerate(final["output"]):
        at = {"output_index": index, "item_id": item["id"]}
        blank = {"message": {"content": []}, "function_call": {"arguments": ""}}.get(item["type"], {})
        steps.append(("output_item.added", {"output_index": index, "item": item | blank}))
        for number, part in enumerate(item["content"] if item["type"] == "message" else ()):
            here = at | {"content_index": number}
            steps.append(("content_part.added", here | {"part": part | {"text": ""}}))
            steps += [
                ("output_text.delta", here | {"delta": one, "logprobs": []}) for one in pieces(part["text"], size)
            ]
            steps.append(("output_text.done", here | {"text": part["text"], "logprobs": []}))
            steps.append(("content_part.done", here | {"part": part}))
        if item["type"] == "function_call":
            steps += [("function_call_arguments.delta", at | {"delta": one}) for one in pieces(item["arguments"], size)]
            steps.append(("function_call_arguments.done", at | {"name": item["name"], "arguments": item["arguments"]}))
        steps.append(("output_item.done", {"output_index": index, "item": item}))
    steps.append((final["status"], {"response": final}))
    return sse(
        [{"type": f"response.{kind}", "sequence_number": n} | rest for n, (kind, rest) in enumerate(steps)], True
    )


def messages_tool(one):
    return {"input_schema" if key == "parameters" else key: value for key, value in one.items()}


def messages_blocks(say, number=1):
    """Each call's `input` is still the text that the model wrote."""
    thought = [{"type": "thinking", "thinking": say.reasoning, "signature": "signed"}] * bool(say.reasoning)
    calls = [{"type": "tool_use", "id": i, "name": n, "input": a} for n, a, i in say.numbered(number)]
    return thought + [{"type": "text", "text": say.text}] * bool(say.text) + calls + say.blocks


def messages_whole(say, number=1, blocks=None):
    """Arguments that were cut off become `{}`, as in llama.cpp, and other unreadable ones stay text."""

    def parsed(written):
        return json.loads(written) if is_object(written) else {} if say.cut else written

    blocks = blocks or messages_blocks(say, number)
    called = any(one["type"] == "tool_use" for one in blocks)
    return {
        "id": f"msg_{number}",
        "type": "message",
        "role": "assistant",
        "model": "m",
        "content": [one | {"input": parsed(one["input"])} if "input" in one else one for one in blocks],
        "stop_reason": say.stop or ("max_tokens" if say.cut else "tool_use" if called else "end_turn"),
        "stop_sequence": None,
        "usage": {"input_tokens": 90, "output_tokens": 10},
    }


def messages_events(say, number=1, blocks=None, size=6, overlap=False):
    """With `overlap`, as in llama.cpp, a call starts with no `input` and all blocks stop at the end."""
    whole, steps, stops = messages_whole(say, number, blocks), [], []
    empty = whole | {"content": [], "stop_reason": None, "usage": {"input_tokens": 90, "output_tokens": 1}}
    for index, block in enumerate(blocks or messages_blocks(say, number)):
        start, deltas = dict(block), []
        for key in ("text", "thinking", "signature", "input"):
            if key in block:
                kind, name, blank = ("input_json", "partial_json", {}) if key == "input" else (key, key, "")
                written = block[key] if isinstance(block[key], str) else json.dumps(block[key])
                parts = [written] if key == "signature" else pieces(written, size)
                start[key], deltas = blank, deltas + [{"type": f"{kind}_delta", name: part} for part in parts]
        start = {key: value for key, value in start.items() if not (overlap and key == "input")}
        steps.append({"type": "content_block_start", "index": index, "content_block": start})
        steps += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        (stops if overlap else steps).append({"type": "content_block_stop", "index": index})
    delta = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
    ending = [{"type": "message_delta", "delta": delta, "usage": {"output_tokens": 10}}, {"type": "message_stop"}]
    return sse([{"type": "message_start", "message": empty}, *steps, *stops, *ending], True)


def is_object(text):
    try:
        return isinstance(json.loads(text), dict)
    except (TypeError, ValueError):
        return False


def chat_refusal(body):
    if body.get("tools") == [] or ("tool_choice" in body and "tools" not in body):
        return "no tools"
    open_calls = []
    for at, message in enumerate(body["messages"]):
        if message["role"] == "tool":
            if message.get("tool_call_id") not in open_calls:
                return f"result {at} answers nothing"
            open_calls.remove(message["tool_call_id"])
            continue
        made = message.get("tool_calls")
        if open_calls or (message["role"] == "system" and at):
            return f"message {at} is out of place"
        if message["role"] == "assistant" and (made == [] or not (made or message.get("content"))):
            return f"message {at} is empty"
        for one in made or ():
            legal = re.fullmatch(r"[\w-]{1,40}", one.get("id") or "") and re.fullmatch(
                r"[\w-]{1,64}", one["function"]["name"]
            )
            if not legal or one["id"] in open_calls or not is_object(one["function"]["arguments"]):
                return f"message {at} has a bad call"
            open_calls.append(one["id"])
    return "a call has no result" if open_calls else None


def responses_refusal(body, stored):
    """`stored` maps each response or conversation to the calls that it leaves open."""
    parent = body.get("previous_response_id")
    if parent and parent not in stored:
        return "no such response"
    open_calls = list(stored.get(parent or body.get("conversation"), ()))
    for item in body["input"] if isinstance(body["input"], list) else ():
        if "_tm1" in (item.get("id") or ""):
            return "no such item"
        if item.get("type") == "function_call":
            if not is_object(item["arguments"]):
                return "bad arguments"
            open_calls.append(item["call_id"])
        elif item.get("type") == "function_call_output":
            if item["call_id"] not in open_calls:
                return "an output answers nothing"
            open_calls.remove(item["call_id"])
    return "a call has no output" if open_calls else None
