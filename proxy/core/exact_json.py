"""JSON that is written back as it was read: no number is rounded, and NaN is not a number."""

import json
import re
from decimal import Decimal
from typing import Any, NoReturn

import msgspec
import orjson


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


DECODER = json.JSONDecoder(parse_float=Decimal, parse_constant=_refuse)
UNREADABLE = (ValueError, ArithmeticError, RecursionError)
_quick = msgspec.json.Decoder(float_hook=Decimal).decode
_SURROGATES = re.compile(
    r"\\\\|\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|(?P<half>\\u[dD][89a-fA-F][0-9a-fA-F]{2}|[\ud800-\udfff])"
)
_scalar = json.JSONEncoder(ensure_ascii=False).encode


class Verbatim(str):
    """JSON text that `dumps` writes as it is."""

    __slots__ = ()


def loads(text: str | bytes) -> Any:
    try:
        return _quick(str(text) if isinstance(text, Verbatim) else text)
    except ValueError:  # it may only be a lone surrogate, which a model may write
        return DECODER.decode(text if isinstance(text, str) else text.decode())


def dumps(value: Any) -> str:
    try:
        return orjson.dumps(value, _as_written, orjson.OPT_PASSTHROUGH_SUBCLASS).decode()
    except orjson.JSONEncodeError:  # an integer past 64 bits or a lone surrogate, which a model may write
        return _spelled(value)


def _as_written(value: Decimal | Verbatim) -> orjson.Fragment:
    return orjson.Fragment(str(value))


def _spelled(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join([f"{_scalar(key)}:{_spelled(inner)}" for key, inner in value.items()]) + "}"
    if isinstance(value, list):
        return "[" + ",".join([_spelled(inner) for inner in value]) + "]"
    return str(value) if isinstance(value, Decimal | Verbatim) else _scalar(value)


def encode(text: str) -> bytes:
    """UTF-8, with a lone surrogate as the escape that JSON has for it."""
    return text.encode("utf-8", "backslashreplace")


def as_bytes(value: Any) -> bytes:
    return encode(dumps(value))


def as_object(text: str) -> dict[str, Any] | None:
    try:
        value = loads(text)
    except UNREADABLE:
        return None
    return value if isinstance(value, dict) else None


def has_half_surrogate(text: str) -> bool:
    """Whether JSON text holds half a surrogate pair, bare or as an escape. It stands for no character."""
    return any(found.lastgroup for found in _SURROGATES.finditer(text))


def without_half_surrogates(text: str) -> str:
    """JSON text with the replacement character for each."""
    return _SURROGATES.sub(lambda found: "\ufffd" if found.lastgroup else found[0], text)
