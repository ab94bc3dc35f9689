"""Who made a gateway call. Only the same caller is given the answer that its idempotency key stored."""

from multidict import MultiMapping

from proxy.core import ids
from proxy.core.policy import mcp_names
from proxy.state.runtime import Runtime


def caller_of(runtime: Runtime, headers: MultiMapping[str], tool: str) -> str:
    """A digest of the credential and the cookies that the client itself sent."""
    credential, cookies = runtime.identify(headers).credential, "; ".join(headers.getall("Cookie", ()))
    if not cookies and mcp_names.split(tool):
        return credential  # as version 1 of the records names this caller
    return ids.digest(credential, cookies)
