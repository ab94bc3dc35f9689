"""A response's output, streamed or whole: what it says, and what is delivered in its place."""

import time
from collections.abc import Sequence

from proxy.core import exact_json, ids
from proxy.core.values import Accept, ModelReply, StopReason, TextCalls, ToolCall, ToolSet
from proxy.dialects import content
from proxy.dialects.base import Json, calls_by_source, object_of, objects_in, text_of
from proxy.dialects.openai.responses.items import (
    CALLS,
    HiddenItems,
    already_run,
    is_client_run,
    own_message,
    read_call,
    write_call,
)

NO_USAGE = {
    "input_tokens": 0,
    "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
    "output_tokens": 0,
    "output_tokens_details": {"reasoning_tokens": 0},
    "total_tokens": 0,
}


def own_response(fields: Json) -> Json:
    """A response that no provider wrote."""
    head = {"id": f"resp_tm1{ids.fresh()}{ids.fresh()}", "object": "response", "created_at": int(time.time())}
    settings: Json = {"model": fields.get("model"), "parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    return head | settings | {"status": "completed", "error": None, "incomplete_details": None, "usage": NO_USAGE}


def closed(response: Json, output: list[Json], verdict: Accept, usage: Json | None) -> Json:
    """The response in its final form."""
    response = response | {"output": output}
    if usage:
        response["usage"] = object_of(response.get("usage")) | usage
    if verdict.ends_reply:
        response |= {"status": "completed", "incomplete_details": None, "error": None}
    return response


def reply_of(
    items: list[Json], stop: StopReason, text_calls: TextCalls | None, fields: Json, toolset: ToolSet
) -> ModelReply:
    written = [item for item in items if item.get("type") in CALLS]
    ends_in_thought = not written and items and items[-1].get("type") == "reasoning"
    reasoning = content.joined(items[-1].get("content")) if ends_in_thought else ""
    regular = all(isinstance(item.get("arguments", item.get("input")), str) for item in written)
    calls = tuple(_placed(read_call(item), toolset) for item in written)
    renamed = any(call.name != text_of(item.get("name")) for call, item in zip(calls, written, strict=True))
    mended = ("envelope",) * (not regular) + ("namespace",) * renamed
    more = any(item.get("type") not in ("message", "reasoning") for item in items)
    source = HiddenItems(items, fields.get("store") is not False)
    reply = ModelReply(calls, stop, bool(written), text_calls, mended, said(items), reasoning, source, more)
    if more and (actions := list(filter(is_client_run, items))):
        reply = reply.replace(client_actions=exact_json.dumps(actions))
    commentary = toolset.output and said([item for item in items if item.get("phase") == "commentary"])
    return reply.replace(commentary=commentary) if commentary else reply


def _placed(call: ToolCall, toolset: ToolSet) -> ToolCall:
    """A call into a namespace is judged if that namespace is one that we can see."""
    if toolset.namespaces and call.name not in toolset.tools:
        for name, namespace in toolset.namespaces.items():
            if call.name in (f"{namespace}{joint}{name}" for joint in (".", "__", "/", ":", "")):
                return call.replace(name=name, namespace=namespace)
    known = toolset.namespaces.get(call.name) if call.name in toolset.tools else call.namespace
    visible = known == call.namespace and known in toolset.namespaces.values()
    return call.replace(opaque=True) if call.namespace and not visible else call


def output_for(items: Sequence[Json], verdict: Accept) -> list[Json]:
    """The items to deliver. One that is unchanged is the provider's very object."""
    if not verdict.changed:
        return list(items)
    if verdict.text and verdict.replaces_text and items and items[-1].get("type") == "message":
        kept = [item for item in items if item.get("type") not in ("message", *CALLS)]
        return [*kept, own_message(verdict.text, items[-1])]
    if verdict.text:
        return [*already_run(items), own_message(verdict.text, {})]
    if verdict.replaces_text:
        items = already_run(items)
    groups = {owner: list(map(write_call, calls)) for owner, calls in calls_by_source(verdict.calls).items()}
    output: list[Json] = []
    for item in items:
        output += groups.pop(id(item), ()) if item.get("type") in CALLS else [item]
    return output + [call for group in groups.values() for call in group]


def said(items: list[Json]) -> str:
    return "".join(content.joined(item.get("content")) for item in items if item.get("type") == "message")


def stop_reason_of(response: Json, items: list[Json]) -> StopReason:
    parts = (part for item in items if item.get("type") == "message" for part in objects_in(item.get("content")))
    filtered = object_of(response.get("incomplete_details")).get("reason") == "content_filter"
    if filtered or any(part.get("type") == "refusal" for part in parts):
        return StopReason.REFUSED
    return StopReason.COMPLETE if response and response.get("status") != "incomplete" else StopReason.CUT
