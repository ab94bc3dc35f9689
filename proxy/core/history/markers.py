"""Calls that copy one of the proxy's cut markers. Such a call would overwrite data with an excerpt of it."""

import re
from collections.abc import Sequence

from proxy.core.results.pages import PAGER
from proxy.core.values import Entry, ModelRequest, Problem, ToolCall, ToolResult

CUT_MARKER = "cut_marker"
_WORDS = r"\d{1,12} (?:of \d{1,12} )?(?:items|characters) cut"
# Only the words are matched, since a model may escape or drop the brackets and ellipses around them.
_CUT = re.compile(rf"(?<!\d){_WORDS}")
_BRACKETED_CUT = re.compile(rf"(?:\[|…|\.\.\.|\\u2026) ?{_WORDS}")
_PAGE = re.compile(r"\[(?:Characters \d{1,12} to|Match at offset) \d{1,12} of (\d{1,12})\]")
_EXPLANATION = "the arguments hold a marker that stands for text which was cut from a result, so data would be lost"


def marker_problem(call: ToolCall, request: ModelRequest, shown: Sequence[Entry]) -> Problem | None:
    """`shown` is the history as the model saw it."""
    if call.name == PAGER or not _markers_in([call]):
        return None
    # The earlier turns of a stored conversation are out of sight, so there all that looks like a marker may be ours.
    may_be_earlier = request.stored and (_BRACKETED_CUT.search(call.arguments) or _PAGE.search(call.arguments))
    ours = may_be_earlier or cut_results(shown, request.history, [call])
    return Problem(CUT_MARKER, call.name, _EXPLANATION) if ours else None


def _markers_in(calls: Sequence[ToolCall]) -> set[str]:
    """The words of each cut marker, and the length that each page's heading gives for its result."""
    texts = [call.arguments.replace("\\u2026", "…") for call in calls]  # or its digits would join the count
    cuts = {found for text in texts if " cut" in text for found in _CUT.findall(text)}
    return cuts | {length for text in texts if " of " in text for length in _PAGE.findall(text)}


def cut_results(shown: Sequence[Entry], given: Sequence[Entry], calls: Sequence[ToolCall] = ()) -> dict[int, str]:
    """The whole text of each cut result, by its place in `shown`. With calls, only of those whose markers they hold."""
    markers = _markers_in(calls)
    originals = {id(entry.source): entry.text for entry in given if isinstance(entry, ToolResult)}
    found = {}
    for at, entry in enumerate(shown):
        if isinstance(entry, ToolResult) and entry.edited and (whole := originals.get(id(entry.source), "")):
            own = {marker for marker in _CUT.findall(entry.text) if marker not in whole}
            if own and not (calls and markers.isdisjoint((*own, str(len(whole))))):
                found[at] = whole
    return found
