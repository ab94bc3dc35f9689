"""The promise itself: a run that ends directly completes the same tasks through the proxy, with the same writes.

Left out: a model that gives a task up because its tool is masked. This one calls the tool all the same.
"""

import json
import math
import re
import uuid
from collections import Counter
from dataclasses import dataclass

import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from tests.rig import received, wire
from tests.rig.talk import DOWN, result_block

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
    "cut": lambda name, arguments: (name, json.dumps(arguments)[:9]),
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
        told = words_in((body.get("messages") or body["input"])[-1]).rpartition(OBSERVED)[2]
        return await self.provider.answer(request, self.next_reply(told))

    def next_reply(self, told):
        if self.at < len(self.tasks):
            self.failures[self.at] += any(failure in told for failure in FAILURES)
            self.at += f'"receipt": {self.at}' in told or self.failures[self.at] > self.tasks[self.at].patience
        if self.at == len(self.tasks):
            return wire.Say("Done.")
        task, arguments = self.tasks[self.at], {"q": str(self.at), "note": "soon"}
        if task.tool == "refund":
            arguments["key"] = "key-123" if self.one_key else f"key-{self.at}"
        self.replies[self.at] += 1
        if self.replies[self.at] > task.wrong:
            return wire.call(task.tool, arguments)
        return wire.call(*FAULTS[task.fault](task.tool, arguments), cut=task.fault == "cut")


def words_in(value):
    if isinstance(value, dict | list):
        return " ".join(map(words_in, value.values() if isinstance(value, dict) else value))
    return str(value)


class Tools:
    """The refund service does nothing for a key and an order that it has seen."""

    def __init__(self, tasks, accepts):
        self.tasks, self.accepts, self.runs, self.writes, self.seen = tasks, accepts, Counter(), Counter(), set()
        self.completed = set()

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
        if self.runs[at] <= task.failures:
            return task.failure
        self.completed.add(at)
        return json.dumps({"ok": True, "receipt": at})


async def reply_to(http, url, key, api, history, stream):
    path, body = {
        "chat": ("chat/completions", {"messages": history, "tools": [{"function": one} for one in TOOLS]}),
        "responses": ("responses", {"input": history, "tools": [{"type": "function"} | one for one in TOOLS]}),
        "messages": ("messages", {"messages": history, "tools": [wire.messages_tool(one) for one in TOOLS]}),
    }[api]
    body |= {"model": "m", "stream": stream}
    async with http.post(f"{url}/v1/{path}", json=body, headers={"Authorization": key}) as response:
        got = await received.read(response, api)
    assert (got.status, got.error) == (200, None)
    return got


def round_of(api, name, arguments, call_id, result):
    say = wire.Say(calls=[(name, arguments if wire.is_object(arguments) else "{}", call_id)])
    if api == "chat":
        return [wire.chat_message(say, 0), {"role": "tool", "tool_call_id": call_id, "content": result}]
    if api == "responses":
        made = {"type": "function_call", "call_id": call_id, "name": name, "arguments": say.calls[0][1]}
        return [made, {"type": "function_call_output", "call_id": call_id, "output": result}]
    made = {"role": "assistant", "content": wire.messages_whole(say)["content"]}
    return [made, {"role": "user", "content": [result_block(call_id, result)]}]


async def run(http, url, api, agent, tools, limit):
    """The turns that it took, or None if they ran out. Like a real agent, it takes any text for the end."""
    key, history = uuid.uuid4().hex, [{"role": "user", "content": "New task:\nDo them all."}]
    for turn in range(1, limit + 1):
        got = await reply_to(http, url, key, api, history, agent.stream)
        if not got.calls:
            return turn
        [(name, arguments)] = got.calls
        cut = got.stop in ("length", "incomplete", "max_tokens")
        result = "Error: invalid arguments: cut off" if cut else tools.run(name, arguments)
        if agent.history == "plain text":
            history[0]["content"] += OBSERVED + result
            continue
        call_id = re.search(rb'"(?:call_)?id": ?"((?:call|tmr1)_\w+)"', got.raw)[1].decode()
        history += round_of(api, name, arguments, f"own{turn}" if agent.history == "rewritten ids" else call_id, result)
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


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
@settings(max_examples=25)
@given(tasks=st.lists(TASKS, min_size=1, max_size=4), agent=AGENTS, one_key=st.booleans(), replays=st.booleans())
@example(tasks=[Task("refund", failures=1)], agent=Agent(history="plain text"), one_key=True, replays=False)
@example(tasks=[Task("mail", "unreadable", wrong=4), Task("refund")], agent=Agent(), one_key=True, replays=False)
@example(tasks=[Task("refund", "cut", wrong=4), Task("mail")], agent=Agent(stream=True), one_key=True, replays=False)
@example(tasks=[Task("mail", failures=99)] * 2 + [Task("mail")], agent=Agent(), one_key=True, replays=False)
@example(
    tasks=[Task("refund", "missing", wrong=3, failures=1)],
    agent=Agent(frozenset({"missing"})),
    one_key=True,
    replays=False,
)
@example(
    tasks=[Task("search", failures=2, patience=0)] * 4, agent=Agent(history="rewritten ids"), one_key=True, replays=True
)
async def test_a_run_is_never_worse_through_the_proxy(running, _provider, http, api, tasks, agent, one_key, replays):
    direct, proxied = Tools(tasks, agent.accepts), Tools(tasks, agent.accepts)
    _provider.play(Model(_provider, tasks, one_key))
    turns = await run(http, _provider.url, api, agent, direct, limit=20)
    assume(turns)
    # The tightest limit that the direct run meets. Replays, which a policy must ask for, may add four turns to six.
    limit = turns + replays * 4 * math.ceil(turns / 6)
    proxy = await running({"tools": REPLAYED if replays else KEYED})
    _provider.play(Model(_provider, tasks, one_key))
    assert await run(http, proxy.url, api, agent, proxied, limit)
    assert proxied.writes == direct.writes and not _provider.refused
    # A replay may complete a search that the model would have given up.
    gained = {at for at, task in enumerate(tasks) if replays and task.tool == "search"}
    assert direct.completed <= proxied.completed <= direct.completed | gained
