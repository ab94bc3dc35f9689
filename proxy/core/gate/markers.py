"""The proxy's cut markers in what the model writes. Such a text would be an excerpt that passes for the whole."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from proxy.core.frozen import Value
from proxy.core.values import Entry, ToolResult, Turn

_WORDS = r"(?:\d{1,12} (?:of \d{1,12} )?(?:items|characters)|all rows) cut"
# Only the words are matched, since a model may escape or drop the brackets and ellipses around them.
_CUT = re.compile(rf"(?<!\d){_WORDS}")
_BRACKETED_CUT = re.compile(rf"(?:\[|…|\.\.\.) ?({_WORDS})")
_PAGE = re.compile(
    r"(?:Characters \d{1,12} to|Match at offset) \d{1,12} of \d{1,12}(?=\])|(?<=\[)The same as the later result"
)


class ShortText(Value, frozen=True):
    text: str
    whole: int  # the length of the result that it stands for, or 0 for arguments


def markers_in(text: str, shown: Iterable[str]) -> set[str]:
    """Those in the form of ours, whatever their numbers, and the bare words of any that the model was shown."""
    text = text.replace("\\u2026", "…")  # or its digits would join the count
    found = set(_PAGE.findall(text)) if " of " in text or "later result" in text else set()
    if " cut" in text and (words := set(_CUT.findall(text))):
        found.update(_BRACKETED_CUT.findall(text))
        found.update(*(words.intersection(_CUT.findall(one)) for one in shown))
    return found


def not_the_agents_own(markers: set[str], history: Sequence[Entry], trusts_results: bool) -> set[str]:
    """Without those that the agent's own history holds, as when it reads a file that quotes one."""
    for text in _texts_in(history, trusts_results) if markers else ():
        if " cut" in text or "]" in text:
            text = text.replace("\\u2026", "…")
            markers = markers.difference(_CUT.findall(text), _PAGE.findall(text))
    return markers


def sources_of(markers: set[str], shortened: Mapping[int, ShortText]) -> list[int]:
    """The places of the results that the markers were copied from, or of all of them if that can't be told."""
    lengths = {marker.rpartition(" ")[2] for marker in markers}
    own = [at for at, one in shortened.items() if str(one.whole) in lengths or markers & set(_CUT.findall(one.text))]
    return own or list(shortened)


def _texts_in(history: Sequence[Entry], with_results: bool) -> Iterator[str]:
    """The model's prose is left out, since it may have quoted a marker there."""
    for entry in history:
        if isinstance(entry, Turn):
            yield from (call.arguments for call in entry.calls)
        elif isinstance(entry, ToolResult):
            yield entry.text if with_results else ""
        else:
            yield entry.source if isinstance(entry.source, str) else entry.user_text
