r"""A schema's pattern in the two ways that agents read it.

`\w`, `\d` and `\b` know only ASCII in JavaScript and Go, and every script in Python, Rust and .NET.
"""

import re

_MAX_REPEATS = 100  # the engine copies a class for each repeat, and that of all letters is large
_TOKEN = re.compile(r"\\.|\[\^?(?:\\.|[^\]\\])*\]?", re.DOTALL)
_ESCAPE = re.compile(r"\\.", re.DOTALL)
_ASCII_WORD = "[0-9A-Za-z_]"
_ASCII_EDGES = {
    r"\b": f"(?:(?<={_ASCII_WORD})(?!{_ASCII_WORD})|(?<!{_ASCII_WORD})(?={_ASCII_WORD}))",
    r"\B": f"(?:(?<={_ASCII_WORD})(?={_ASCII_WORD})|(?<!{_ASCII_WORD})(?!{_ASCII_WORD}))",
}
_ANY_SCRIPT = {r"\w": r"\p{Word}", r"\W": r"\P{Word}", r"\d": r"\p{Nd}", r"\D": r"\P{Nd}"}
_ROUGH_WORD = "\u00aa-\U0010ffff0-9A-Z_a-z"


def in_ascii(pattern: str) -> str:
    """The validator's own classes are ASCII, but its word boundaries are not."""
    return _TOKEN.sub(lambda token: _ASCII_EDGES.get(token[0], token[0]), pattern)


def in_any_script(pattern: str) -> str:
    repeats = sum(map(int, re.findall(r"(\d{1,6}),?\}", pattern)))
    inside = outside = _ANY_SCRIPT
    if repeats > _MAX_REPEATS:
        inside, outside = inside | {r"\w": _ROUGH_WORD}, outside | {r"\w": f"[{_ROUGH_WORD}]"}
    return _TOKEN.sub(lambda token: _replaced(token[0], inside if token[0][0] == "[" else outside), pattern)


def _replaced(text: str, classes: dict[str, str]) -> str:
    return _ESCAPE.sub(lambda escape: classes.get(escape[0], escape[0]), text)
