"""The promise itself: a run that is answered directly is answered through the proxy, with no write run more often.

Left out, as the proxy does end such a run: a model that writes unreadable arguments three times in a row.
"""

import json
import math
import re
import uuid
from collections import Counter
from dataclasses import dataclass

from aiohttp import web
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from tests.rig import wire
from tests.rig.offline import chat_result
from tests.rig.servers import streaming
from tests.rig.talk import DOWN, offered

KEYED = {"refund": {"idempotency_arg": "key"}}
REPLAYED = KEYED | {"search": {"effect": "read", "retry": {"wait": "1ms"}}}
FIELDS = {"q": "string", "note": "string"}
TOOLS = [wire.tool("search", **FIELDS), wire.tool("mail", **FIELDS), wire.tool("refund", **FIELDS, key="string")]
for one in TOOLS:
    one["parameters"]["additionalProperties"] = False
FAILURES = [DOWN, "Error: the request timed out", "'refund_id'"]
OBSERVED = "\nObservation: "
FAULTS = {
    "sloppy": lambda name, arguments: (name, repr(arguments)),
    "unreadable": lambda name, arguments: (name, json.dumps(arguments)[:9]),
    "extra": lambda name, arguments: (name, json.dumps(arguments | {"why": "asked"})),
    "missing": lambda name, arguments: (name, json.dumps({k: v for k, v in arguments.items() if k != "note"})),
    "alias": lambda name, arguments: ({"search": "find", "mail": "post"}.get(name, name), json.dumps(arguments)),
}


@dataclass(frozen=True)
class Task:
    tool: str
    fault: str = "sloppy"
    wrong: int = 0  # replies that have the fault
    failures: int = 0  # runs that report a failure; a write has happened all the same
    failure: str = DOWN
    patience: int = 2  # failures after which the model still tries again


@dataclass(frozen=True)
class Agent:
    accepts: frozenset = frozenset()  # faults that it runs; it reports the rest to the model
    history: str = "structured"
    stream: bool = False


class Model:
    """Works through the tasks, going by the last thing that it was told."""

    def __init__(self, provider, tasks, one_key):
        self.provider = provider
        self.tasks, self.one_key, self.at, self.replies, self.failures = tasks, one_key, 0, Counter(), Counter()

    async def __call__(self, request):
        body = json.loads(self.provider.raw[-1])
        say = self.next_reply(body["messages"][-1]["content"].rpartition(OBSERVED)[2], offered(body))
        message = wire.chat_message(say, self.replies.total())
        assert wire.chat_refusal(body) is None
        if body["stream"]:
            return await streaming(wire.chat_events(wire.chat_steps(message, wire.finish(say), 40)))(request)
        return web.json_response(wire.chat_whole(message, wire.finish(say)))

    def next_reply(self, told, tools):
        self.failures[self.at] += any(failure in told for failure in FAILURES)
        self.at += f'"receipt": {self.at}' in told or self.failures[self.at] > self.tasks[self.at].patience
        while self.at < len(self.tasks) and self.tasks[self.at].tool not in tools:
            self.at += 1
        if self.at == len(self.tasks):
            return wire.Say("Done.")
        task, arguments = self.tasks[self.at], {"q": str(self.at), "note": "soon"}
        if task.tool == "refund":
            arguments["key"] = "key-123" if self.one_key else f"key-{self.at}"
        self.replies[self.at] += 1
        wrong = self.replies[self.at] <= (min(task.wrong, 2) if task.fault == "unreadable" else task.wrong)
        return wire.call(*FAULTS[task.fault](task.tool, arguments)) if wrong else wire.call(task.tool, arguments)


class Tools:
    """The refund service does nothing for a key and an order that it has seen."""

    def __init__(self, tasks, accepts):
        self.tasks, self.accepts, self.runs, self.writes, self.seen = tasks, accepts, Counter(), Counter(), set()

    def run(self, name, text):
        if not wire.is_object(text):
            return "Error: invalid arguments: not JSON"
        arguments = json.loads(text)
        task = self.tasks[at := int(arguments["q"])]
        faults = {"extra": "why" in arguments, "missing": "note" not in arguments, "alias": name != task.tool}
        if any(found and fault not in self.accepts for fault, found in faults.items()):
            return "Error: invalid arguments for this tool"
        self.runs[at] += 1
        self.writes[at] += task.tool == "mail" or (task.tool == "refund" and (arguments["key"], at) not in self.seen)
        self.seen.add((arguments.get("key"), at))
        return task.failure if self.runs[at] <= task.failures else json.dumps({"ok": True, "receipt": at})


async def reply_to(http, url, key, messages, stream):
    body = {"messages": messages, "tools": [{"type": "function", "function": one} for one in TOOLS], "stream": stream}
    async with http.post(f"{url}/v1/chat/completions", json=body, headers={"Authorization": key}) as response:
        assert response.status == 200
        raw = await response.read()
    text, calls = chat_result(raw, stream)
    found = re.search(rb'"id": ?"((?:call|tmr1)_\w+)"', raw)
    return text, calls, found and found[1].decode()


async def run(http, url, agent, tools, limit):
    """The turns that it took to get the model's answer, or None."""
    key, messages = uuid.uuid4().hex, [{"role": "user", "content": "New task:\nDo them all."}]
    for turn in range(1, limit + 1):
        text, calls, call_id = await reply_to(http, url, key, messages, agent.stream)
        if not calls:
            return turn if text == "Done." else None
        [(name, arguments)] = calls
        result = tools.run(name, arguments)
        if agent.history == "plain text":
            messages[0]["content"] += OBSERVED + result
            continue
        call_id = f"own{turn}" if agent.history == "rewritten ids" else call_id
        messages.append(
            wire.chat_message(wire.Say(calls=[(name, arguments if wire.is_object(arguments) else "{}", call_id)]), 0)
        )
        messages.append({"role": "tool", "tool_call_id": call_id, "content": result})
    return None


TASKS = st.builds(
    Task,
    st.sampled_from(["refund", "search", "mail"]),
    st.sampled_from(list(FAULTS)),
    st.sampled_from([0, 1, 3, 4, 99]),
    st.sampled_from([0, 1, 2, 99]),
    st.sampled_from(FAILURES),
    st.integers(0, 2),
)
AGENTS = st.builds(
    Agent,
    st.frozensets(st.sampled_from(["extra", "missing", "alias"])),
    st.sampled_from(["structured", "rewritten ids", "plain text"]),
    st.booleans(),
)


@settings(max_examples=120)
@given(tasks=st.lists(TASKS, min_size=1, max_size=4), agent=AGENTS, one_key=st.booleans(), replays=st.booleans())
@example(tasks=[Task("refund", failures=1)], agent=Agent(history="plain text"), one_key=True, replays=False)
@example(
    tasks=[Task("refund", "missing", wrong=3, failures=1)],
    agent=Agent(frozenset({"missing"})),
    one_key=True,
    replays=False,
)
@example(
    tasks=[Task("search", failures=2, patience=0)] * 4, agent=Agent(history="rewritten ids"), one_key=True, replays=True
)
async def test_a_run_is_never_worse_through_the_proxy(running, _provider, http, tasks, agent, one_key, replays):
    direct, proxied = Tools(tasks, agent.accepts), Tools(tasks, agent.accepts)
    _provider.play(Model(_provider, tasks, one_key))
    turns = await run(http, _provider.url, agent, direct, limit=20)
    assume(turns)
    # The tightest limit that the direct run meets. Replays, which a policy must ask for, may add four turns to six.
    limit = turns + replays * 4 * math.ceil(turns / 6)
    proxy = await running({"tools": REPLAYED if replays else KEYED})
    _provider.play(Model(_provider, tasks, one_key))
    assert await run(http, proxy.url, agent, proxied, limit)
    assert proxied.writes <= direct.writes
