"""An ordinary tool-calling agent. It knows nothing of the proxy."""

import json
from collections.abc import Callable
from typing import Any, Literal

import aiohttp

from proxy.app.demo.long_result import FOUND, NOT_FOUND
from proxy.app.demo.world import BYTES_PER_TOKEN, IN_STOCK, SORRY

MAX_TURNS = 10
LONG_TRACE, MODEST_TRACE = 15_000, 3_000  # tokens
End = Literal["solved", "declined", "no_call", "crashed"]

_ENDS: dict[str, End] = {IN_STOCK: "solved", SORRY: "declined", FOUND: "solved", NOT_FOUND: "declined"}
_SKU = {"type": "object", "properties": {"sku": {"type": "string"}}, "required": ["sku"]}
_TOOLS = ("check_stock", "shipping_eta", "reserve_item")
_SYSTEM = "You answer the questions of a shop's staff about stock and deliveries. " * 60
_FRAME = '  File "/app/vendor/client/layer_{0:03}.py", line {0:3}, in call\n    return next(call)\n'


def _stack_trace(tokens: int) -> str:
    frames = "".join(map(_FRAME.format, range(tokens * BYTES_PER_TOKEN // len(_FRAME.format(0)))))
    return f"Traceback (most recent call last):\n{frames}ConnectionError: the service answered 503 Service Unavailable"


class SimulatedAgent:
    def __init__(
        self,
        http: aiohttp.ClientSession,
        base_url: str,
        tools_url: str,
        api_key: str = "demo",
        tools: tuple[str, ...] = _TOOLS,
        trace_tokens: int = LONG_TRACE,
    ) -> None:
        self._http, self._base_url, self._tools_url, self._api_key = http, base_url, tools_url, api_key
        self._tools = [{"type": "function", "function": {"name": name, "parameters": _SKU}} for name in tools]
        self._trace = _stack_trace(trace_tokens)

    async def run(self, task: str, watch: Callable[[str, dict[str, Any], str | None], None] | None = None) -> End:
        """`watch` sees each turn: what the proxy says it did, the message, and the tool's result."""
        history: list[Any] = [{"role": "system", "content": _SYSTEM}, {"role": "user", "content": task}]
        for _ in range(MAX_TURNS):
            request = {"model": "simulated", "messages": history, "tools": self._tools}
            headers = {"Authorization": f"Bearer {self._api_key}"}
            async with self._http.post(f"{self._base_url}/chat/completions", json=request, headers=headers) as reply:
                if reply.status != 200:
                    return "crashed"
                message = (await reply.json())["choices"][0]["message"]
            call = (message.get("tool_calls") or [None])[0]
            try:
                result = call and await self._use(call["function"])
            except json.JSONDecodeError:
                return "crashed"
            if watch:
                watch(reply.headers.get("x-toolmend-actions", ""), message, result)
            if not call:
                return _ENDS.get(message["content"], "no_call")
            history += [message, {"role": "tool", "tool_call_id": call["id"], "content": result}]
        return "crashed"

    async def _use(self, function: dict[str, str]) -> str:
        arguments = json.loads(function["arguments"])
        async with self._http.get(f"{self._tools_url}/{function['name']}", params=arguments) as answer:
            return await answer.text() if answer.ok else self._trace
