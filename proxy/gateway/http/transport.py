"""A call's way to an HTTP service."""

from dataclasses import dataclass

from multidict import CIMultiDict
from yarl import URL

from proxy.core import exact_json
from proxy.core.policy.settings import Fallback
from proxy.core.writes.idempotency import StoredAnswer
from proxy.gateway.call import AttemptWatch, CallResult, GatewayCall
from proxy.gateway.http.answer import HttpAnswer
from proxy.http import upstream
from proxy.http.bodies import read_answer
from proxy.http.client import HttpClient, Incoming


@dataclass(frozen=True)
class HttpTransport:
    client: HttpClient
    method: str
    url: URL
    headers: CIMultiDict[str]
    body: bytes
    may_retry = True

    async def send(self, call: GatewayCall, watch: AttemptWatch) -> CallResult:
        try:
            incoming = await self.client.request(
                self.method, self.url, self.headers, self.body, on_sending=watch.sending
            )
            with incoming:
                return await _read(call, incoming)
        except upstream.FAILURES as failure:
            raise ConnectionError from failure

    def repeated(self, stored: StoredAnswer) -> HttpAnswer:
        headers = CIMultiDict((*stored.metadata, ("x-toolmend-repeat", "true")))
        return HttpAnswer(stored.code, headers, stored.body or b"")

    def fallback(self, fallback: Fallback) -> HttpAnswer:
        headers = CIMultiDict({"Content-Type": fallback.content_type, "x-toolmend-fallback": "true"})
        return HttpAnswer(fallback.status, headers, exact_json.encode(fallback.body), is_fallback=True)


async def _read(call: GatewayCall, incoming: Incoming) -> CallResult:
    body = await read_answer(incoming.content, call.policy.limits.max_body, call.make_room)
    if body is None:
        return call.answer_too_large()
    return HttpAnswer(incoming.status, upstream.passed_on(incoming.headers), body)
