"""The schema that a request wants its answer to fit."""

from functools import lru_cache
from typing import Any

from proxy.core import exact_json
from proxy.core.calls.schema import Schema
from proxy.dialects.base import object_of

_MAX_KEPT = 50_000  # characters of a schema that stays compiled for later requests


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
