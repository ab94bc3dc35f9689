"""A result that is JSON, as a list of entries from which any selection can be written as JSON.

An entry is the largest value that is small enough. A larger array or object is a branch of the tree, and a larger
string is a text document of its own. Each node covers a run of the entries, from `first` on. In a very long result
the tiny members of a collection are joined, and then share one place in their branch.
"""

from bisect import bisect_left, bisect_right
from typing import Any

from proxy.core import exact_json
from proxy.core.frozen import Value
from proxy.core.shortening.excerpts.notice import Notice, marker
from proxy.core.shortening.excerpts.text_document import TextDocument

MAX_DEPTH = 40  # a large value below this level is treated as a string, since each level measures it anew
MAX_FIELDS = 30  # an object with more members is a collection, and not a record
MAX_FIELD = 200  # characters of a record's member that is shown beside a match


class _Text(Value, frozen=True):
    label: str
    first: int
    document: TextDocument


class _Branch(Value, frozen=True):
    label: str
    first: int
    is_object: bool
    starts: list[int]  # the first entry of each place
    members_before: list[int]  # for each place, and for the end
    large: dict[int, "_Branch | _Text"]  # by place

    @property
    def is_record(self) -> bool:
        return self.is_object and self.members_before[-1] <= MAX_FIELDS


class JsonDocument:
    def __init__(self, value: Any, min_entry: int, max_entry: int) -> None:
        self.entries: list[str] = []
        self._min_entry, self._max_entry = min_entry, max_entry
        self._root = self._node("", value, 0)
        self.outline = self._outline(self._root)

    def _node(self, label: str, value: Any, depth: int) -> _Branch | _Text:
        first = len(self.entries)
        if not isinstance(value, dict | list) or depth == MAX_DEPTH:
            document = TextDocument(value if isinstance(value, str) else exact_json.dumps(value), self._max_entry)
            self.entries += document.entries
            return _Text(label, first, document)
        branch = _Branch(label, first, isinstance(value, dict), [], [], {})
        may_join = False
        for number, key in enumerate(value):
            name, inner = (exact_json.dumps(key) + ":", value[key]) if branch.is_object else ("", key)
            text = self._small(inner)
            if may_join and text is not None and len(self.entries[-1]) < self._min_entry:
                self.entries[-1] += f",{name}{text}"
                continue
            branch.members_before.append(number)
            branch.starts.append(len(self.entries))
            if text is None:
                branch.large[len(branch.starts) - 1] = self._node(name, inner, depth + 1)
            else:
                self.entries.append(name + text)
            may_join = text is not None and len(value) > MAX_FIELDS
        branch.members_before.append(len(value))
        return branch

    def _small(self, value: Any) -> str | None:
        text = exact_json.dumps(value)
        return text if len(text) <= self._max_entry or not isinstance(value, dict | list | str) else None

    def _outline(self, node: _Branch | _Text) -> list[int]:
        """The first entry of every member of the outer records."""
        if isinstance(node, _Text) or not node.is_record:
            return [node.first] if self.entries else []
        return [*node.starts, *(at for inner in node.large.values() for at in self._outline(inner))]

    def with_context(self, at: int) -> list[int]:
        """The entry, and the short members of each record around it, from the inside out."""
        context: list[int] = []
        node: _Branch | _Text | None = self._root
        while isinstance(node, _Branch):
            if node.is_record:
                small = (start for place, start in enumerate(node.starts) if place not in node.large)
                context[:0] = (start for start in small if len(self.entries[start]) <= MAX_FIELD)
            node = node.large.get(bisect_right(node.starts, at) - 1)
        inner = [node.first + one for one in node.document.with_context(at - node.first)] if node else [at]
        return inner + context

    def write(self, kept: list[int], notice: Notice) -> str:
        return self._write(self._root, kept, notice)

    def _write(self, node: _Branch | _Text, kept: list[int], notice: Notice) -> str:
        if isinstance(node, _Text):
            return node.label + exact_json.dumps(node.document.write([at - node.first for at in kept], notice))
        places = list(dict.fromkeys(bisect_right(node.starts, at) - 1 for at in kept))
        members = [self._member(node, place, kept, notice) for place in places]
        if len(places) < len(node.starts):
            members = _with_markers(node, places, members, notice)
        return node.label + ("{%s}" if node.is_object else "[%s]") % ",".join(members)

    def _member(self, node: _Branch, place: int, kept: list[int], notice: Notice) -> str:
        if place not in node.large:
            return self.entries[node.starts[place]]
        end = bisect_left(kept, node.starts[place + 1]) if place + 1 < len(node.starts) else len(kept)
        return self._write(node.large[place], kept[bisect_left(kept, node.starts[place]) : end], notice)


def _with_markers(node: _Branch, places: list[int], members: list[str], notice: Notice) -> list[str]:
    before, total = node.members_before, node.members_before[-1]
    shown = sum(before[place + 1] - before[place] for place in places)
    summary = exact_json.dumps(notice.summary(f"{total - shown} of {total} items cut"))
    if node.is_object:
        return [*members, '"…":' + summary]
    if not notice.filled:
        return [*members, summary]
    parts, following = [], 0
    for number, place in enumerate((*places, len(node.starts))):
        if place > following:
            parts.append(summary or exact_json.dumps(marker(f"{before[place] - before[following]} items cut here")))
            summary = ""
        parts += members[number : number + 1]
        following = place + 1
    return parts
