"""One attempt, within the tool's timeout."""

import asyncio

import aiohttp

from proxy import upstream
from proxy.errors import Refusal
from proxy.gateway.call import Answer, Call, Ending, NeverSent, Unknown

_CONNECTING = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)


class _Lost(Exception):
    pass


async def _no_silent_retry(
    request: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """aiohttp sends a PUT or DELETE again by itself when the connection drops, unless it sees another error."""
    try:
        return await handler(request)
    except _CONNECTING:
        raise
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError):
        raise _Lost from None


class Sender:
    def __init__(self) -> None:
        self._pooled = upstream.new_session(middlewares=(_no_silent_retry,))
        # A kept-alive connection that the service has just closed would leave a write's outcome unknown.
        self._fresh = upstream.new_session(reuse=False, middlewares=(_no_silent_retry,))

    async def send(self, call: Call) -> Ending:
        seconds = call.rules.timeout
        try:
            async with asyncio.timeout(seconds):
                return await self._exchange(call, aiohttp.ClientTimeout(connect=0.9 * seconds))
        except _CONNECTING as failure:
            status = 504 if isinstance(failure, TimeoutError) else 502
            return NeverSent(Refusal(status, "tool_unreachable", f"cannot connect to {call.tool}; nothing was sent"))
        except TimeoutError:
            return _unknown(call, 504, "tool_timeout", f"did not answer within {seconds:g}s")
        except (_Lost, aiohttp.ClientError):
            return _unknown(call, 502, "tool_connection_lost", "dropped the connection")

    async def close(self) -> None:
        await self._pooled.close()
        await self._fresh.close()

    async def _exchange(self, call: Call, timeout: aiohttp.ClientTimeout) -> Ending:
        session, body = self._fresh if call.writes else self._pooled, bytearray()
        async with session.request(
            call.method,
            call.url,
            headers=call.headers,
            data=call.body or None,
            allow_redirects=False,
            timeout=timeout,
            proxy=upstream.egress_proxy(call.rules.url or ""),
        ) as answer:
            while chunk := await answer.content.readany():
                body += chunk
                if len(body) > call.policy.limits.max_body:
                    return _unknown(call, 502, "tool_response_too_large", "answered with more than limits.max_body")
            return Answer(answer.status, upstream.passed_on(answer.headers), bytes(body))


def _unknown(call: Call, status: int, code: str, what: str) -> Unknown:
    return Unknown(Refusal(status, code, f"{call.tool} {what}{'; the write may have happened' if call.writes else ''}"))
