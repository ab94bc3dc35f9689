"""Readers for arguments that are written as tags. Each gives them with their end, or raises Unreadable."""

import re
from typing import Any

from proxy.core import exact_json
from proxy.core.calls.coerce import from_tag
from proxy.core.calls.syntax import MAX_DEPTH, CutOff, Unreadable
from proxy.core.schemas.shape import ANY, Shape
from proxy.core.text_calls.forms import MAX_HEAD, Tags

_TAG_WORD = r"<[^<>\s]{0,16} ?(?:param|arg_?(?:key|value)|\|>argument)"
_TAG_START = re.compile(_TAG_WORD)
_NEXT_TAG = re.compile(rf"\s*+(?!</){_TAG_WORD}")
_WORD = re.compile(r"[\w-]+")
_KEY_WITHIN = 64  # characters from the start of a damaged tag
_ITEM = "item"
_CDATA = re.compile(r"\s*+<!\[CDATA\[(.*)\]\]>\s*+", re.DOTALL)


def read_tags(text: str, at: int, tags: Tags, shape: Shape | None) -> tuple[dict[str, Any], int]:
    arguments: dict[str, Any] = {}
    written: dict[str, str] = {}
    while not (end := tags.end.match(text, at)):
        if not (opener := tags.opener.match(text, at)):
            raise stopped(text, at, "expected an argument or the end of the call")
        # A closing tag ends the value only where the call goes on after it; elsewhere it is data.
        closers = tags.closer.finditer(text, opener.end())
        closer = next((c for c in closers if tags.opener.match(text, c.end()) or tags.end.match(text, c.end())), None)
        if closer is None:
            raise CutOff(len(text))
        key, value, at = opener["key"].strip(), text[opener.end() : closer.start()], closer.end()
        if tags.escaped_keys:
            key = key.replace("&quot;", '"').replace("&amp;", "&")
        if tags.cdata and (section := _CDATA.fullmatch(value)):
            value = section[1].replace("]]]]><![CDATA[>", "]]>")
        if key in arguments or _holds_opener(value, tags):
            raise Unreadable(f"the argument {key[:40]!r} is repeated or not closed", at)
        written[key] = value = value.removeprefix("\n").removesuffix("\n") if tags.own_lines else value
        said = opener.groupdict()
        if said.get("json"):
            arguments[key] = _as_json(value)
        else:
            arguments[key] = value if said.get("text") else _text_or_null(value, shape and shape.member(key))
    absent = shape.declared.difference(arguments) if shape else frozenset()
    for key, value in written.items():
        if "<" in value and _holds_damaged_tag(value, key, tags, absent):
            raise Unreadable(f"the argument {key[:40]!r} runs into the next one, since a tag is damaged", at)
    return arguments, end.end()


def read_elements(text: str, at: int, tags: Tags, shape: Shape | None) -> tuple[dict[str, Any], int]:
    arguments, at = _children(text, at, tags, shape, 0)
    if not (end := tags.end.match(text, at)):
        raise stopped(text, at, "expected an argument or the end of the call")
    return _members(arguments, at), end.end()


def stopped(text: str, at: int, why: str) -> Unreadable:
    return CutOff(at) if len(text) - at < MAX_HEAD else Unreadable(why, at)


def _children(text: str, at: int, tags: Tags, shape: Shape | None, depth: int) -> tuple[list[tuple[str, Any]], int]:
    if depth > MAX_DEPTH:
        raise Unreadable("it is nested too deeply", at)
    children: list[tuple[str, Any]] = []
    while opener := tags.opener.match(text, at):
        key = opener["key"].strip()
        listed = depth > 0 and key == _ITEM and _takes_items(shape)
        inner = shape and (shape.item(len(children)) if listed else shape.member(key))
        nested, at = _children(text, opener.end(), tags, inner, depth + 1)
        if not (closer := tags.closer.search(text, at)):
            raise CutOff(len(text))
        rest, at = text[at : closer.start()], closer.end()
        if closer["key"].strip() != key or (nested and rest.strip()) or _holds_opener(rest, tags):
            raise Unreadable(f"the argument {key[:40]!r} is not closed", at)
        children.append((key, _container(nested, inner, at) if nested else _leaf(rest, inner)))
    return children, at


def _takes_items(shape: Shape | None) -> bool:
    return shape is None or ("array" in shape.types and _ITEM not in shape.declared)


def _container(children: list[tuple[str, Any]], shape: Shape | None, at: int) -> Any:
    if _takes_items(shape) and all(key == _ITEM for key, _ in children):
        return [value for _, value in children]
    return _members(children, at)


def _members(children: list[tuple[str, Any]], at: int) -> dict[str, Any]:
    members = dict(children)
    if len(members) < len(children):
        raise Unreadable("an argument is repeated", at)
    return members


def _leaf(value: str, shape: Shape | None) -> Any:
    """An empty list, an empty object and an empty string are all written as an empty element."""
    if shape and not value.strip() and "string" not in shape.types:
        return [] if "array" in shape.types else {} if "object" in shape.types else value
    return _text_or_null(value, shape)


def _holds_opener(value: str, tags: Tags) -> bool:
    """Whether the value holds another argument's opening tag, as it does when its own closing tag is missing."""
    return any(tags.opener.match(value, tag.start()) for tag in re.finditer(r"[<\]]", value))


def _holds_damaged_tag(value: str, key: str, tags: Tags, absent: frozenset[str]) -> bool:
    """Whether the value seems to end early, and to go on with an argument that the call then lacks."""
    if any(_NEXT_TAG.match(value, closer.end()) for closer in tags.closer.finditer(value)):
        return True
    starts = [tag.end() for tag in _TAG_START.finditer(value)]
    if f"<{key}" not in value and (misnamed := value.find(f"</{key}>")) >= 0:
        starts.append(misnamed)
    return any(not absent.isdisjoint(_WORD.findall(value, start, start + _KEY_WITHIN)) for start in starts)


def _as_json(value: str) -> Any:
    try:
        return exact_json.loads(value)
    except exact_json.UNREADABLE:
        return value


def _text_or_null(value: str, shape: Shape | None) -> Any:
    """Tags hold only text. It stays text here, for the schema to convert, unless that could never tell."""
    if value not in ("null", "None") or not shape:
        return from_tag(value, shape) if shape else value
    return None if "string" not in shape.types or ("null" in shape.types and shape.types is not ANY) else value
