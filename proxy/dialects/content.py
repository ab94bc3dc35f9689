"""Content and arguments, which both APIs give as a string or as something richer."""

from functools import lru_cache
from typing import Any

from proxy.core import exact_json
from proxy.core.exact_json import Verbatim
from proxy.core.results.outcomes import read_result
from proxy.core.schemas.schema import Schema
from proxy.core.values import ToolResult
from proxy.dialects.base import object_of, text_of
from proxy.dialects.document import checksum

NO_OUTPUT = "(no output)"
_MAX_KEPT = 50_000  # characters of a schema that stays compiled for later requests


def result(call_id: Any, content: Any, raw: Verbatim) -> ToolResult:
    text = joined(content)
    return ToolResult(text_of(call_id), text, read_result(text), raw, checksum(raw))


def joined(content: Any) -> str:
    if isinstance(content, str):
        return content
    if isinstance(content, list):
        return "\n".join([part["text"] for part in content if _is_text(part)])
    return argument_text(content)


def is_empty(content: Any) -> bool:
    return not joined(content).strip() and (not isinstance(content, list) or all(map(_is_text, content)))


def with_text(content: Any, text: str, part_type: str) -> Any:
    """The content with its text replaced. Images and files stay."""
    if not isinstance(content, list):
        return text
    if joined(content) == text:
        return content
    texts = [part for part in content if _is_text(part)]
    first: dict[str, Any] = texts[0] if texts else {}
    if marked := [part for part in texts if "cache_control" in part]:
        first = first | {"cache_control": marked[-1]["cache_control"]}
    return [first | {"type": part_type, "text": text}, *(part for part in content if not _is_text(part))]


def argument_text(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else exact_json.dumps(value)


def _is_text(part: Any) -> bool:
    return isinstance(object_of(part).get("text"), str)


def output_schema(written: Any) -> Schema | None:
    """From a format in any API. None if it is not JSON, as with plain text or a grammar."""
    form = object_of(written)
    if form.get("type") not in ("json_schema", "json_object"):
        return None
    text = exact_json.dumps((object_of(form.get("json_schema")) or form).get("schema"))
    return (_schema if len(text) <= _MAX_KEPT else _schema.__wrapped__)(text)


@lru_cache(maxsize=32)
def _schema(text: str) -> Schema:
    return Schema(exact_json.loads(text))
