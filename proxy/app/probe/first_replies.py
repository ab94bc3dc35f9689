"""A relay between the proxy and the server, which gives the proxy the very reply that the direct side got.

Both sides then start from one sample, so a difference between them is the proxy's work and not chance.
"""

import contextlib
import json
from collections.abc import AsyncIterator

from aiohttp import web
from yarl import URL

from proxy.app.probe.model_server import Answer, ModelServer
from proxy.core.errors import CommandError
from proxy.dialects.base import Json


class FirstReplies:
    def __init__(self, server: ModelServer) -> None:
        self._server, self._upstream = server, URL(server.base_url, encoded=True)
        self._first: tuple[Json, Answer] | None = None
        self.relayed = 0

    def expect(self, request: Json, answer: Answer) -> None:
        self._first = request, answer

    @contextlib.asynccontextmanager
    async def listening(self) -> AsyncIterator[str]:
        """Gives the base URL to use in place of the server's."""
        runner = web.ServerRunner(web.Server(self._handle, access_log=None), shutdown_timeout=0.1)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            yield f"http://127.0.0.1:{runner.addresses[0][1]}{self._upstream.raw_path}"
        finally:
            await runner.cleanup()

    async def _handle(self, request: web.BaseRequest) -> web.Response:
        # The relay adds the credentials, so it serves only a caller that already has the key.
        if request.headers.get("Authorization") != self._server.headers.get("Authorization"):
            return web.Response(status=401)
        body = await request.read()
        if self._first and body and json.loads(body) == self._first[0]:
            answer, self._first = self._first[1], None
        else:
            self.relayed += request.method == "POST"
            url = self._upstream.with_path(request.rel_url.raw_path, encoded=True, keep_query=True)
            try:
                answer = await self._server.send(request.method, url, body)
            except CommandError:
                return web.Response(status=502)
        return web.Response(status=answer.status, body=answer.body, content_type="application/json")
