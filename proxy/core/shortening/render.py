"""One result in the form that the pass has chosen for it."""

import sys
from enum import IntEnum

from proxy.core.frozen import Value
from proxy.core.memo import bytes_of, for_each_turn
from proxy.core.policy.settings import Patterns
from proxy.core.results.frames import without_frames
from proxy.core.results.outcomes import certainly_failed
from proxy.core.shortening.excerpts import excerpt
from proxy.core.shortening.totals import totals_of
from proxy.core.shortening.truncate import shorten_error, with_note, without_blobs
from proxy.core.values import Outcome, ResultReading


class ResultForm(Value, frozen=True):
    limit: int = sys.maxsize  # characters
    error_limit: int = sys.maxsize  # for an error that is certain
    note: str = ""
    outcome: Outcome = Outcome.OK
    patterns: Patterns | None = None
    ending: str = ""  # a note that follows all the rest
    name: str = ""  # under which the pager can read it
    query: str = ""  # what an excerpt should answer
    question: str = ""  # the user's own words in that

    def uncut(self) -> "ResultForm":
        return ResultForm(note=self.note, ending=self.ending)


class Loss(IntEnum):
    NOTHING, FRAMES, CONTENT = range(3)


@for_each_turn(lambda shown, text, _reading, form, _advice: bytes_of(shown[0], text, form.query, form.question))
def render(text: str, reading: ResultReading, form: ResultForm, advice: str) -> tuple[str, Loss]:
    note, limit = form.note, form.limit
    is_over = form.outcome is not Outcome.OK and len(text) + len(note) + bool(note) > form.error_limit
    is_certain = is_over and certainly_failed(text, reading, form.patterns)
    kept = without_frames(text) if is_certain else text
    if is_certain and form.outcome is Outcome.TOOL_FAILURE:
        limit, short = min(form.error_limit, limit), with_note(kept, note)
        if is_cut := len(short) > limit:
            short = shorten_error(text, limit, note, advice)
    else:
        is_cut = len(kept) > limit
        short = with_note(_within(kept, form, advice) if is_cut else kept, note)
    loss = Loss.CONTENT if is_cut else Loss.FRAMES if len(kept) < len(text) else Loss.NOTHING
    return short + form.ending, loss


def _within(text: str, form: ResultForm, advice: str) -> str:
    if len(text := without_blobs(text)) <= form.limit:
        return text
    totals = totals_of(text, form.question).figures
    exact = ", ".join(f"{name} = {figure}" for name, figure in totals.items())
    if totals and 4 * (len(exact) + len(advice) + 40) <= form.limit:
        advice = f"These are exact, over all rows: {exact}. {advice}".strip()
    return excerpt(text, form.query, form.limit, advice, with_ends=True)
