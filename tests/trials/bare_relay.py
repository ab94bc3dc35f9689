"""What the benchmark compares with: an aiohttp application that looks at nothing. Arguments: PORT UPSTREAM."""

import sys

import aiohttp
import uvloop
from aiohttp import web


async def make(upstream):
    client = aiohttp.ClientSession(upstream)

    async def forward(request):
        async with client.post(request.path, data=await request.read()) as answer:
            kind = {"Content-Type": answer.content_type}
            if answer.content_length is not None:
                return web.Response(body=await answer.read(), headers=kind)
            out = web.StreamResponse(headers=kind)
            await out.prepare(request)
            while piece := await answer.content.readany():
                await out.write(piece)
            return out

    application = web.Application(client_max_size=10**8)
    application.router.add_post("/v1/chat/completions", forward)
    return application


if __name__ == "__main__":
    port, loop = int(sys.argv[1]), uvloop.new_event_loop()
    web.run_app(make(sys.argv[2]), host="127.0.0.1", port=port, loop=loop, print=None, access_log=None)
