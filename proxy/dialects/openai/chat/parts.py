"""A reply's content as a list of parts, which is how Mistral sends a thought beside the text."""

from typing import Any

from proxy.dialects.base import Json, object_of, objects_in, text_of
from proxy.dialects.content import joined


def said_in(content: Any) -> str:
    if not isinstance(content, list):
        return text_of(content)
    return "".join(part["text"] for part in content if _is_text(part))


def beside_text(content: Any) -> list[Any]:
    return [part for part in content if not _is_text(part)] if isinstance(content, list) else []


def thought_in(content: Any) -> str:
    return "".join(joined(part.get("thinking")) for part in objects_in(content) if _is_thought(part))


def holds_more(content: Any) -> bool:
    """Whether it has anything but text and thoughts, such as an image."""
    if not isinstance(content, list):
        return bool(content) and not isinstance(content, str)
    return not all(map(_is_thought, beside_text(content)))


def with_text(content: Any, text: str) -> str | list[Json] | None:
    """The content with this text in place of its own."""
    if rest := beside_text(content):
        return [*rest, {"type": "text", "text": text}] if text else rest
    return text or None


def _is_text(part: Any) -> bool:
    return object_of(part).get("type") == "text" and isinstance(part.get("text"), str)


def _is_thought(part: Any) -> bool:
    return object_of(part).get("type") == "thinking"
