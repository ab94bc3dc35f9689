"""Scans a reply's text, whole or in pieces: prose passes, and a run of calls at its end is held back.

start    Nothing but white space so far, or what may be a call with no marker. It is held.
prose    Text passes at once, bar a tail that may grow into a marker. Code quotes are tracked, since a
         marker inside them is an example.
marked   A marker was seen. All from there on is held until it proves to be prose or the reply ends.

Held text is judged again only when it has grown by a quarter, which keeps the work linear.
"""

import copy
import re
import sys
from collections.abc import Sequence
from enum import Enum

from proxy.core.text_calls.endings import call_after_prose
from proxy.core.text_calls.families import FIRST_MARKERS, MARKERS
from proxy.core.text_calls.forms import MAX_HEAD
from proxy.core.text_calls.recognise import THINK_END, Prose, marked, unmarked
from proxy.core.values import StopReason, TextCalls, ToolSet

MAX_FALSE_STARTS = 1000  # markers that proved to be prose; after that many the whole reply is
MAX_REJUDGED = 32_000  # held text over this length waits for the end of the reply
_WORDS = (*MARKERS, THINK_END)
SIGN_STARTS = "<[]`~\n"
# A marker may also be a plain word before one of SIGN_STARTS. It counts where no letter or digit comes before it.
_PLAIN_WORDS = tuple(word[:-1] for word in _WORDS if word[0] not in SIGN_STARTS)
_WORD_BEGINNINGS = tuple(word[: length + 1] for word in _PLAIN_WORDS for length in range(len(word)))
NO_WORD_BEGUN = "".join(rf"(?<!\b{re.escape(begun)})" for begun in _WORD_BEGINNINGS)


def _pattern(word: str) -> str:
    """The look back comes after the first letter, so that a search can skip to where a sign may start."""
    return re.escape(word) if word[0] in SIGN_STARTS else rf"{word[0]}(?<!\w.){re.escape(word[1:])}"


_SIGN = re.compile("|".join(("``*", "~~~+", "\n", *map(_pattern, sorted(_WORDS, key=len, reverse=True)))), re.ASCII)
_SPECIAL = re.compile(f"[{re.escape(SIGN_STARTS)}]")
# A whole word waits too if its last character could start another, which would otherwise be held without it.
_BEGINNINGS = frozenset(word[:length] for word in _WORDS for length in range(1, len(word) + (word[-1] in SIGN_STARTS)))
_TAIL_START = re.compile("|".join(sorted({_pattern(word[0]) for word in _WORDS})), re.ASCII)
_LONGEST = max(map(len, _WORDS))
_SPACE = re.compile(r"\s*")
_LINE_KEPT = 12
_QUOTED_LINE = re.compile(r"\s*>| {4}|\t")
_ITEM = re.compile(r"\s*(?:[-*]|\d+\.)?\s*")


class Phase(Enum):
    START = "start"
    PROSE = "prose"
    MARKED = "marked"
    OFF = "off"


class TextCallScanner:
    def __init__(self, toolset: ToolSet, lift: bool = True, needs_marker: bool = False) -> None:
        self._toolset = toolset
        self._opening = Phase.PROSE if needs_marker or toolset.wants_format else Phase.START
        self._phase = self._opening if lift and toolset.tools and toolset.allowed != frozenset() else Phase.OFF
        self._held: list[str] = []
        self._length = self._due = self._false_starts = 0
        self._line = self._fence = self._quote = ""  # how this line starts, and the open code quotes
        self._had_call = False

    @property
    def holding(self) -> bool:
        return bool(self._held)

    @property
    def idle(self) -> bool:
        """Whether text would pass and change nothing, if it has none of SIGN_STARTS and ends with NO_WORD_BEGUN."""
        return self._phase is Phase.OFF or (
            self._phase is Phase.PROSE and not self._held and len(self._line) >= _LINE_KEPT
        )

    def feed(self, text: str) -> str:
        """The text that may go out now."""
        if self._phase is Phase.OFF:
            return text
        if self._phase is Phase.PROSE and not (self._held or _SPECIAL.search(text) or text.endswith(_WORD_BEGINNINGS)):
            self._note_line(text)
            return text
        self._held.append(text)
        self._length += len(text)
        return self._advance(None)[0] if self._length >= self._due else ""

    def may_hold_calls(self) -> bool:
        """Whether the text would end in calls if it ended here, whichever way the reply does."""
        return self.holding and any(copy.copy(self).finish(stop)[1] for stop in (StopReason.COMPLETE, StopReason.CUT))

    def finish(self, stop: StopReason) -> tuple[str, TextCalls | None]:
        """The last of the prose, and the calls that follow it, if any."""
        if stop is StopReason.REFUSED:
            self._phase = Phase.OFF
        prose, text_calls = self._advance(stop)
        if text_calls and self._had_call and not text_calls.fault:
            text_calls = text_calls.replace(calls=(), fault="there is text between the calls")
        return prose, text_calls

    def calls_at_end(self, pieces: Sequence[str], stop: StopReason) -> TextCalls | None:
        """Finish, given all the text. Bare calls after prose are found only now, so they have passed as text."""
        found = self.finish(stop)[1]
        if found or self._phase is Phase.OFF or self._had_call:
            return found
        return call_after_prose("".join(pieces), stop, self._toolset)

    def _advance(self, stop: StopReason | None) -> tuple[str, TextCalls | None]:
        text, at, text_calls = "".join(self._held), 0, None
        while at < len(text):
            if self._phase is Phase.OFF:
                at = len(text)
            elif self._phase is Phase.PROSE:
                at = self._scan(text, at, stop is not None)
                if self._phase is Phase.PROSE:
                    break
            else:
                found = self._judge(text, at, stop)
                if not isinstance(found, Prose):
                    text_calls = found
                    break
                at = self._resume(text, at, found)
        kept = text[at:] if stop is None else ""
        self._held, self._length = [kept] if kept else [], len(kept)
        self._due = 0 if len(kept) <= MAX_HEAD else len(kept) * 5 // 4 if len(kept) < MAX_REJUDGED else sys.maxsize
        return text[:at], text_calls.replace(text=text[at:]) if text_calls else None

    def _judge(self, text: str, at: int, stop: StopReason | None) -> TextCalls | Prose | None:
        if self._phase is Phase.MARKED:
            return marked(text, at, self._toolset, stop, alone=not self._line.strip())
        start = _SPACE.match(text, at).end()  # type: ignore[union-attr]
        if start == len(text):
            return None if stop is None else Prose(at)
        if text.startswith(tuple(FIRST_MARKERS), start):
            found = marked(text, start, self._toolset, stop, alone=True)
        elif stop is None and any(marker.startswith(text[start : start + len(marker)]) for marker in FIRST_MARKERS):
            return None
        else:
            found = unmarked(text, start, self._toolset, stop)
        return Prose(at) if isinstance(found, Prose) else found

    def _resume(self, text: str, at: int, prose: Prose) -> int:
        self._note_line(text[at : prose.until])
        self._had_call |= prose.had_call and self._opening is Phase.START
        self._false_starts += 1
        self._phase = Phase.PROSE if self._false_starts < MAX_FALSE_STARTS else Phase.OFF
        return prose.until

    def _scan(self, text: str, at: int, final: bool) -> int:
        """Pass prose, and stop where the phase changes or where the text may yet grow into a sign."""
        end = len(text)
        if not final and text[-1] in "`~":
            end = max(len(text.rstrip(text[-1])), at)
        elif not final:
            tails = (tail.start() for tail in _TAIL_START.finditer(text, max(at, end - _LONGEST)))
            end = next((start for start in tails if text[start:] in _BEGINNINGS), end)
        for sign in _SIGN.finditer(text, at, end):
            word = sign[0]
            self._note_line(text[at : sign.start()])
            at = sign.end()
            if word == "\n":
                self._line = self._quote = ""
            elif word[0] in "`~":
                self._note_quote(word)
            elif self._fence or self._quote or _QUOTED_LINE.match(self._line):
                self._note_line(word)
            elif word == THINK_END:
                self._line = ""
                self._phase, self._had_call = self._opening, False
                if self._phase is Phase.START:
                    return at
            else:
                self._phase = Phase.MARKED
                return sign.start()
        self._note_line(text[at:end])
        return end

    def _note_line(self, text: str) -> None:
        if len(self._line) < _LINE_KEPT:
            self._line += text[: _LINE_KEPT - len(self._line)]

    def _note_quote(self, run: str) -> None:
        starts_line = len(self._line) < _LINE_KEPT and _ITEM.fullmatch(self._line)
        if self._fence:
            if run.startswith(self._fence) and (starts_line or self._quote):
                self._fence = self._quote = ""
        elif len(run) >= 3 and not self._quote:
            self._fence = self._quote = run
        elif run[0] == "`":
            self._quote = "" if run == self._quote else self._quote or run
        self._note_line(run)


def read_text(text: str, stop: StopReason, toolset: ToolSet, lift: bool) -> TextCalls | None:
    scanner = TextCallScanner(toolset, lift)
    scanner.feed(text)
    return scanner.calls_at_end((text,), stop)


def read_reasoning(text: str, stop: StopReason, toolset: ToolSet, lift: bool) -> TextCalls | None:
    """The call that reasoning ends in. The reasoning itself is left as it is, so the result has no text."""
    scanner = TextCallScanner(toolset, lift, needs_marker=True)
    scanner.feed(text)
    text_calls = scanner.finish(stop)[1]
    if text_calls and stop is StopReason.CUT:
        text_calls = text_calls.replace(calls=(), fault="the reasoning stops before the call is made")
    return text_calls and text_calls.replace(text="")


def without_text_calls(text: str, text_calls: TextCalls) -> str:
    return text.removesuffix(text_calls.text).rstrip() + closing(text_calls)


def closing(text_calls: TextCalls) -> str:
    """What must still be said when the calls are dropped: the end of the thought that they stood in."""
    return THINK_END if text_calls.text.rstrip().endswith(THINK_END) else ""


def starts_as_json(text: str) -> bool:
    return text.lstrip().startswith(("{", "["))


class OutputScanner(TextCallScanner):
    """For a reply that must be JSON. Unless it starts as JSON, all of it is held to be mended."""

    def __init__(self, toolset: ToolSet, lift: bool) -> None:
        super().__init__(toolset, lift)
        # Otherwise this is not known until the first character that isn't white space.
        self._passes: bool | None = False if toolset.holds_output else None

    @property
    def holding(self) -> bool:
        return self._passes is False or super().holding

    @property
    def idle(self) -> bool:
        return bool(self._passes) and super().idle

    def feed(self, text: str) -> str:
        if self._passes is None and text.strip():
            self._passes = starts_as_json(text)
        free = super().feed(text)
        return "" if self._passes is False else free

    def may_hold_calls(self) -> bool:
        return self._passes is False or super().may_hold_calls()
