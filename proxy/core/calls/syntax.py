"""A reader for JSON as models write it. One pass, and it never guesses.

It takes other quotes, Python's literals, bare keys, comments, stray commas and raw newlines, since each
has one reading. It never completes a value, and never decides that a quote is part of a string. A comment in a
list or with an ellipsis may stand for values that were left out, so it is not skipped.
"""

import json
import re
from decimal import Decimal
from typing import Any

MAX_DEPTH = 100
MAX_TOKENS = 200_000
MAX_DIGITS = 400

_LAYOUT = re.compile(r"(?:[\s\ufeff]+|\\[nrt]|(?://|#)[^\n]*|/\*.*?(?:\*/|\Z))*", re.DOTALL)
_COMMENT, _ELLIPSIS = re.compile("[/#]"), re.compile(r"\.\.\.|…")
_SCALAR = re.compile(r"[\w.+-]+")
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]{1,3})?")
_BARE_KEY = re.compile(r"[^\W\d][\w$-]*|\$[\w$-]*")
_WORDS = {"true": True, "false": False, "null": None, "True": True, "False": False, "None": None}
_PLAIN_STRING = re.compile(r""" ?("[^"\\]++"|'[^'\\]++')""")
_PLAIN_KEY = re.compile(rf"{_PLAIN_STRING.pattern} ?:")
_PLAIN_MEMBER = re.compile(rf"{_PLAIN_KEY.pattern}{_PLAIN_STRING.pattern},")
_RAW_QUOTES = ('<|"|>', "<escape>")  # Gemma's, which know no escapes
_OPENER = re.compile("|".join(map(re.escape, ('"""', "'''", '"', "'", "“", *_RAW_QUOTES))))
_ESCAPE = re.compile(r"\\(?:u[0-9a-fA-F]{4}|.)", re.DOTALL)
_PYTHON_ONLY = re.compile(r"\\(?:x[0-9a-fA-F]{2}|[0-7]|U[0-9a-fA-F]{8}|N\{)")
_decode = json.JSONDecoder(strict=False).decode


class Unreadable(Exception):
    """The text has no reading, or more than one."""

    def __init__(self, why: str, at: int = 0) -> None:
        super().__init__(why)
        self.at = at


class CutOff(Unreadable):
    """The text ends inside a value."""

    def __init__(self, at: int = 0) -> None:
        super().__init__("the text stops before the call is complete", at)


def number(word: str) -> int | Decimal | None:
    found = len(word) <= MAX_DIGITS and _NUMBER.fullmatch(word)
    if not found:
        return None
    return Decimal(word) if found[1] or found[2] else int(word)


class JsonReader:
    def __init__(self, text: str, at: int = 0, python: bool = False) -> None:
        self.text, self.at, self._python = text, at, python
        self._tokens = 0
        self._doubtful: re.Pattern[str] | None = None  # what a comment at this place may not hold

    def peek(self) -> str:
        """The next character after any layout, or nothing at the end."""
        char = self.text[self.at : self.at + 1]
        if char == " ":
            self.at += 1
            char = self.text[self.at : self.at + 1]
        if char not in "{}[]:,\"'":
            skipped = _LAYOUT.match(self.text, self.at)[0]  # type: ignore[index]
            self.at += len(skipped)
            if self._doubtful and self.at < len(self.text) and self._doubtful.search(skipped):
                raise Unreadable("a comment may stand for values that were left out; write them all", self.at)
            char = self.text[self.at : self.at + 1]
        return char

    def value(self, depth: int = 0) -> Any:
        self._count(depth)
        if plain := _PLAIN_STRING.match(self.text, self.at):
            self.at = plain.end()
            return plain[1][1:-1]
        char = self.peek()
        if char == "{":
            return self.members("}", ":", depth)
        if char == "[":
            return self._items("]", depth)
        if char == "(":
            return self._tuple(depth)
        if opener := _OPENER.match(self.text, self.at):
            return self._string(opener[0])
        return self._scalar()

    def members(self, closer: str, separator: str, depth: int = 0) -> dict[str, Any]:
        """An object, or Python's keyword arguments, from its opening bracket on."""
        self.at += 1
        outer, self._doubtful = self._doubtful, self._doubtful or _ELLIPSIS
        found: dict[str, Any] = {}
        while separator == ":" and (plain := _PLAIN_MEMBER.match(self.text, self.at)) and plain[1][1:-1] not in found:
            found[plain[1][1:-1]], self.at = plain[2][1:-1], plain.end()
        if found:
            self._tokens += len(found) - 1
            self._count(depth + 1)
        while self.peek() != closer:
            key = self._key(separator)
            value = self.value(depth + 1)
            if key in found and repr(found[key]) != repr(value):
                raise Unreadable(f"the key {key[:40]!r} has two values", self.at)
            found[key], end = value, self.at
            if (following := self.peek()) == ",":
                self.at += 1
            elif following != closer and (isinstance(value, str) or self.at == end):
                # After a string, a missing comma can't be told from an unescaped quote.
                raise self._expected(f"',' or '{closer}'")
        self.at, self._doubtful = self.at + 1, outer
        return found

    def _count(self, depth: int) -> None:
        self._tokens += 1
        if depth > MAX_DEPTH or self._tokens > MAX_TOKENS:
            raise Unreadable("it is nested too deeply or has too many values", self.at)

    def _items(self, closer: str, depth: int) -> list[Any]:
        self.at += 1
        outer, self._doubtful = self._doubtful, _COMMENT
        found = []
        while self.peek() != closer:
            found.append(self.value(depth + 1))
            if self.peek() == ",":
                self.at += 1
            elif self.peek() != closer:
                raise self._expected(f"',' or '{closer}'")
        self.at, self._doubtful = self.at + 1, outer
        return found

    def _tuple(self, depth: int) -> list[Any]:
        start = self.at
        found = self._items(")", depth)
        if len(found) == 1 and not self.text[start : self.at - 1].rstrip().endswith(","):
            raise Unreadable("one value in parentheses may or may not be a list", self.at)
        return found

    def _key(self, separator: str) -> str:
        """Reads past the separator too."""
        if separator == ":" and (plain := _PLAIN_KEY.match(self.text, self.at)):
            self.at = plain.end()
            return plain[1][1:-1]
        if opener := _OPENER.match(self.text, self.at):
            key = self._string(opener[0])
        elif bare := _BARE_KEY.match(self.text, self.at):
            key, self.at = bare[0], bare.end()
        else:
            raise self._expected("a key")
        if self.peek() != separator:
            raise self._expected(f"'{separator}'")
        self.at += 1
        return key

    def _scalar(self) -> Any:
        word = _SCALAR.match(self.text, self.at)
        if word and word.end() == len(self.text):
            raise CutOff(word.end())
        value = _WORDS.get(word[0], number(word[0])) if word else None
        if not word or (value is None and word[0] not in _WORDS):
            raise self._expected("a JSON value")
        self.at = word.end()
        return value

    def _string(self, opener: str) -> str:
        start = self.at + len(opener)
        end = self.text.find(opener, start) if opener in _RAW_QUOTES else self._closing(opener.replace("“", "”"), start)
        if end < 0:
            raise CutOff(len(self.text))
        self.at, body = end + len(opener), self.text[start:end]
        return (
            body
            if opener in _RAW_QUOTES or "\\" not in body
            else self._unescaped(body, self._python or opener[0] == "'")
        )

    def _closing(self, quote: str, at: int) -> int:
        """Where the quote next stands after an even number of backslashes, or -1."""
        while (end := self.text.find(quote, at)) >= 0:
            before = self.text[at:end]
            if (len(before) - len(before.rstrip("\\"))) % 2 == 0:
                break
            at = end + 1
        return end

    def _unescaped(self, body: str, pythonic: bool) -> str:
        escapes = set(_ESCAPE.findall(body))
        valid = {one for one in escapes if len(one) == 6 or one[1] in '"\\/bfnrt' or (pythonic and one[1] == "'")}
        if valid == escapes:
            # With escaped backslashes out of the way, each one that is left starts an escape.
            as_json = body.replace("\\\\", "\\u005c").replace("\\'", "'").replace('\\"', '"').replace('"', '\\"')
            return str(_decode(f'"{as_json}"'))
        if valid or "\\'" in escapes or (pythonic and _PYTHON_ONLY.search(body)):
            raise Unreadable("a string has an invalid escape; write each literal backslash as \\\\", self.at)
        return body

    def _expected(self, what: str) -> Unreadable:
        if self.at >= len(self.text):
            return CutOff(self.at)
        return Unreadable(f"expected {what} at {self.text[self.at : self.at + 20]!r}", self.at)
