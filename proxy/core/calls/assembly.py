"""Calls from the fragments of a stream, whatever a server did to their indices, ids and names."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from proxy.core import exact_json
from proxy.core.calls.sameness import equal
from proxy.core.calls.syntax import JsonReader, Unreadable
from proxy.core.values import StopReason, ToolCall

_BLANK = re.compile(r"\s*")


@dataclass(slots=True)
class _Slot:
    id: str = ""
    name: str = ""
    fragments: list[str] = field(default_factory=list)
    extras: dict[str, Any] = field(default_factory=dict)
    opaque: bool = False
    twin: "_Slot | None" = None  # the call before it, if no id or name tells the two apart
    budget: int = 400_000  # characters that `is_whole` may still read, so that asking often stays cheap

    def is_whole(self) -> bool:
        if self.budget <= 0 or not self.fragments or not self.fragments[-1].rstrip().endswith("}"):
            return False
        joined = "".join(self.fragments)
        self.budget -= len(joined)
        try:
            JsonReader(joined).value()
        except Unreadable:
            return False
        return True


class Assembly:
    def __init__(self, declared: Collection[str]) -> None:
        self._declared = declared
        self._slots: list[_Slot] = []
        self._by_index: dict[int, _Slot] = {}
        self._by_id: dict[str, _Slot] = {}
        self.irregular = False  # joining by index, as clients do, would give other calls than ours

    def __len__(self) -> int:
        return len(self._slots)

    def add(self, index: int | None, id: str, name: str, text: str, extras: dict[str, Any], opaque: bool) -> None:
        slot = self._find(index, id)
        if slot is None or (name and self._starts_another(slot, id, name, text)):
            self.irregular |= index != len(self._slots)
            alike = slot and slot.id and id in ("", slot.id) and name == slot.name
            slot = _Slot(twin=slot if alike else None)
            self._slots.append(slot)
        else:
            misplaced = index is None or self._by_index.get(index) is not slot
            self.irregular |= misplaced or bool(id and slot.id) or bool(name and slot.name)
        if index is not None:
            self._by_index[index] = slot
        if id:
            self._by_id[id] = slot
        slot.id, slot.opaque = slot.id or id, slot.opaque or opaque
        if name and name != slot.name:
            slot.name = name if name.startswith(slot.name) else slot.name + name
        if text:
            slot.fragments.append(text)
        slot.extras |= extras

    def calls(self, stop: StopReason) -> tuple[ToolCall, ...]:
        """In the order of their indices where each has its own, and else in the order of arrival."""
        arguments = {id(slot): self._arguments(slot, stop) for slot in self._slots}
        first = self._first_statements(arguments)
        slots = [slot for slot in self._slots if first[id(slot)] is slot]
        by_index = [first[id(self._by_index[index])] for index in sorted(self._by_index)]
        if len(by_index) == len(set(map(id, by_index))) == len(slots):
            slots = by_index
        return tuple(ToolCall(one.id, one.name, arguments[id(one)], one.extras, one.opaque) for one in slots)

    def _first_statements(self, arguments: dict[int, str]) -> dict[int, _Slot]:
        """For each slot, the one that it only restates in another spelling, or else itself."""
        first: dict[int, _Slot] = {}
        for slot in self._slots:
            first[id(slot)] = slot
            if slot.twin and _said_once(arguments[id(slot.twin)] + arguments[id(slot)]):
                first[id(slot)] = first[id(slot.twin)]
                first[id(slot)].extras |= slot.extras
                self.irregular = True
        return first

    def _find(self, index: int | None, id: str) -> _Slot | None:
        known = self._by_id.get(id)
        if index is None:
            return known or (self._slots[-1] if self._slots else None)
        at_index = self._by_index.get(index)
        return known if known and at_index and at_index.id != id else at_index

    def _starts_another(self, slot: _Slot, id: str, name: str, text: str) -> bool:
        """Whether a fragment with a name opens a new call, rather than repeating this one's header."""
        if not slot.name:
            return False
        if name != slot.name:
            return bool(slot.fragments) or (slot.name in self._declared and name in self._declared)
        if id and id == slot.id:
            # The same id again: a repeat or a growing snapshot, unless other arguments follow whole ones.
            return text.startswith("{") and slot.is_whole() and "".join(slot.fragments) not in ("{}", text)
        if id and slot.id:
            return slot.is_whole() or (not slot.fragments and not text)
        return text.lstrip().startswith("{") and slot.is_whole() and slot.fragments != ["{}"]

    def _arguments(self, slot: _Slot, stop: StopReason) -> str:
        joined = "".join(slot.fragments)
        if len(slot.fragments) < 2 or slot.opaque or stop is StopReason.CUT or exact_json.as_object(joined) is not None:
            return joined
        pieces = slot.fragments[1:] if slot.fragments[0] == "{}" else slot.fragments
        last = pieces[-1]
        snapshots = all(later.startswith(earlier) for earlier, later in pairwise(pieces))
        if (snapshots or last.startswith("".join(pieces[:-1]))) and exact_json.as_object(last) is not None:
            self.irregular = True
            return last
        once = _said_once("".join(pieces))
        self.irregular |= bool(once)
        return once or joined


def _said_once(text: str) -> str | None:
    """The first of several objects in a row, if they all have the same value."""
    reader = JsonReader(text)
    try:
        first, end = reader.value(), reader.at
        while reader.peek() == "{" and equal(first, reader.value()):
            if _BLANK.fullmatch(text, reader.at):
                return text[:end] if isinstance(first, dict) else None
    except Unreadable:
        pass
    return None
