"""Which item of a streamed response an event belongs to, when servers leave out, reuse or mix up indices and ids."""

from proxy.dialects.base import Json, object_of, text_of
from proxy.dialects.openai.responses.items import CALLS, is_client_run
from proxy.dialects.stream.events import Part, PartKind

ITEM_ADDED, ITEM_DONE = "response.output_item.added", "response.output_item.done"
_KINDS = {"message": PartKind.TEXT, "reasoning": PartKind.THOUGHT} | dict.fromkeys(CALLS, PartKind.CALL)
# The events that only one kind of item can take.
OWNERS = {
    f"response.{name}.{step}": kind
    for name, kind in (
        ("output_text", PartKind.TEXT),
        ("function_call_arguments", PartKind.CALL),
        ("custom_tool_call_input", PartKind.CALL),
    )
    for step in ("delta", "done")
}


class Places:
    def __init__(self, parts: list[Part]) -> None:
        self._parts = parts
        self._by_index: dict[int | None, int] = {}  # by the provider's own index
        self._by_name: dict[str, int] = {}  # by the item's ids
        self._strays: dict[tuple[int, PartKind], int] = {}  # items made for events that named one of another kind

    def of(self, data: Json) -> int:
        """The place of the event's item among the parts, to which it is added if it is new."""
        item, event = object_of(data.get("item")), text_of(data.get("type"))
        index = index if isinstance(index := data.get("output_index"), int) else None
        names = [text_of(name) for name in (data.get("item_id"), item.get("id"), item.get("call_id")) if text_of(name)]
        place, owner = self._known(index, names, event), OWNERS.get(event)
        if place is None or (event == ITEM_ADDED and _is_another(self._parts[place], item)):
            place = self._add(owner, item, data.get("item_id"))
            self._by_name |= dict.fromkeys(names, place)
            self._by_index |= {} if index is None else {index: place}
        elif owner and self._parts[place].kind is not owner:
            if (place, owner) not in self._strays:
                self._strays[place, owner] = self._add(owner, {}, None)
            place = self._strays[place, owner]
        return place

    def _known(self, index: int | None, names: list[str], event: str) -> int | None:
        indexed = self._by_index.get(index)
        named = next((self._by_name[name] for name in names if name in self._by_name), None)
        if index is None:
            latest = len(self._parts) - 1 if self._parts and not names and event != ITEM_ADDED else None
            return latest if named is None else named
        if named is None or event == ITEM_ADDED or self._parts[named].done:
            # An item that comes only as `done` may reuse the index of the one before it.
            is_new = event == ITEM_DONE and named is None and indexed is not None and self._parts[indexed].done
            return None if is_new and names else indexed
        # Items may share an id or an index, so the id counts only where the index leads to an item without it.
        own = self._parts[indexed].value if indexed is not None else {}
        return indexed if own.get("id") in names or own.get("call_id") in names else named

    def _add(self, owner: PartKind | None, item: Json, item_id: object) -> int:
        if not item and owner is PartKind.TEXT:
            name = item_id or f"msg_tm1_{len(self._parts)}"
            item = {"type": "message", "id": name, "role": "assistant", "status": "in_progress", "content": []}
        self._parts.append(Part(owner or kind_of(item), item))
        return len(self._parts) - 1


def kind_of(item: Json) -> PartKind:
    other = PartKind.CLIENT_ACTION if is_client_run(item) else PartKind.PROVIDER_WORK
    return _KINDS.get(text_of(item.get("type")), other)


def paired(parts: list[Part], final: list[Json]) -> tuple[dict[Part, Json], list[Json]]:
    """Each streamed item's form in the final output, and the items that only the final output has.

    Some servers give an item new ids at the end, so those that no id matches are paired by type, in order.
    """
    found: dict[Part, Json] = {}
    for key in ("call_id", "id", "type"):
        waiting: dict[str, list[Part]] = {}
        for part in reversed(parts):
            if part not in found and (name := text_of(part.value.get(key))):
                waiting.setdefault(name, []).append(part)
        unpaired = []
        for item in final:
            if alike := waiting.get(text_of(item.get(key))):
                found[alike.pop()] = item
            else:
                unpaired.append(item)
        final = unpaired
    return found, final


def _is_another(known: Part, added: Json) -> bool:
    return known.done or any(known.value.get(key) != added.get(key) for key in ("type", "id", "call_id"))
