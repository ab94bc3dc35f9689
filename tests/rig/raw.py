"""A server that speaks raw bytes."""

import asyncio
import contextlib
import re
import socket
import struct
from types import SimpleNamespace

DROP, RESET = "drop", "reset"


@contextlib.asynccontextmanager
async def raw_server(*script):
    """Answers each request with the next step, and then keeps to the last."""
    seen = SimpleNamespace(connections=[], requests=[])

    async def serve(reader, writer):
        seen.connections.append(writer)
        with contextlib.closing(writer), contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            while head := await reader.readuntil(b"\r\n\r\n"):
                length = re.search(rb"Content-Length: (\d+)", head)
                seen.requests.append(head + await reader.readexactly(int(length[1]) if length else 0))
                step = script[min(len(seen.requests), len(script)) - 1]
                if step == RESET:
                    no_linger = struct.pack("ii", 1, 0)
                    writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, no_linger)
                if step in (DROP, RESET):
                    return
                writer.write(step)

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        seen.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        try:
            yield seen
        finally:
            for writer in seen.connections:
                writer.close()
            await asyncio.sleep(0.01)
