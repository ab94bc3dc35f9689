"""JSON that is written back as it was read: no number is rounded, and NaN is not a number."""

import json
from decimal import Decimal
from typing import Any, NoReturn


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


DECODER = json.JSONDecoder(parse_float=Decimal, parse_constant=_refuse)
UNREADABLE = (ValueError, ArithmeticError, RecursionError)
loads = DECODER.decode
_scalar = json.JSONEncoder(ensure_ascii=False).encode


class Verbatim(str):
    """JSON text that `dumps` writes as it is."""

    __slots__ = ()


def dumps(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join([f"{_scalar(key)}:{dumps(inner)}" for key, inner in value.items()]) + "}"
    if isinstance(value, list):
        return "[" + ",".join([dumps(inner) for inner in value]) + "]"
    return str(value) if isinstance(value, Decimal | Verbatim) else _scalar(value)


def encode(text: str) -> bytes:
    """UTF-8, with a lone surrogate as the escape that JSON has for it."""
    return text.encode(errors="backslashreplace")


def as_object(text: str) -> dict[str, Any] | None:
    try:
        value = loads(text)
    except UNREADABLE:
        return None
    return value if isinstance(value, dict) else None
