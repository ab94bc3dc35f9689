"""`toolmend suggest`: reading the draft policy from a running proxy."""

from contextlib import closing
from http.client import HTTPConnection, HTTPException

from proxy.core.errors import CommandError
from proxy.http.hosts import to_connect_to
from proxy.server.options import DRAFT_TYPE, TOKEN_HEADER

_TIMEOUT = 10


def fetch_draft(host: str, port: int, token: str) -> bytes:
    """It goes through no HTTP proxy and follows no redirect, so the token reaches only the address given."""
    host = to_connect_to(host)
    where = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    if not token.isprintable():
        raise CommandError("TOOLMEND_TOKEN must be one line of text")
    try:
        with closing(HTTPConnection(host, port, timeout=_TIMEOUT)) as connection:
            connection.request("GET", "/suggest", headers={TOKEN_HEADER: token.encode()} if token else {})
            response = connection.getresponse()
            body = response.read()
    except (OSError, HTTPException, UnicodeError) as error:
        why = error if isinstance(error, OSError) else type(error).__name__
        raise CommandError(
            f"can't reach the ops port at {where} ({why}); start `toolmend serve`, or set --ops-host and --ops-port"
        ) from None
    if response.status == 401:
        raise CommandError(f"{where} answered 401; set TOOLMEND_TOKEN to the proxy's token")
    if response.status != 200 or response.headers.get_content_type() != DRAFT_TYPE:
        raise CommandError(
            f"{where} answered {response.status} with no draft; is it the ops port of a toolmend of this version?"
        )
    return body
