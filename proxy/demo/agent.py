"""An ordinary tool-calling agent. It knows nothing of the proxy."""

import json
from collections.abc import Callable
from typing import Any, Literal

import aiohttp

from proxy.demo.world import IN_STOCK, SORRY

MAX_TURNS = 10
End = Literal["solved", "declined", "no_call", "crashed"]

_ENDS: dict[str, End] = {IN_STOCK: "solved", SORRY: "declined"}
_SKU = {"type": "object", "properties": {"sku": {"type": "string"}}, "required": ["sku"]}
_TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": _SKU}}
    for name in ("check_stock", "shipping_eta", "reserve_item")
]
_SYSTEM = "You answer the questions of a shop's staff about stock and deliveries. " * 60
_FRAMES = "".join(
    f'  File "/app/vendor/client/layer_{n}.py", line {n}, in call\n    return next(call)\n' for n in range(700)
)
_TRACE = f"Traceback (most recent call last):\n{_FRAMES}ConnectionError: the service answered 503 Service Unavailable"


class Agent:
    def __init__(self, http: aiohttp.ClientSession, base_url: str, tools_url: str, api_key: str = "demo") -> None:
        self._http, self._base_url, self._tools_url, self._api_key = http, base_url, tools_url, api_key

    async def run(self, task: str, watch: Callable[[str, dict[str, Any], str | None], None] | None = None) -> End:
        """`watch` sees each turn: what the proxy says it did, the message, and the tool's result."""
        history: list[Any] = [{"role": "system", "content": _SYSTEM}, {"role": "user", "content": task}]
        for _ in range(MAX_TURNS):
            request = {"model": "simulated", "messages": history, "tools": _TOOLS}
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
            return await answer.text() if answer.ok else _TRACE
