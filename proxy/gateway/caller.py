"""Who made a gateway call. Only the same caller is given the answer that its idempotency key stored."""

from collections.abc import Iterable

from proxy.core import ids
from proxy.core.policy import mcp_names


def caller_of(credential: str, cookie_headers: Iterable[str], tool: str) -> str:
    """A digest of the credential and the cookies that the client itself sent."""
    cookies = "; ".join(cookie_headers)
    if not cookies and mcp_names.split(tool):
        return credential  # as version 1 of the records names this caller
    return ids.digest(credential, cookies)
