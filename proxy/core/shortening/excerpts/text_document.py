"""A result that is text, as a list of entries from which any selection can be written."""

from bisect import bisect_left
from itertools import pairwise

from proxy.core.shortening.excerpts.notice import HEADING, Notice, marker
from proxy.core.shortening.excerpts.splitting import split


class TextDocument:
    def __init__(self, text: str, max_entry: int) -> None:
        self._split = split(text, max_entry)
        self._offsets = [0, *self._split.ends]
        self._lines = text.count("\n", 0, -1) + 1
        self.entries = [text[start:end] for start, end in pairwise(self._offsets)]
        self.outline = [0]

    def with_context(self, at: int) -> list[int]:
        """The entry, its table's header, and its neighbours if it is a fragment."""
        headers = self._split.headers
        before = bisect_left(headers, at)
        nearest = headers[max(before - 2, 0) : before]
        header = [one for one in nearest if one >= nearest[-1] - 1]
        neighbours = (at + 1, at - 1) if at in self._split.fragments else ()
        return [at, *header, *(one for one in neighbours if 0 <= one < len(self.entries))]

    def write(self, kept: list[int], notice: Notice) -> str:
        if len(kept) == len(self.entries):
            return "".join(self.entries)
        summary = notice.summary(self._what_is_cut(kept))
        parts = [] if notice.filled else [HEADING]
        following = 0
        for at in (*kept, len(self.entries)):
            start, end = self._offsets[following], self._offsets[at]
            gap = ""
            if at > following and notice.filled:
                gap, summary = marker(f"{end - start} characters cut, from offset {start} to {end}") + summary, ""
            elif at == len(self.entries):
                gap = summary
            elif at > following > 0 and self._is_fragment_gap(following - 1, at):
                gap = marker(f"{end - start} characters cut")
            if gap:
                parts.append(gap + "\n" if not parts or parts[-1].endswith("\n") else f"\n{gap}\n")
            parts += self.entries[at : at + 1]
            following = at + 1
        written = "".join(parts)
        return written if notice.filled and kept[-1:] == [len(self.entries) - 1] else written.removesuffix("\n")

    def _is_fragment_gap(self, before: int, after: int) -> bool:
        """Rows can follow each other unmarked, but fragments would read as one passage."""
        return before in self._split.fragments or after in self._split.fragments

    def _what_is_cut(self, kept: list[int]) -> str:
        if self._split.countable:
            headers = set(self._split.headers)
            total = len(self.entries) - len(headers)
            return f"{total - len(set(kept) - headers)} of {total} items cut"
        cut = self._offsets[-1] - sum(len(self.entries[at]) for at in kept)
        lines = f" from {self._lines} lines" if self._lines > 1 else ""
        return f"{cut} characters cut{lines}"
