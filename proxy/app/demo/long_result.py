"""The task with one fact in the middle of a long result, and how the simulated model goes about it."""

import json
import random
import re
from typing import Any

from proxy.core.shortening.pager import PAGER

LIST_TOOL = "list_stock"
FOUND, NOT_FOUND = "It is on the top shelf.", "The list doesn't have it."
ROWS = 10_000  # of 30 bytes


def listing(sku: str, seed: int) -> str:
    rows = [f"part-{number:05} is on a low shelf.\n" for number in range(ROWS)]
    rows[random.Random(repr((seed, sku))).randrange(ROWS // 3, 2 * ROWS // 3)] = f"{_fact(sku)}\n"
    return "".join(rows)


def next_message(tool: str, sku: str, results: list[str], offered: list[str]) -> dict[str, Any]:
    if not results:
        return _call(tool, {"sku": sku})
    if any(_fact(sku) in result for result in results):
        return {"role": "assistant", "content": FOUND}
    if PAGER in offered and (marker := re.search(rf"{PAGER} with result ([\w-]+)", results[-1])):
        return _call(PAGER, {"result": marker[1], "find": sku})
    return {"role": "assistant", "content": NOT_FOUND}


def _fact(sku: str) -> str:
    return f"{sku} is on the top shelf."


def _call(name: str, arguments: dict[str, str]) -> dict[str, Any]:
    call = {"id": f"call_{name}", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return {"role": "assistant", "content": None, "tool_calls": [call]}
