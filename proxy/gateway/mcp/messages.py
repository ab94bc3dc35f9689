"""The few JSON-RPC messages that the gateway reads or writes."""

from typing import Any

from proxy.core import exact_json
from proxy.core.policy.mcp_links import Effect
from proxy.core.policy.settings import MAX_NAME, Fallback
from proxy.core.schemas.schema import Schema
from proxy.dialects.base import Json, object_of, objects_in, text_of
from proxy.gateway.call import NoAnswer, OutcomeUnknown
from proxy.state.mcp_catalog import ListedTool

STATELESS_FROM = "2026-07-28"  # the first revision in which hanging up cancels a call
CHECK_FIRST = " The outcome is unknown, so check whether it did before you repeat it."
LIST_CHANGED = "notifications/tools/list_changed"


def is_unfinished(result: Json) -> bool:
    """Whether a result only stands for one that is still to come, as a task's handle does."""
    return bool(result.get("task")) or result.get("resultType", "complete") != "complete"


def is_id(value: Any) -> bool:
    return type(value) in (str, int)


def is_response(message: Json, request_id: Any) -> bool:
    """A server's own requests have a series of ids of their own."""
    return "method" not in message and message.get("id") == request_id


def cancellation(request_id: Any, reason: str = "timed out in toolmend") -> Json:
    params = {"requestId": request_id, "reason": reason}
    return {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": params}


def text_result(text: str, is_error: bool, stateless: bool, structured: Json | None = None) -> Json:
    result: Json = {"content": [{"type": "text", "text": text}], "isError": is_error}
    result |= {"resultType": "complete"} if stateless else {}
    return {"jsonrpc": "2.0", "result": result | ({} if structured is None else {"structuredContent": structured})}


def failure_result(why: NoAnswer, writes: bool, stateless: bool) -> Json:
    advice = CHECK_FIRST if writes and isinstance(why, OutcomeUnknown) else ""
    return text_result(f"Error: {why.message}.{advice}", True, stateless)


def error_response(request_id: Any, message: str) -> Json:
    return {"jsonrpc": "2.0", "id": request_id, "error": {"code": -32603, "message": message}}


def in_revision(response: Json, stateless: bool) -> Json:
    """A stored response, in the form of the revision that asks for it now."""
    result = response.get("result")
    if not isinstance(result, dict) or ("resultType" in result) == stateless:
        return response
    if is_unfinished(result):  # the two kinds of task differ
        text = "Error: a call with this idempotency key was already accepted as a task; it is not run again."
        return text_result(text, True, stateless)
    if stateless:
        return response | {"result": result | {"resultType": "complete"}}
    result = {key: value for key, value in result.items() if key != "resultType"}
    if not isinstance(structured := result.get("structuredContent", {}), dict):  # the 2025 revisions need an object
        result["structuredContent"] = {"result": structured}
    return response | {"result": result}


def fallback_result(fallback: Fallback, listed: ListedTool | None, stateless: bool) -> Json:
    """Clients raise on a success that breaks the tool's outputSchema, so in doubt the text goes as an error."""
    if listed is None or fallback.status >= 400:
        return text_result(fallback.body, True, stateless)
    if listed.output is None:
        return text_result(fallback.body, False, stateless)
    # The Python SDK wraps a plain return value so.
    forms = (exact_json.as_object(fallback.body), {"result": fallback.body})
    fitting = next((form for form in forms if form is not None and listed.output.accepts(form)), None)
    return text_result(fallback.body, fitting is None, stateless, fitting)


def tools_in(message: Any) -> dict[str, ListedTool]:
    listed = {}
    for tool in objects_in(object_of(object_of(message).get("result")).get("tools")):
        hints, output = object_of(tool.get("annotations")), tool.get("outputSchema")
        effect: Effect = "write"
        if hints.get("readOnlyHint") is True or hints.get("idempotentHint") is True:
            effect = "read" if hints.get("readOnlyHint") is True else "idempotent"
        if 0 < len(name := text_of(tool.get("name"))) <= MAX_NAME:
            listed[name] = ListedTool(effect, Schema(output) if output else None)
    return listed
