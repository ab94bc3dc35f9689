"""What an HTTP status means to the layers, and which status the gateway's own errors get."""

import math
from dataclasses import dataclass
from typing import cast

from multidict import CIMultiDict

from proxy.core.errors import ProxyError, is_server_trouble
from proxy.core.results.outcomes import EDGE
from proxy.core.writes.idempotency import StoredAnswer
from proxy.gateway.call import CallResult, Declined, KeyConflict, NoAnswer, ToolAnswer
from proxy.http.retry_after import retry_after

_STATUS_OF_CODE = {"no_once_key": 400, "other_payload": 422, "rate_limited": 429}
_STATUS_OF_KIND = ((KeyConflict, 409), (Declined, 503), (NoAnswer, 502))


@dataclass(frozen=True)
class HttpAnswer(ToolAnswer):
    status: int
    headers: CIMultiDict[str]
    body: bytes
    is_fallback: bool = False

    @property
    def failed(self) -> bool:
        return is_server_trouble(self.status)

    @property
    def succeeded(self) -> bool:
        return self.status < 400

    @property
    def may_have_run(self) -> bool:
        return self.status not in (401, 403, 429)

    @property
    def retry_after(self) -> float:
        return retry_after(self.headers)

    @property
    def opening(self) -> str:
        return self.body[:EDGE].decode(errors="replace")

    def stored(self) -> StoredAnswer:
        headers = tuple((name, value) for name, value in self.headers.items() if name.lower() != "set-cookie")
        return StoredAnswer(self.status, headers, self.body)


def status_of(result: CallResult) -> int:
    return http_error(result).status if isinstance(result, NoAnswer) else cast(HttpAnswer, result).status


def http_error(why: NoAnswer) -> ProxyError:
    usual = next(status for kind, status in _STATUS_OF_KIND if isinstance(why, kind))
    status = 504 if why.timed_out else _STATUS_OF_CODE.get(why.code, usual)
    headers = {"Retry-After": str(math.ceil(why.retry_after))} if why.retry_after else None
    return ProxyError(status, why.code, why.message, headers)
