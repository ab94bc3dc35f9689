"""What happens when inspection fails: traffic is relayed, unless a write under `once` could then run twice."""

import re

from proxy.core import exact_json
from proxy.core.errors import ProxyError
from proxy.core.policy.settings import MAX_NAME
from proxy.dialects.dialect import WireRequest
from proxy.exchange.inbound import Inbound
from proxy.ops.request_trace import RequestTrace

_NAME = re.compile(rb'"name"\s{0,99}:\s{0,99}("(?:[^"\\]|\\.){1,%d}")' % MAX_NAME)


class FaultBoundary:
    """Logs and counts a fault, and lets the code after the `with` block relay instead.

    An error that the proxy means to give, and a client that has left, are no faults.
    """

    def __init__(self, trace: RequestTrace) -> None:
        self._trace = trace

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, fault: BaseException | None, _traceback: object) -> bool:
        if not isinstance(fault, Exception) or isinstance(fault, ProxyError | ConnectionError):
            return False
        self._trace.gave_up(fault)
        return True


def refuse_if_guarded(inbound: Inbound, wire: WireRequest | None) -> None:
    """In place of relaying a request or its reply unread. The body may not be JSON, so only its names are read."""
    policy, body = inbound.policy, inbound.body
    if policy.has_once and policy.mode == "enforce":
        names = (exact_json.as_object(f'{{"": {name.decode(errors="replace")}}}') for name in set(_NAME.findall(body)))
        hides_names = "Content-Encoding" in inbound.http.headers or (wire and wire.hides_tools)
        if hides_names or any(policy.rules(name[""]).once for name in names if name):
            why = "this request has a tool under `once`, and toolmend can't inspect it or its reply; the log says why"
            raise ProxyError(502, "not_inspected", why)
