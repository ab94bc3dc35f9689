"""Items, to and from entries. A run of the model's items is one turn, so reasoning stays with its calls."""

from collections.abc import Iterable, Sequence
from typing import Any

from proxy.core import exact_json, ids
from proxy.core.calls.feedback import EXHAUSTED, MAY_BE_A_REPEAT
from proxy.core.exact_json import Verbatim
from proxy.core.frozen import Value
from proxy.core.history.heal import ORPHAN
from proxy.core.values import Entry, Message, ToolCall, ToolResult, Turn
from proxy.dialects import content
from proxy.dialects.base import Json, by_program, object_of, text_of
from proxy.dialects.document import checksum

CALLS = ("function_call", "custom_tool_call")
_CLIENT_RUN = ("computer_call", "local_shell_call", "shell_call", "apply_patch_call", "mcp_approval_request")
OWN_CALL, OWN_MESSAGE = "fc_tm1", "msg_tm1"  # ids that the provider has never seen
_EXPLANATION = OWN_MESSAGE + "w"  # of a withheld call; an id without the letter is the exhausted message's
REFERENCE = "item_reference"
MORE_TOOLS = "more_tools"
_OUTPUTS = ("function_call_output", "custom_tool_call_output")


class Unpaired(Verbatim):
    """An item that may be a call which we can't pair with its output, so that nothing may be healed."""

    __slots__ = ()


class HiddenItems(Value, frozen=True):
    """The output of an attempt that the agent never sees, as the source of its turn."""

    items: list[Json]
    stored: bool  # the provider has kept them


def read_item(item: Any, raw: Verbatim) -> Entry:
    """A model's item becomes a turn of its own, to be joined later. Its source is (item, is_call) pairs."""
    if not isinstance(item, dict):
        raise ValueError("an item is not an object")
    kind = text_of(item.get("type")) or ("message" if "role" in item else REFERENCE)
    own = text_of(item.get("id")).startswith((OWN_CALL, OWN_MESSAGE))
    if kind in _OUTPUTS:
        result = content.result(item.get("call_id"), item.get("output"), raw)
        return result.replace(for_program=True) if by_program(item) else result
    if kind in CALLS:
        call = read_call(item)
        malformed = not call.opaque and exact_json.as_object(text_of(item.get("arguments"))) is None
        if item.get("async") or by_program(item):  # its output may come at any time
            raw = Unpaired(raw)
        return Turn((call,), False, "", ((raw, True),), checksum(raw), own, malformed)
    if text_of(item.get("id")).startswith(OWN_MESSAGE):
        # A reference has no text, and no store has it either, so its id says what kind of message it was.
        stand_in = MAY_BE_A_REPEAT if item["id"].startswith(_EXPLANATION) else EXHAUSTED
        said = content.joined(item.get("content")) or stand_in
        return Turn(
            (), True, "", ((Verbatim(exact_json.dumps({"role": "assistant", "content": said})), False),), 0, True
        )
    if kind in ("additional_tools", "tool_search_output"):
        return Message(MORE_TOOLS, source=raw)
    if kind == REFERENCE or is_client_run(item):
        return Turn((), True, "", ((Unpaired(raw), False),), checksum(raw))
    if (kind == "message" and item.get("role") != "assistant") or kind.endswith(("_output", "_response")):
        role = text_of(item.get("role"))
        # Unlike some chat templates, this API takes a system message anywhere.
        if role != "user":
            return Message("developer" if role == "system" else role, source=raw)
        return Message(role, source=raw, checksum=checksum(raw), user_text=content.joined(item.get("content")))
    return Turn((), True, "", ((raw, False),), checksum(raw))


def is_client_run(item: Json) -> bool:
    """Whether it asks the client to act, other than by a call. It is not judged, but never leaves with a bad reply."""
    return item.get("type") in _CLIENT_RUN or item.get("execution") == "client"


def with_turns_joined(entries: Iterable[Entry]) -> list[Entry]:
    history: list[Entry] = []
    run: list[Turn] = []
    for entry in (*entries, None):
        if isinstance(entry, Turn):
            run.append(entry)
            continue
        if run:
            history.append(run[0] if len(run) == 1 else _joined(run))
            run = []
        if entry is not None:
            history.append(entry)
    return history


def _joined(run: list[Turn]) -> Turn:
    return Turn(
        tuple(call for turn in run for call in turn.calls),
        any(turn.has_content for turn in run),
        source=tuple(part for turn in run for part in turn.source),
        checksum=sum(turn.checksum for turn in run) % 2**32,
        edited=any(turn.edited for turn in run),
        malformed=any(turn.malformed for turn in run),
    )


def write_items(history: Iterable[Entry]) -> list[Any]:
    items: list[Any] = []
    free_text: set[str] = set()
    for entry in history:
        if isinstance(entry, Turn):
            free_text.update(call.id for call in entry.calls if _is_custom(call))
            items += _turn(entry)
        elif entry.source is not None and not entry.edited:
            items.append(entry.source)
        elif isinstance(entry, ToolResult):
            items.append(_result(entry, entry.call_id in free_text))
        else:
            items.append({"role": entry.role, "content": entry.text})
    return items


def _turn(turn: Turn) -> list[Any]:
    if isinstance(turn.source, HiddenItems):
        turn = _echoed(turn, turn.source)
    if turn.text:
        return [*(item for item, _ in turn.source or ()), {"role": "assistant", "content": turn.text}]
    if turn.source is not None and not turn.edited:
        return [item for item, _ in turn.source]
    calls = iter([without_own_id(write_call(call)) for call in turn.calls])
    placed = [next(calls, None) if is_call else item for item, is_call in turn.source or ()]
    return [item for item in placed if item is not None] + list(calls)


def _echoed(turn: Turn, hidden: HiddenItems) -> Turn:
    """The turn with those of its items that can go back to the provider."""
    if not turn.calls:
        return turn.replace(source=tuple((item, False) for item in already_run(hidden.items)))
    kept: list[Json] = []
    thoughts: list[Json] = []  # reasoning is refused without the item that it led to
    for item in hidden.items:
        thoughts.append(item)
        if item.get("type") != "reasoning":
            kept += [] if is_client_run(item) else thoughts
            thoughts = []
    bare = [item for item in kept if item.get("type") == "reasoning" and not item.get("encrypted_content")]
    calls = turn.calls
    if not hidden.stored and not all(item.get("content") for item in bare):
        # The provider has neither kept this reasoning nor sent it, and ids would refer to it.
        kept = [_without_id(item) for item in kept if item not in bare]
        calls = tuple(call.replace(source=_without_id(object_of(call.source))) for call in calls)
    return turn.replace(calls=calls, source=tuple((item, item.get("type") in CALLS) for item in kept))


def already_run(items: Sequence[Json]) -> list[Json]:
    """What the provider has done by itself, such as MCP calls, with its reasoning. No rejection undoes that."""
    ours = ("message", "reasoning", *CALLS)
    kinds = ["message" if is_client_run(item) else item.get("type") for item in items] + ["message"]
    return [item for at, item in enumerate(items) if kinds[at + (kinds[at] == "reasoning")] not in ours]


def _result(result: ToolResult, free_text: bool) -> Json:
    item: Json = exact_json.loads(result.source) if result.source else {"type": _OUTPUTS[free_text]}
    if result.orphan:
        return {"role": "user", "content": content.with_text(item.get("output"), ORPHAN + result.text, "input_text")}
    return item | {
        "call_id": result.call_id,
        "output": content.with_text(item.get("output"), result.text, "input_text"),
    }


def read_call(item: Json) -> ToolCall:
    custom = item.get("type") == "custom_tool_call"
    arguments = content.argument_text(item.get("input" if custom else "arguments"))
    name, namespace = text_of(item.get("name")), text_of(item.get("namespace"))
    return ToolCall(text_of(item.get("call_id")), name, arguments, item, custom or by_program(item), namespace)


def write_call(call: ToolCall) -> Json:
    kind, field = ("custom_tool_call", "input") if _is_custom(call) else ("function_call", "arguments")
    item = object_of(call.source) or {"id": OWN_CALL + ids.fresh(), "status": "completed"}
    is_whole = "status" in item and (call.opaque or exact_json.as_object(call.arguments) is not None)
    done = {"status": "completed"} if is_whole else {}
    written = item | done | {"type": kind, "call_id": call.id, "name": call.name, field: call.arguments}
    written.pop("namespace", None)
    return written | {"namespace": call.namespace} if call.namespace else written


def _is_custom(call: ToolCall) -> bool:
    return call.opaque if call.source is None else bool(call.source.get("type") == "custom_tool_call")


def own_message(text: str, in_place_of: Json) -> Json:
    """One that mends a message of the provider's keeps its id, by which a later request may refer to it."""
    part = {"type": "output_text", "text": text, "annotations": [], "logprobs": []}
    return {
        "type": "message",
        "id": in_place_of.get("id") or (OWN_MESSAGE if text == EXHAUSTED else _EXPLANATION) + ids.fresh(),
        "role": "assistant",
        "status": "completed",
        "content": [part],
    }


def without_own_id(item: Json) -> Json:
    own = text_of(item.get("id")).startswith((OWN_CALL, OWN_MESSAGE))
    return _without_id(item) if own else item


def _without_id(item: Json) -> Json:
    return {key: value for key, value in item.items() if key != "id"}
