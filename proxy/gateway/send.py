"""One attempt, within the tool's timeout."""

import asyncio

from proxy.core.errors import ProxyError
from proxy.gateway.call import Answer, Call, Ending, NeverSent, Unknown
from proxy.http import upstream
from proxy.http.client import Incoming, Pool


class Sender:
    def __init__(self) -> None:
        self._kept_alive = Pool()
        # A kept-alive connection that the service has just closed would leave a write's outcome unknown.
        self._fresh = Pool(reuse=False)

    async def send(self, call: Call) -> Ending:
        pool, connection = self._fresh if call.writes else self._kept_alive, None
        try:
            async with asyncio.timeout(call.rules.timeout):
                connection = await pool.connect(call.url)
                call.sent.set()
                with await pool.request(connection, call.method, call.url, call.headers.copy(), call.body) as answer:
                    return await _read(call, answer)
        except upstream.FAILURES as failure:
            status = 504 if isinstance(failure, TimeoutError) else 502
            if connection is None:
                return NeverSent(
                    ProxyError(status, "tool_unreachable", f"cannot connect to {call.tool}; nothing was sent")
                )
            if status == 504:
                return _unknown(call, status, "tool_timeout", f"did not answer within {call.rules.timeout:g}s")
            return _unknown(call, status, "tool_connection_lost", "dropped the connection")

    async def close(self) -> None:
        await self._kept_alive.close()
        await self._fresh.close()


async def _read(call: Call, answer: Incoming) -> Ending:
    body = bytearray()
    while chunk := await answer.content.readany():
        body += chunk
        if len(body) > call.policy.limits.max_body:
            return _unknown(call, 502, "tool_response_too_large", "answered with more than limits.max_body")
    return Answer(answer.status, upstream.passed_on(answer.headers), bytes(body))


def _unknown(call: Call, status: int, code: str, what: str) -> Unknown:
    return Unknown(
        ProxyError(status, code, f"{call.tool} {what}{'; the write may have happened' if call.writes else ''}")
    )
