"""What makes two gateway requests the same call: the key inside them, and their payload."""

import hashlib
import json
import re
from urllib.parse import parse_qs, quote_plus, unquote_plus

from proxy.core import exact_json
from proxy.core.calls.sameness import canonical
from proxy.core.frozen import Value
from proxy.core.policy.settings import Limits
from proxy.dialects.base import Json, object_of
from proxy.dialects.document import read_json
from proxy.http.bodies import inflated

MAX_PARSED = 100_000


class CallIdentity(Value, frozen=True):
    key: str | None
    payload: str


def identify_call(
    name: str | None, query: str, content_type: str, body: bytes, zipped: bool, limits: Limits
) -> CallIdentity:
    """`name` is the tool's `idempotency_arg`, which it may have forwarded as JSON, in a form or in the query."""
    body = (inflated(body, limits) if zipped else None) or body
    fields = object_of(read_json(body)) if len(body) <= MAX_PARSED else {}
    given = fields.get(name or "")
    key = (
        str(given)
        if given not in (None, "")
        else name and (_found(name, body) or _found(name, exact_json.encode(query)))
    )
    # A model that repeats a call may spell its JSON differently, and a client picks a new boundary each time.
    if boundary := re.search(r'boundary="?([^";\s]+)', content_type):
        body = body.replace(exact_json.encode(boundary[1]), b"")
    return CallIdentity(key, hashlib.sha256(canonical(fields).encode() if fields else body).hexdigest())


def arguments_in(query: str, content_type: str, body: bytes, zipped: bool, limits: Limits) -> tuple[Json, str]:
    """Those of the query, and of a body that is a form or a JSON object; and a digest of any other body."""
    body = (inflated(body, limits) if zipped else None) or body
    fields = object_of(read_json(body))
    is_form = not fields and "x-www-form-urlencoded" in content_type
    written = parse_qs(f"{query}&{body.decode(errors='replace') if is_form else ''}")
    arguments = {name: values[0] if len(values) == 1 else values for name, values in written.items()} | fields
    unread = "" if fields or is_form else identify_call(None, "", content_type, body, False, limits).payload
    return arguments, unread


def _found(name: str, body: bytes) -> str | None:
    """The argument's value at any depth and in any size of body, if it has just one."""
    quoted, in_form = (re.escape(form).encode() for form in (json.dumps(name), quote_plus(name)))
    values = set(
        re.findall(quoted + rb'(?:\s{0,99}:\s{0,99}"|\r\n(?:[^\r]{1,200}\r\n){0,4}\r\n)([^"\\\r]{1,255})["\r]', body)
    )
    values = values or set(re.findall(rb"&" + in_form + rb"=([^&\s]{1,255})", b"&" + body))
    return unquote_plus(values.pop().decode("latin-1")) if len(values) == 1 else None
