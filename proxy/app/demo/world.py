"""The simulated model and the flaky tool, on one loopback server. Every fault follows from the seed."""

import asyncio
import json
import random
from collections import Counter
from typing import Any, NamedTuple

from aiohttp import web

from proxy.app.demo import long_result

BYTES_PER_TOKEN = 4
BASE_DELAY = 0.04
DELAY_PER_TOKEN = 10e-6
TOOL_DELAY = 0.01
TRIES = 2
STORY = "story"
IN_STOCK, SORRY = "It is in stock.", "Sorry, I can't look that up right now."
BEHAVIOUR = (
    f"The model is simulated: it calls the tool, tries once more after an error and then apologises. A reply takes "
    f"{BASE_DELAY * 1000:.0f} ms, plus {DELAY_PER_TOKEN * 1e6:.0f} ms for each 1,000 tokens of prompt; a token is "
    f"{BYTES_PER_TOKEN} bytes. The agent crashes on invalid JSON and reports a tool's error as a "
    "stack trace, of 15,000 tokens unless stated."
)


class Faults(NamedTuple):
    tool_failure_rate: float
    broken_call_rate: float
    seed: int

    def strikes(self, rate: float, *where: object) -> bool:
        return random.Random(repr((self.seed, where))).random() < rate


class World:
    def __init__(self, faults: Faults) -> None:
        self.faults = faults
        self.counts: Counter[str] = Counter()
        self.broken: Counter[str] = Counter()  # by task
        self.last_arguments = ""
        self.down = {"shipping_eta"}
        self._written: Counter[str] = Counter()
        self._runs: Counter[str] = Counter()

    def reset(self) -> None:
        for counter in (self.counts, self.broken, self._written, self._runs):
            counter.clear()

    async def handle(self, request: web.BaseRequest) -> web.Response:
        if request.path.startswith("/tool/"):
            return await self._tool(request.path.removeprefix("/tool/"), request.query["sku"])
        body = await request.content.read()
        tokens = len(body) // BYTES_PER_TOKEN
        self.counts.update(model_calls=1, tokens=tokens)
        await asyncio.sleep(BASE_DELAY + tokens * DELAY_PER_TOKEN)
        message = self._think(json.loads(body))
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
        reply = {"id": "demo", "object": "chat.completion", "model": "simulated", "choices": [choice]}
        return web.json_response(
            reply | {"usage": {"prompt_tokens": tokens, "completion_tokens": 0, "total_tokens": tokens}}
        )

    async def _tool(self, name: str, sku: str) -> web.Response:
        await asyncio.sleep(TOOL_DELAY)
        if name == long_result.LIST_TOOL:
            return web.Response(text=long_result.listing(sku, self.faults.seed))
        self._runs[sku] += 1
        run = self._runs[sku]
        unlucky = run == 1 if sku == STORY else self.faults.strikes(self.faults.tool_failure_rate, "tool", sku, run)
        return web.Response(status=503) if unlucky or name in self.down else web.json_response({"in_stock": True})

    def _think(self, prompt: dict[str, Any]) -> dict[str, Any]:
        *tools, task = next(one["content"] for one in prompt["messages"] if one["role"] == "user").split()
        results = [one["content"] for one in prompt["messages"] if one["role"] == "tool"]
        offered = [one["function"]["name"] for one in prompt.get("tools", ())]
        if tools[0] == long_result.LIST_TOOL:
            return long_result.next_message(tools[0], task, results, offered)
        done = sum("in_stock" in result for result in results)
        if done == len(tools):
            return {"role": "assistant", "content": IN_STOCK}
        gave_up = task != STORY and sum("503" in result for result in results) >= TRIES
        if gave_up or tools[done] not in offered:
            return {
                "role": "assistant",
                "content": f"{IN_STOCK} I can't get the delivery date right now." if done else SORRY,
            }
        self._written[task] += 1
        self.last_arguments = self._arguments(task, self._written[task])
        call = {"name": tools[done], "arguments": self.last_arguments}
        made = {"id": f"call_{task}_{self._written[task]}", "type": "function", "function": call}
        return {"role": "assistant", "content": None, "tool_calls": [made]}

    def _arguments(self, task: str, number: int) -> str:
        good = json.dumps({"sku": task})
        if task == STORY:
            return f"{{'sku': '{task}',}}" if number == 1 else good
        if not self.faults.strikes(self.faults.broken_call_rate, "model", task, number):
            return good
        self.broken[task] += 1
        forms = (f"```json\n{good}\n```", f"{good} Let me check.", f"{good[:-1]},}}", good.replace('"', "'"), good[:-3])
        return random.Random(repr((self.faults.seed, task, number))).choice(forms)
