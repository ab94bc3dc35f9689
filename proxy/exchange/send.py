"""Asking the model once."""

import zlib
from collections.abc import Sequence

from proxy.core.loop.steps import Attempt
from proxy.exchange.inbound import Inbound
from proxy.http import upstream
from proxy.http.client import Incoming


async def send(inbound: Inbound, earlier: Sequence[Attempt], body: bytes, acts: bool) -> Incoming:
    headers = upstream.passed_on(inbound.http.headers)
    headers.popall("Content-Encoding", None)
    headers["Accept-Encoding"] = "gzip"  # the client may take codings that we can't read
    if earlier and "Idempotency-Key" in headers:
        # A provider that honours it would answer with the reply that we have just rejected.
        headers["Idempotency-Key"] += f"-{len(earlier)}-{zlib.crc32(body):08x}"
    inbound.trace.propagate(headers)
    settings, path = inbound.policy.upstream, inbound.http.raw_path
    return await inbound.runtime.upstream.send(settings, "POST", path, headers, body, inflate=True, acts=acts)
