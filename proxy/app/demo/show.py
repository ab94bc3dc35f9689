"""What the demo shows: one task step by step, the same tasks with and without the proxy, and long results."""

import asyncio
import itertools
import json
import math
import os
import signal
import textwrap
import time
from collections import Counter
from typing import Any

from tqdm import tqdm

from proxy.app.demo.agent import LONG_TRACE, MODEST_TRACE, End, SimulatedAgent
from proxy.app.demo.long_result import LIST_TOOL
from proxy.app.demo.servers import RETRY_WAIT, Servers, running_servers
from proxy.app.demo.world import BEHAVIOUR, STORY, Faults

WORKERS = 12
UNTIMED_WORKERS = 48
QUESTIONS = 10  # about a long result
_ROWS = (
    ("solved", "solved", "{:.1%}"),
    ("crashed", "crashed", "{:.1%}"),
    ("model calls per task", "model_calls_per_task", "{:.2f}"),
    ("tokens per task", "tokens_per_task", "{:,.0f}"),
    (f"  {MODEST_TRACE:,}-token trace", "tokens_per_task_modest_trace", "{:,.0f}"),
    ("task time, p50", "p50_ms", "{:,.0f} ms"),
    ("task time, p99", "p99_ms", "{:,.0f} ms"),
    ("broken calls mended", "broken_calls_mended", "{:.1%}"),
)


async def run(faults: Faults, tasks: int, as_json: bool, serve: bool, ops_port: int) -> None:
    if os.name == "posix" and (task := asyncio.current_task()):
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    async with running_servers(faults, ops_port) as here:
        if serve:
            await _keep_going(here)
        if not as_json:
            await _narrate(here)
        direct_url = f"{here.world_url}/v1"
        figures = {
            "direct": await _measure(here, direct_url, tasks, "without toolmend"),
            "toolmend": await _measure(here, here.proxy_url, tasks, "with toolmend"),
        }
        for arm, url in zip(figures.values(), (direct_url, here.proxy_url), strict=True):
            modest = await _measure(here, url, tasks, "a modest trace", MODEST_TRACE, UNTIMED_WORKERS)
            arm["tokens_per_task_modest_trace"] = modest["tokens_per_task"]
        long_result = {
            "direct": await _ask_of_long_result(here, direct_url),
            "toolmend": await _ask_of_long_result(here, here.proxy_url),
        }
    if as_json:
        setting = {"simulated": True, "tasks": tasks, **faults._asdict()}
        print(json.dumps({**setting, **figures, "long_result": {"questions": QUESTIONS, **long_result}}, indent=2))
        return
    rates = f"{faults.tool_failure_rate:.0%} of tool runs fail, {faults.broken_call_rate:.0%} of calls are broken"
    print(f"\n{tasks} tasks, seed {faults.seed}: {rates}\n{'':24}{'direct':>10}{'toolmend':>11}")
    for title, key, form in _ROWS:
        direct, mended = ("-" if arm[key] is None else form.format(arm[key]) for arm in figures.values())
        print(f"  {title:22}{direct:>10}{mended:>11}")
    print(f"\n{QUESTIONS} questions, each about a fact in the middle of a 300 KB result")
    print(f"{'':24}{'direct':>10}{'toolmend':>11}")
    for title, key in (("answers found", "answers_found"), ("tokens per question", "tokens_per_question")):
        print(f"  {title:21}" + "".join(f"{arm[key]:>11,.0f}" for arm in long_result.values()))
    print("\n" + textwrap.fill(f"{BEHAVIOUR} The policy marks the tool as a read, with a {RETRY_WAIT} backoff.", 100))


async def _narrate(here: Servers) -> None:
    world, told = here.world, set()

    def once(line: str) -> None:
        if line not in told:
            told.add(line)
            print(f"  {line}")

    def watch(actions: str, message: dict[str, Any], result: str | None) -> None:
        call = (message.get("tool_calls") or [{}])[0].get("function", {})
        if "repair" in actions:
            once(f"mended     the model wrote {world.last_arguments} and the agent got {call['arguments']}")
        if "replay" in actions and result and "in_stock" in result:
            once(f"replayed   {call['name']} failed with a 503 and ran again, with no model call")
        if "mask" in actions:
            once("masked     shipping_eta kept failing, so the model is no longer offered it")
        if not call:
            once(f"answered   {message['content']}")

    print("One task, through toolmend: is the item in stock, and when can it ship?")
    await SimulatedAgent(here.http, here.proxy_url, f"{here.world_url}/tool", STORY).run(
        f"check_stock shipping_eta {STORY}", watch
    )


async def _measure(
    here: Servers, base_url: str, tasks: int, title: str, trace_tokens: int = LONG_TRACE, workers: int = WORKERS
) -> dict[str, float | None]:
    # With a key of its own, a run meets no breaker that an earlier one has touched.
    agent = SimulatedAgent(
        here.http, base_url, f"{here.world_url}/tool", f"trace-{trace_tokens}", trace_tokens=trace_tokens
    )
    world = here.world
    world.reset()
    pending, times, mended = iter(range(tasks)), [], 0
    ends: Counter[End] = Counter()

    async def work() -> None:
        nonlocal mended
        for number in pending:
            name, began = f"item-{number}", time.monotonic()
            end = await agent.run(f"check_stock {name}")
            times.append((time.monotonic() - began) * 1000)
            ends[end] += 1
            mended += world.broken[name] if end in ("solved", "declined") else 0
            progress.update()

    with tqdm(total=tasks, desc=title, unit="task", leave=False, disable=None) as progress:
        await asyncio.gather(*(work() for _ in range(workers)))
    times.sort()
    return {
        "solved": ends["solved"] / tasks,
        "crashed": ends["crashed"] / tasks,
        "model_calls_per_task": world.counts["model_calls"] / tasks,
        "tokens_per_task": world.counts["tokens"] / tasks,
        "p50_ms": round(times[math.ceil(tasks * 0.5) - 1], 1),
        "p99_ms": round(times[math.ceil(tasks * 0.99) - 1], 1),
        "broken_calls_mended": mended / world.broken.total() if world.broken else None,
    }


async def _ask_of_long_result(here: Servers, base_url: str) -> dict[str, float]:
    agent = SimulatedAgent(here.http, base_url, f"{here.world_url}/tool", tools=(LIST_TOOL,))
    here.world.reset()
    ends = await asyncio.gather(*(agent.run(f"{LIST_TOOL} item-{number}") for number in range(QUESTIONS)))
    return {"answers_found": ends.count("solved"), "tokens_per_question": here.world.counts["tokens"] / QUESTIONS}


async def _keep_going(here: Servers) -> None:
    print(
        f"Status page: {here.status_url}\nSimulated traffic is flowing, and shipping_eta is down two minutes in three."
    )
    print("Press Ctrl-C to stop.", flush=True)
    agent, began = SimulatedAgent(here.http, here.proxy_url, f"{here.world_url}/tool"), time.monotonic()
    for number, tool in enumerate(itertools.cycle(("check_stock", "shipping_eta", "check_stock", "reserve_item"))):
        here.world.down = {"shipping_eta"} if (time.monotonic() - began) % 180 < 120 else set()
        await agent.run(f"{tool} item-{number}")
        here.world.reset()
