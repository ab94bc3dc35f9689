"""Durations, sizes, rates and patterns as people write them in a policy."""

import re
import string
from collections.abc import Iterable
from typing import Annotated
from urllib.parse import quote, urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, WithJsonSchema

from proxy.core.frozen import Value

_QUANTITY = re.compile(r"(\d{1,15}(?:\.\d{1,9})?)\s*([a-z]*)")
_SECONDS = {"": 1, "ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_BYTES = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 2**10, "mib": 2**20, "gib": 2**30}


class Rate(Value, frozen=True):
    calls: float
    seconds: float


def _seconds(written: object) -> float:
    found = _QUANTITY.fullmatch(str(written).strip().lower())
    if not found or found[2] not in _SECONDS:
        raise ValueError("expected a duration such as 500ms, 10s or 2m")
    return float(found[1]) * _SECONDS[found[2]]


def _bytes(written: object) -> int:
    found = _QUANTITY.fullmatch(str(written).strip().lower())
    if not found or found[2] not in _BYTES:
        raise ValueError("expected a size such as 512KB or 64MB")
    return int(float(found[1]) * _BYTES[found[2]])


def _rate(written: object) -> Rate:
    found = re.fullmatch(r"(\d{1,9})\s*(?:/\s*([a-z]+))?", str(written).strip().lower())
    if not found or (found[2] or "") not in _SECONDS or not int(found[1]):
        raise ValueError("expected a rate such as 100/s or 30/m")
    return Rate(int(found[1]), _SECONDS[found[2] or ""])


def _pattern(written: object) -> re.Pattern[str]:
    if not isinstance(written, str):
        raise ValueError("expected a regular expression in quotes")
    try:
        return re.compile(written)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"not a regular expression: {error}") from None


def _url(written: str) -> str:
    if not re.fullmatch(r"https?://(?:[^/?#@:\s]+|\[[0-9a-fA-F:]+\])(?::[1-9]\d{0,4})?(?:[/?][^#\s]*)?", written):
        raise ValueError("expected a URL that starts with http:// or https://, with no credentials, space or #")
    parts = urlsplit(written)
    parts.port  # noqa: B018 - it raises ValueError for a port that is out of range
    return quote(parts._replace(netloc=parts.netloc.encode("idna").decode()).geturl(), safe=string.punctuation)


def route_name(written: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", written):
        raise ValueError("a name that goes into a URL may hold only letters, digits, - and _")
    return written


def _header_value(written: object) -> str:
    if not isinstance(written, str) or not written.isprintable() or not string.Template(written).is_valid():
        raise ValueError("expected one line of text, with ${NAME} for a variable and $$ for a dollar sign")
    return written


def _no_flag(written: object) -> object:
    if isinstance(written, bool):
        raise ValueError("expected a number")
    return written


def _quantity_schema(units: Iterable[str], example: str, between: str = "") -> WithJsonSchema:
    """For `toolmend schema`. Its patterns have no flag to ignore case."""
    any_unit = "|".join("".join(f"[{letter}{letter.upper()}]" for letter in unit) for unit in units if unit)
    pattern = rf"^\s*\d+(\.\d+)?\s*({between}({any_unit}))?\s*$"
    return WithJsonSchema({"type": ["number", "string"], "minimum": 0, "pattern": pattern, "examples": [example]})


Delay = Annotated[float, BeforeValidator(_seconds), _quantity_schema(_SECONDS, "500ms")]
Duration = Annotated[float, Field(gt=0), BeforeValidator(_seconds), _quantity_schema(_SECONDS, "10s")]
Size = Annotated[int, Field(gt=0), BeforeValidator(_bytes), _quantity_schema(_BYTES, "64MB")]
WholeNumber = Annotated[int, BeforeValidator(_no_flag)]
Number = Annotated[float, BeforeValidator(_no_flag)]
PerTime = Annotated[Rate, PlainValidator(_rate), _quantity_schema(_SECONDS, "100/s", between=r"/\s*")]
Pattern = Annotated[re.Pattern[str], PlainValidator(_pattern, json_schema_input_type=str)]
Url = Annotated[str, AfterValidator(_url)]
RouteName = Annotated[str, AfterValidator(route_name)]
HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,128}$")]
HeaderValue = Annotated[str, PlainValidator(_header_value, json_schema_input_type=str)]
