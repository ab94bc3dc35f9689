"""From the text of a call's arguments to the one object that it can mean."""

import re
from collections.abc import Collection
from typing import Any

from proxy.core import exact_json
from proxy.core.calls.sameness import equal
from proxy.core.calls.syntax import JsonReader, Unreadable

WRAPPERS = ("arguments", "parameters", "args", "params", "input", "kwargs", "properties")
MAX_LAYERS = 4
MAX_LENIENT_CHARS = 8_000

_TOKEN = r"<[/|｜][\w:|｜▁]{1,40}>|</?\w{0,12}(?:call|calls)\|?>|\[/?[A-Z_]{3,20}\]"
_BEFORE = re.compile(rf"(?:\s|`{{1,4}}[a-zA-Z]{{0,12}}|{_TOKEN}){{0,200}}")
_TOKENS = re.compile(_TOKEN)
# Only stray closers may follow the value. Words may take it back, or be more of it after a brace that came early.
_AFTER = re.compile(r"(?:[\s\ufeff}\]),;`]|\\[nrt]|\.(?!\.))*+")


def read_arguments(text: str, layers: int = MAX_LAYERS) -> dict[str, Any]:
    """Raises Unreadable unless the text has exactly one reading."""
    if text.strip() in ("", "null", "None"):
        return {}
    reader = JsonReader(text, 0 if text[0] == "{" else _BEFORE.match(text).end())  # type: ignore[union-attr]
    if reader.peek() not in ("{", "[", '"', "'"):
        raise Unreadable("the arguments are not a JSON object")
    value, end = reader.value(), reader.at
    while isinstance(value, dict) and reader.peek() == "{" and _AFTER.fullmatch(text, end, reader.at):
        again, end = reader.value(), reader.at
        if value and again and not equal(again, value):
            raise Unreadable("the arguments are several objects; make one call for each")
        value = value or again
    if text[end:] and not _AFTER.fullmatch(_TOKENS.sub("", text[end:])):
        raise Unreadable("other text follows the arguments")
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if isinstance(value, str) and value and layers:
        return read_arguments(value, layers - 1)
    if not isinstance(value, dict):
        raise Unreadable("the arguments are not a JSON object")
    return value


def unwrapped(value: dict[str, Any], tool: str, declared: Collection[str]) -> dict[str, Any] | None:
    """The arguments inside a wrapper that the tool doesn't declare, if that is all there is."""
    if len(value) > 2 or (len(value) == 2 and "name" not in value):
        return None
    keys = [key for key in value if not (key == "name" and value[key] == tool)]
    if len(keys) != 1 or keys[0] not in (*WRAPPERS, tool) or keys[0] in declared:
        return None
    inner = value[keys[0]]
    if isinstance(inner, str) and inner.lstrip().startswith("{"):
        return read_arguments(inner)
    return inner if isinstance(inner, dict) else None


def guessed(text: str) -> dict[str, Any] | None:
    """json-repair's guess, for read tools that ask for it."""
    if len(text) > MAX_LENIENT_CHARS:
        return None
    import json_repair

    try:
        return exact_json.as_object(json_repair.repair_json(text)) or None
    except exact_json.UNREADABLE:
        return None
