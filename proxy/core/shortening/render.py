"""One result in the form that the pass has chosen for it."""

import sys
from enum import IntEnum
from threading import Lock

from cachetools import LRUCache, cached

from proxy.core.frozen import Value
from proxy.core.policy.settings import Patterns
from proxy.core.results.frames import without_frames
from proxy.core.results.outcomes import certainly_failed
from proxy.core.shortening.excerpts import excerpt
from proxy.core.shortening.truncate import shorten_error, with_note
from proxy.core.values import Outcome, ResultReading

CACHE_CHARS = 16_000_000
_STUB_HEAD = 60  # characters


class ResultForm(Value, frozen=True):
    limit: int = sys.maxsize  # characters; 0 for a stub of one line
    error_limit: int = sys.maxsize  # for an error that is certain
    note: str = ""
    outcome: Outcome = Outcome.OK
    patterns: Patterns | None = None
    ending: str = ""  # a note that follows all the rest
    name: str = ""  # under which the pager can read it
    query: str = ""  # what an excerpt should answer
    with_ends: bool = True  # an excerpt fills its room with the head and the tail

    def uncut(self) -> "ResultForm":
        return ResultForm(note=self.note, ending=self.ending)


class Loss(IntEnum):
    NOTHING, FRAMES, CONTENT = range(3)


def render(text: str, reading: ResultReading, form: ResultForm, advice: str) -> tuple[str, Loss]:
    return _render(text, reading, form, advice)[:2]


@cached(LRUCache(CACHE_CHARS, getsizeof=lambda entry: entry[2]), lock=Lock())
def _render(text: str, reading: ResultReading, form: ResultForm, advice: str) -> tuple[str, Loss, int]:
    """Every later turn of the conversation asks for the same again. The last number is what remembering it costs."""
    note, limit = form.note, form.limit
    is_over = form.outcome is not Outcome.OK and len(text) + len(note) + bool(note) > form.error_limit
    is_certain = is_over and certainly_failed(text, reading, form.patterns)
    kept = without_frames(text) if is_certain else text
    if is_certain and form.outcome is Outcome.TOOL_FAILURE and limit:
        limit, short = min(form.error_limit, limit), with_note(kept, note)
        if is_cut := len(short) > limit:
            short = shorten_error(text, limit, note, advice)
    else:
        is_cut = len(kept) > limit
        short = with_note(
            excerpt(kept, form.query, limit, advice, form.with_ends) if limit else _stub(kept, advice), note
        )
    loss = Loss.CONTENT if is_cut else Loss.FRAMES if len(kept) < len(text) else Loss.NOTHING
    return short + form.ending, loss, len(text) + len(short) + len(form.query) + 200


def _stub(text: str, advice: str) -> str:
    return f"{text[:_STUB_HEAD]} […{len(text) - _STUB_HEAD} characters cut{'. ' * bool(advice)}{advice}…]"
