"""The CPU of a shortlist: for a conversation's first turn, which ranks the tools, and for each later one."""

import json
import random
import statistics
import time

from proxy.core.policy.settings import Policy
from proxy.dialects.registry import CHAT
from proxy.exchange.offline import first_step, prepare_offline
from tests.rig import wire
from tests.trials import finish, request

POLICY = Policy.model_validate({"upstream": {"context_window": 8000}})
WORDS = [f"word{n}" for n in range(5000)]


def turn_costs(count, seed):
    """In milliseconds, without the reading of the request."""
    pick, costs = random.Random(seed), []
    tools = [
        wire.tool(f"tool_{n}", key="string") | {"description": " ".join(pick.sample(WORDS, 30))} for n in range(count)
    ]
    for turns in (1, 2):
        body = json.loads(request(turns)) | {"tools": [{"type": "function", "function": one} for one in tools]}
        body["messages"][0]["content"] = " ".join(WORDS[:40])
        context = prepare_offline(CHAT.read_request(json.dumps(body).encode()), POLICY)
        began = time.process_time()
        assert first_step(context).prompt.tools.left_out
        costs.append((time.process_time() - began) * 1000)
    return costs


async def main():
    found = {}
    for count in (1000, 10_000):
        first, later = found[count] = [
            *map(statistics.median, zip(*(turn_costs(count, n) for n in range(5)), strict=True))
        ]
        print(f"a shortlist of {count} tools: {first:.0f} ms in the first turn, and {later:.1f} ms in the next")
    faults = ["the tools are ranked again in each turn"] * (found[1000][1] > found[1000][0] / 5)
    return faults + ["ranking grows too fast with the tools"] * (found[10_000][0] > 15 * found[1000][0])


if __name__ == "__main__":
    finish(main())
