"""The pool against a server that speaks raw bytes."""

import asyncio
import contextlib

import pytest
from multidict import CIMultiDict
from yarl import URL

from proxy.http.client import NotHttp, Pool

WHOLE = b"HTTP/1.1 200 OK\r\nContent-Type: Text/Plain; charset=utf-8\r\nContent-Length: 2\r\n\r\nhi"


@contextlib.asynccontextmanager
async def serving(answer):
    """Yields a way to ask, and the connections so far."""
    connections = []

    async def serve(reader, writer):
        connections.append(writer)
        with contextlib.closing(writer), contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            while await reader.readuntil(b"\r\n\r\n"):
                writer.write(answer)

    async def ask():
        return await pool.request(await pool.connect(url), "GET", url, CIMultiDict(), b"")

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        pool, url = Pool(), URL(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/")
        try:
            yield ask, connections
        finally:
            await pool.close()


@pytest.mark.parametrize("interim", [b"", b"HTTP/1.1 100 Continue\r\n\r\n", b"HTTP/1.1 103 Early Hints\r\n\r\n" * 2])
async def test_the_final_answer_is_read_and_its_connection_used_again(interim):
    async with serving(interim + WHOLE) as (ask, connections):
        for _ in range(3):
            with await ask() as answer:
                assert (answer.status, answer.content_type, await answer.content.read()) == (200, "text/plain", b"hi")
        assert len(connections) == 1


@pytest.mark.parametrize("answer", [WHOLE[:-1], WHOLE.replace(b"OK", b"OK\r\nConnection: close")])
async def test_a_connection_that_is_unfinished_or_closing_is_not_used_again(answer):
    async with serving(answer) as (ask, connections):
        for _ in range(2):
            with await ask() as incoming:
                assert await incoming.content.read(1) == b"h"
        assert len(connections) == 2


async def test_an_answer_that_is_not_http_is_a_client_error():
    async with serving(b"-ERR unknown command\r\n\r\n") as (ask, _):
        with pytest.raises(NotHttp):
            await ask()
