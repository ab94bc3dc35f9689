"""The fault boundary around inspection, which must never be the outage."""

from proxy.core.errors import ProxyError
from proxy.ops.request_trace import RequestTrace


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
