"""A server on the official MCP SDK, which notes in a file what its tools do. Arguments: PORT|stdio LEDGER."""

import asyncio
import json
import os
import sys
from collections import Counter

from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import BaseModel

server, runs = MCPServer("shop", log_level="CRITICAL"), Counter()


class Stock(BaseModel):
    left: int


def note(tag, event, ctx):
    with open(sys.argv[2], "a") as ledger:
        print(json.dumps({"tag": tag, "event": event, "id": ctx.request_id}), file=ledger)


async def work(tag: str, ctx: Context, failures: int = 0, seconds: float = 0, steps: int = 0, key: str = "") -> str:
    note(tag, "began", ctx)
    runs[tag] += 1
    try:
        for step in range(steps):
            await ctx.report_progress(step + 1, steps)
            await asyncio.sleep(seconds / steps)
        await asyncio.sleep(0 if steps else seconds)
    except asyncio.CancelledError:
        note(tag, "cancelled", ctx)
        raise
    if runs[tag] <= failures:
        raise ToolError("503 Service Unavailable")
    return f"run {runs[tag]}"


for name in ("lookup", "charge", "hurried", "greeting"):
    server.add_tool(work, name)
server.add_tool(work, "browse", annotations=ToolAnnotations(read_only_hint=True))


def stock() -> Stock:
    raise ToolError("503 Service Unavailable")


for name in ("stock", "stock_in_words"):
    server.add_tool(stock, name)


@server.tool()
def crash(tag: str, ctx: Context) -> str:
    note(tag, "began", ctx)
    os._exit(1)


@server.tool()
async def confirm(ctx: Context, seconds: float = 0) -> str:
    answer = await ctx.elicit("How many?", Stock)
    await asyncio.sleep(seconds)
    return f"{answer.data.left} confirmed"


@server.tool()
def header(name: str, ctx: Context) -> str:
    return ctx.headers[name]


@server.tool()
async def restock(ctx: Context) -> str:
    await ctx.notify_tools_changed()
    return str(os.getpid())


if sys.argv[1] == "stdio":
    server.run()
else:
    server.run("streamable-http", port=int(sys.argv[1]))
