"""A result rewritten without loss, as lines that take fewer tokens.

Envelopes are unwrapped, JSON inside strings is unescaped, an object's plain members share a line, and records become a
table. Each line is a list of parts, which are fields or sentences, so that a part of the result can be written too.
"""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from proxy.core import exact_json
from proxy.core.calls.syntax import JsonReader, Unreadable
from proxy.core.frozen import Value
from proxy.core.shortening.truncate import MAX_JSON_CHARS, is_bracketed

MAX_PART = 100  # characters, about
_MAX_DEPTH = 24
_MAX_PYTHON = 200_000  # characters of a value that is printed as Python, which is slow to read
_FEWEST_ROWS = 3
_LONGEST_CELL = 200
_NEEDS_QUOTES = re.compile(r"""\A(?:[\s"\[{]|\Z|(?:true|false|null|[-+.\d][\d.eE+-]*)\Z)|[,|\n\r]|\s\Z|: """)
_PRINTED_MCP = re.compile(r"meta=None content=\[TextContent\(type='text', text=")
_PRINTED_END = re.compile(r", annotations=None(?:, meta=None)?\)\](?: structuredContent=None)? isError=(True|False)\Z")
# A sentence ends at its stop, at an escaped line break or between two objects, and otherwise at a space or anywhere.
_SENTENCE = re.compile(
    rf".{{20,{MAX_PART}}}?(?:[.!?;] |[。！？]|\\n|\}},|\Z)|.{{1,{MAX_PART}}}(?:[ ,>]|\Z)|.{{1,{MAX_PART}}}"
)
_ESCAPE, _DEEP_INDENT, _MAX_INDENT = re.compile(r'(?<!\\)\\++([n"])'), re.compile(r"^ {2,}", re.MULTILINE), 6
_DRIVE = re.compile(r"\b[A-Za-z]:\\")  # after which a backslash may be a part of a path
TABLE_RULE = re.compile(r"\|? *+:?--[-:| ]*+\r?")


class Line(Value, frozen=True):
    indent: str
    parts: list[str]
    parent: int = -1  # the line that says what this one is about
    keys: list[str] | None = None  # of its parts, if they are fields
    is_row: bool = False  # of a table, whose header is its parent
    is_header: bool = False

    def written(self, parts: list[str]) -> str:
        """Tables are in Markdown, since small models misread CSV."""
        if not (self.is_row or self.is_header):
            return self.indent + ("" if self.keys is None else ", ").join(parts)
        return f"| {' | '.join(parts)} |" + f"\n|{'---|' * len(parts)}" * self.is_header


def lines_of(text: str, keeps_form: bool) -> list[Line]:
    """For a result that is to be cut. With `keeps_form` they are the tool's own lines, without the envelope of MCP."""
    value = _text_in(text) if keeps_form else _read(text, 0)
    if isinstance(value, str) and not keeps_form:
        # JSON that the agent has cut short can't be parsed, but its escapes and its indents can still go.
        if value.count("\\n") > 10 * value.count("\n") + 10 and not _DRIVE.search(value):
            value = _ESCAPE.sub(lambda found: "\n" if found[1] == "n" else '"', value)
        value = _DEEP_INDENT.sub(lambda found: " " * min(len(found[0]) // 2, _MAX_INDENT), value)
    lines: list[Line] = []
    _add(lines, value, "", -1, 0)
    return lines


def densely(text: str) -> str:
    if isinstance(value := _read(text, 0), str):
        return value
    lines: list[Line] = []
    _add(lines, value, "", -1, 0)
    return "\n".join([line.written(line.parts) for line in lines])


def value_in(text: str) -> Any:
    """What a result holds inside its envelopes, which may be only text."""
    return _read(text, 0)


def _text_in(envelope: str) -> str:
    parts = exact_json.as_object(f'{{"parts":{envelope}}}') if envelope.startswith(('{"type"', '[{"type"')) else None
    found = (parts or {}).get("parts")
    listed: list[Any] = found if isinstance(found, list) else [found]
    return "\n".join(one["text"] for one in listed) if all(map(_is_text_part, listed)) else envelope


def _read(text: str, depth: int) -> Any:
    if depth > _MAX_DEPTH or not 2 < len(text) <= MAX_JSON_CHARS:
        return text
    if opening := _PRINTED_MCP.match(text):
        ending = _PRINTED_END.search(text, max(len(text) - 100, 0))
        said = ending and _python(text[opening.end() : ending.start()])
        if ending and isinstance(said, str):
            return {"isError": True, "text": _read(said, depth + 1)} if ending[1] == "True" else _read(said, depth + 1)
    if text.lstrip()[:1] not in ("{", "[") or not is_bracketed(text):
        return text
    try:
        value = exact_json.loads(text)
    except exact_json.UNREADABLE:
        value = _json_lines(text) or (_python(text) if text.startswith(("{'", "[{'")) else None)
    return text if value is None else _unwrapped(value, depth + 1)


def _json_lines(text: str) -> list[Any] | None:
    records = []
    for line in text.split("\n"):
        if (record := exact_json.as_object(line)) is None and line.strip():
            return None
        records += [record] if line.strip() else []
    return records


def _python(text: str) -> Any:
    try:
        value = (reader := JsonReader(text)).value() if len(text) <= _MAX_PYTHON else None
    except Unreadable:
        return None
    return None if value is None or reader.peek() else value


def _unwrapped(value: Any, depth: int) -> Any:
    if isinstance(value, str):
        return _read(value, depth + 1) if value[:1] in ("{", "[") else value
    if not isinstance(value, dict | list):
        return value
    if depth > _MAX_DEPTH:
        return exact_json.dumps(value)
    if isinstance(value, list):
        is_one_part = len(value) == 1 and _is_text_part(value[0])
        return _unwrapped(value[0], depth + 1) if is_one_part else [_unwrapped(one, depth + 1) for one in value]
    if _is_text_part(value):
        return _read(value["text"], depth + 1)
    parts = value.get("content")
    if isinstance(parts, list) and parts and all(map(_is_text_part, parts)) and _says_only(value, "content"):
        return _unwrapped(parts, depth + 1)
    return {key: _unwrapped(inner, depth + 1) for key, inner in value.items()}


def _is_text_part(value: Any) -> bool:
    is_text = isinstance(value, dict) and value.get("type") == "text" and isinstance(value.get("text"), str)
    return is_text and _says_only(value, "type", "text")


def _says_only(envelope: dict[str, Any], *keys: str) -> bool:
    return all(key in keys or value is None or (key == "isError" and value is False) for key, value in envelope.items())


def _add(lines: list[Line], value: Any, indent: str, parent: int, depth: int) -> None:
    if isinstance(value, str):
        _add_text(lines, value, parent)
    elif isinstance(value, dict) and value:
        _add_object(lines, value, indent, "", parent, depth)
    elif not isinstance(value, list) or not value:
        lines.append(Line(indent, [_plain(value) or ""], parent))
    elif table := _table(value):
        lines.append(
            Line(
                indent,
                [_plain(key) or exact_json.dumps(key) for key in value[0]],
                parent,
                list(value[0]),
                is_header=True,
            )
        )
        header, keys = len(lines) - 1, list(value[0])
        lines += (Line(indent, row, header, keys, True) for row in table)
    elif None not in (items := list(map(_plain, value))):
        lines.append(Line(indent, [one or "" for one in items], parent, [""] * len(items)))
    else:
        for item in value:
            if isinstance(item, dict) and item:
                _add_object(lines, item, indent, "- ", parent, depth)
            else:
                lines.append(Line(indent, ["-"], parent))
                _add(lines, item, indent + " ", len(lines) - 1, depth + 1)


def _add_object(lines: list[Line], members: dict[str, Any], indent: str, bullet: str, parent: int, depth: int) -> None:
    plain = {key: said for key, inner in members.items() if (said := _plain(inner)) is not None}
    if plain or bullet:
        lines.append(Line(indent + bullet, [f"{key}: {said}" for key, said in plain.items()], parent, list(plain)))
        parent, indent = len(lines) - 1, indent + " " * len(bullet)
    for key, inner in members.items():
        if key not in plain:
            lines.append(Line(indent, [f"{key}:"], parent))
            _add(lines, inner, indent + " ", len(lines) - 1, depth + 1)


def _plain(value: Any) -> str | None:
    """A value that can stand in a line beside others. A text is in quotes only where it could be misread."""
    if isinstance(value, str):
        if len(value) > _LONGEST_CELL:
            return None
        return exact_json.dumps(value) if _NEEDS_QUOTES.search(value) else value
    if isinstance(value, bool) or value is None or isinstance(value, Decimal):
        return exact_json.dumps(value)
    if not isinstance(value, dict | list):
        return str(value)
    is_small = len(value) <= 4 and not any(
        isinstance(one, dict | list) for one in (value.values() if isinstance(value, dict) else value)
    )
    return said if is_small and len(said := exact_json.dumps(value)) <= 60 else None


def _table(records: list[Any]) -> list[list[str]] | None:
    if len(records) < _FEWEST_ROWS or not isinstance(first := records[0], dict) or not first:
        return None
    rows = []
    for record in records:
        if not isinstance(record, dict) or record.keys() != first.keys():
            return None
        if len(row := [cell for key in first if (cell := _plain(record[key])) is not None]) < len(first):
            return None
        rows.append(row)
    return rows


def _add_text(lines: list[Line], text: str, parent: int) -> None:
    """A line's parent is the last one that is indented less, or its table's header."""
    above, header, first = [(-1, parent)], -1, len(lines)
    own = text.split("\n")
    is_csv = len(own) > _FEWEST_ROWS and own[0].count(",") == own[1].count(",") == own[2].count(",") > 0
    for line in own:
        said = line.lstrip()
        depth = len(line) - len(said) if said else 1000
        while above[-1][0] >= depth:
            above.pop()
        header = header if "|" in said else -1
        parts = [said] if len(said) <= MAX_PART else list(_sentences(said))
        own_parent = header if header >= 0 else first if is_csv and len(lines) > first else above[-1][1]
        lines.append(Line(line[: len(line) - len(said)], parts, own_parent))
        above.append((depth, len(lines) - 1))
        if "--" in said and len(lines) - 1 > first and TABLE_RULE.fullmatch(said):
            header = len(lines) - 2


def _sentences(line: str) -> Iterator[str]:
    return (found[0] for found in _SENTENCE.finditer(line))
