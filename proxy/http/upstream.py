"""The connection to the provider. It adds nothing, follows nothing and remembers nothing."""

import asyncio
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

import aiohttp
from multidict import CIMultiDict, istr
from yarl import URL

from proxy.core.errors import ProxyError, is_server_trouble
from proxy.core.policy.settings import UpstreamSettings
from proxy.core.values import Outcome
from proxy.http.client import HttpClient, Incoming, NotConnected, StaleConnection

FAILURES = (aiohttp.ClientError, TimeoutError)
_PER_HOP_NAMES = (
    *("connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection", "te", "trailer"),
    *("transfer-encoding", "upgrade", "host", "content-length", "expect", "x-toolmend", "x-toolmend-token"),
)
_PER_HOP = tuple(map(istr, _PER_HOP_NAMES))  # which are looked up without folding their case each time
# Requests that only ask a model. Any other POST may create something, such as a file or a batch.
_ASKS_A_MODEL = re.compile(
    r"/(?:v1|openai)(?:/openai)?(?:/v1|/deployments/[^/?]+)?"
    r"/(?:(?:chat/)?completions|messages/count_tokens|embeddings|moderations|rerank)/?(?:\?|\Z)"
)
_WANTS_A_REPLY = re.compile(r"/(?:completions|responses|messages)/?\Z")
# aiohttp reads a byte that isn't UTF-8 as a surrogate, which its writer drops, and it can only write UTF-8.
# Such a byte is Latin-1 by HTTP's custom, so that character is sent in its place.
_AS_LATIN_1 = {0xDC00 + byte: byte for byte in range(0x80, 0x100)}


def passed_on(headers: Mapping[str, str]) -> CIMultiDict[str]:
    """The headers that belong to the message rather than to one connection."""
    copy = CIMultiDict(headers)
    named = copy["Connection"].replace(" ", "").split(",") if "Connection" in copy else ()
    for name in filter(copy.__contains__, (*_PER_HOP, *named)):
        del copy[name]
    if "".join(copy.values()).isascii():
        return copy
    return CIMultiDict((name, value.translate(_AS_LATIN_1)) for name, value in copy.items())


def joined(base_url: str, rest: str) -> URL:
    """`rest` is a raw path and query, to go after the base's own."""
    base, _, base_query = base_url.partition("?")
    path, _, query = rest.partition("?")
    query = "&".join(filter(None, (base_query, query)))
    return URL((base.rstrip("/") if path else base) + path + (f"?{query}" if query else ""), encoded=True)


@lru_cache(maxsize=64)
def target(base_url: str, raw_path: str) -> URL:
    if raw_path.startswith("/v1/"):
        return joined(base_url, raw_path.removeprefix("/v1"))
    # Azure's SDK puts /openai/ after its endpoint, which the upstream may be given with or without.
    return joined(base_url.rstrip("/").removesuffix("/v1").removesuffix("/openai"), raw_path)


@dataclass
class _Watched:
    timeout: float
    size: int = -1
    deadline: float = 0


class UpstreamClient:
    """A timer for each request and chunk is a large part of a relay's cost, so `sweep` watches for silence."""

    def __init__(self, on_outcome: Callable[[str, Outcome | None, str], None]) -> None:
        """`on_outcome` gets the base URL of each request, how the provider's answer began, and any fault."""
        self._on_outcome = on_outcome
        self.client = HttpClient()
        self._fresh = HttpClient(reuse_within=0)
        self._unanswered: dict[Any, float] = {}  # when each task that waits for headers has waited too long
        self._open: WeakKeyDictionary[Incoming, _Watched] = WeakKeyDictionary()

    async def send(
        self,
        settings: UpstreamSettings,
        method: str,
        path: str,
        headers: CIMultiDict[str],
        body: bytes,
        inflate: bool = False,
        acts: bool | None = None,
        counts_errors: bool = True,
    ) -> Incoming:
        """`acts`: whether the provider does more than answer. Of a request that was not read, its route says.

        A caller that may cure an error turns `counts_errors` off, and counts an error status itself.
        """
        url = target(settings.base_url, path)
        task: Any = asyncio.current_task()
        self._unanswered[task] = time.monotonic() + settings.timeout
        try:
            # A write is never sent twice, so it takes a new connection, which can't be stale.
            acts = not _may_resend(method, path) if acts is None else acts
            client = self._fresh if acts else self.client
            try:
                answer = await client.request(method, url, headers, body, inflate)
            except StaleConnection:  # the others in the pool may be as old
                answer = await self._fresh.request(method, url, headers, body, inflate)
        except FAILURES as failure:
            raise self._failed(settings, failure) from None
        except asyncio.CancelledError:
            if task in self._unanswered or task.uncancel():
                raise
            raise self._failed(settings, TimeoutError()) from None
        finally:
            self._unanswered.pop(task, None)
        if answer.status < 400:
            self._on_outcome(settings.base_url, Outcome.OK, "")
        elif counts_errors:
            self._on_outcome(
                settings.base_url, *outcome_of_status(answer.status, bool(_WANTS_A_REPLY.search(url.path)))
            )
        if not answer.content.is_eof():
            self._open[answer] = _Watched(settings.timeout)
        return answer

    def sweep(self, now: float) -> None:
        for task in [task for task, deadline in self._unanswered.items() if now >= deadline]:
            del self._unanswered[task]
            task.cancel()
        for answer, watched in list(self._open.items()):
            if answer.released:
                del self._open[answer]
            elif answer.content.total_bytes != watched.size:
                watched.size, watched.deadline = answer.content.total_bytes, now + watched.timeout
            elif now >= watched.deadline:
                answer.content.set_exception(TimeoutError())

    async def close(self) -> None:
        await self.client.close()
        await self._fresh.close()

    def _failed(self, settings: UpstreamSettings, failure: BaseException) -> ProxyError:
        error = error_for(failure, settings)
        self._on_outcome(settings.base_url, Outcome.TOOL_FAILURE, str(error))
        return error


def outcome_of_status(status: int, wants_a_reply: bool = True) -> tuple[Outcome | None, str]:
    """Of an error status. Agents try side routes that many servers lack, so a refusal there has no outcome."""
    fault = f"it answered {status}"
    if is_server_trouble(status):
        return Outcome.TOOL_FAILURE, fault
    return (Outcome.BAD_ARGUMENTS, fault) if wants_a_reply or status in (401, 403) else (None, "")


def _may_resend(method: str, path: str) -> bool:
    return bool(_ASKS_A_MODEL.match(path)) if method == "POST" else method in ("GET", "HEAD", "OPTIONS")


def error_for(failure: BaseException, settings: UpstreamSettings) -> ProxyError:
    host = URL(settings.base_url).host_port_subcomponent
    if not isinstance(failure, aiohttp.ClientError):
        return ProxyError(504, "upstream_timeout", f"{host} was silent for {settings.timeout:g}s (upstream.timeout)")
    if isinstance(failure, NotConnected):
        return ProxyError(502, "upstream_unreachable", f"cannot reach the upstream {host}: {failure}")
    return ProxyError(502, "upstream_failed", f"the connection to {host} failed: {type(failure).__name__}")
