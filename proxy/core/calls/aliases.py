"""Other names for the tools whose own names a provider would refuse."""

import hashlib
import itertools
import re
import unicodedata
from collections.abc import Iterable

ALIAS = "alias"  # the rule under which a call gets its own name back
_MAX_LENGTH = 64
# OpenAI sets the length and the characters. Gemini wants a letter or an underscore first, and Moonshot a letter.
_PORTABLE = re.compile(rf"[A-Za-z][A-Za-z0-9_-]{{0,{_MAX_LENGTH - 1}}}")
_REFUSED_CHARACTERS = re.compile(r"[^A-Za-z0-9_-]+")
_HEAD = 18


def aliases(names: Iterable[str]) -> dict[str, str]:
    """The alias of each name that needs one. It depends on the other names only if one of them clashes with it."""
    taken = set(names)
    found = {}
    for name in sorted(one for one in taken if not _PORTABLE.fullmatch(one)):
        candidates = (_alias(name, attempt) for attempt in itertools.count())
        found[name] = next(one for one in candidates if one not in taken)
        taken.add(found[name])
    return found


def _alias(name: str, attempt: int) -> str:
    """The digest keeps `a.b` apart from `a/b` and `a_b`, whichever of them a later request offers."""
    digest = hashlib.sha256(f"{attempt}:{name}".encode(errors="surrogatepass")).hexdigest()[:6]
    unaccented = "".join(one for one in unicodedata.normalize("NFKD", name) if not unicodedata.combining(one))
    stem = _REFUSED_CHARACTERS.sub("_", unaccented).strip("_-")
    if not stem[:1].isalpha():
        stem = f"tool_{stem}".rstrip("_")
    room = _MAX_LENGTH - len(digest) - 1
    if len(stem) > room:
        # The start names the server and the end names the action, so the middle goes.
        stem = f"{stem[:_HEAD]}_{stem[_HEAD + 1 - room :]}"
    return f"{stem}_{digest}"
