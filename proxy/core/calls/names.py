"""Which declared tool a name means. Spelling may differ; similarity never counts."""

import re
from collections.abc import Collection
from functools import lru_cache

from proxy.core.calls.prefixes import prefixed
from proxy.core.policy.settings import MAX_NAME

MAX_SPELLINGS = 16
_NAMESPACE = re.compile(r"(?:to=)?(?:functions?|default_api|tools?)[.:/]", re.IGNORECASE)
_CHANNEL = re.compile(r"<\|(?:channel|constrain)\|> ?(?:commentary|analysis|final|json|code)?(?: ?json)?")
_TOKEN = re.compile(r"<[/|｜]?[\w:|｜▁]+>|\[[A-Z_]+\]")
_SUFFIX = re.compile(r"(?::\d+|\(\)|\.call)$")
_SEPARATORS = re.compile(r"[\s._-]+")


def resolve(name: str, declared: Collection[str], partial: bool = False) -> str | None:
    """If `declared` is only `partial`, a name with no prefix may be that of a tool which we can't see."""
    if name in declared:
        return name
    if len(name) > MAX_NAME:
        return None
    bare = _SUFFIX.sub("", _TOKEN.sub("", _CHANNEL.sub("", name)).strip(" \t\r\n\"'`"))
    spellings = [bare]
    for spelling in spellings:
        if namespace := _NAMESPACE.match(spelling):
            spellings.append(spelling[namespace.end() :])
        if (unit := spelling[: (spelling + spelling).find(spelling, 1)]) != spelling:
            spellings.append(unit)
        if len(spellings) > MAX_SPELLINGS:
            return None
    for spelling in spellings:
        if spelling in declared:
            return spelling
    wanted = set(map(plain, spellings)) - {""}
    matches = [tool for tool in declared if len(tool) <= MAX_NAME and plain(tool) in wanted]
    if not matches and not partial:
        return prefixed(spellings[-1], [tool for tool in declared if len(tool) <= MAX_NAME])
    return matches[0] if len(matches) == 1 else None


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    return _SEPARATORS.sub("", name).lower()
