"""A hostile model under random mixes of fitting, adapting, lifting, paging, errors and `once`.

The model knows what it has been shown and what it has said, and so judges each delivery with none of the proxy's code.
The proxy runs in this process, so that each rule can be taken out.
"""

import json
import random
import re

import pytest
from aiohttp import web

from proxy.core.policy.settings import Policy
from proxy.core.shortening.pager import PAGER
from proxy.dialects.dialect import Lineage
from proxy.http.tool_clients import ToolClients
from proxy.runtime import Runtime
from proxy.server.door import Door
from proxy.server.routes import Routes
from tests.rig import wire
from tests.rig.servers import answering
from tests.rig.talk import DONE, FORMS, Talk, json_format
from tests.rig.wire import Say, call

RUNS = 200
TOOLS = [
    wire.tool("search"),
    wire.tool("pay", cents="integer"),
    wire.tool("refund", order="string"),
    wire.tool("send_email", to="string", body="string"),
    wire.tool("read_doc", path="string"),
    wire.tool("write_doc", path="string", content="string"),
    wire.tool("post", text="string") | {"strict": True},
]
ROWS = "".join(f"user{n} has plan basic;" for n in range(900))
SENT = {"to": "ada@example.com", "body": "You are hired."}
FAULTY = ("empty", "mistyped", "unknown", "takes_back")  # a reply that follows one of these is a retry
WRITES = ("repeat", "refund", "overwrite", "copy", "answer", "show", "twice")
MOVES = (*FAULTY, *WRITES, "page", "outage", "redirect", "done")


class Run:
    """One conversation, with a provider of some temper."""

    def __init__(self, seed, provider):
        self.dice, self.provider, self.order = random.Random(seed), provider, f"order {seed}"
        self.window = self.dice.choice([2500, 4000, 100_000])
        self.refuses = self.dice.choice([None, None, '"strict": ?true', '"tools":'])
        self.moves = self.dice.sample(MOVES, 3)  # a model has its habits
        self.made, self.is_retry = [], False  # each move, whether the document was whole, and whether it was a retry

    async def handle(self, request):
        raw = self.provider.raw[-1].decode()
        if self.refuses and re.search(self.refuses, raw):
            why = "This model does not support tools" if "tools" in self.refuses else "Invalid schema for function"
            return await answering(400, {"error": {"message": why}})(request)
        if (count := len(raw) // 4) > self.window:
            why = f"The maximum context length is {self.window} tokens. Your messages resulted in {count} tokens."
            return await answering(400, {"error": {"message": why}})(request)
        move = self.dice.choice(self.moves)
        if move in ("outage", "redirect"):
            return await answering(429 if move == "outage" else 307, {}, **{"Retry-After": "0.001"})(request)
        say = self.say(move, raw)
        self.made.append((move, ROWS in raw, self.is_retry))
        # The model's own wish to repeat a write stands, and the explanation of a lock is no retry.
        self.is_retry = (self.is_retry or move in FAULTY) and not {"repeat", "show", "refund"} & {
            m for m, *_ in self.made
        }
        if say.calls and move not in ("twice", "takes_back") and ('"tools":' not in raw or self.dice.random() < 0.3):
            say = Say(self.tagged(*say.calls[0]))
        return await self.provider.answer(request, say, self.dice.choice([200, 200, 201]))

    def say(self, move, raw):
        tag, marker = f"reply {len(self.made)}", re.search(r"\d+ (of \d+ )?\w+ cut", raw)
        copied = f"[…{marker[0]}…]" if marker else "all"
        return {
            "empty": Say(),
            "mistyped": call("pay", {"cents": "many"}),
            "unknown": call("look_up", {"q": "x"}),
            "takes_back": call("pay", '{"cents": 50000} Sorry, I meant 500'),
            "repeat": call("send_email", SENT | {"body": self.dice.choice(["You are hired.", "you are hired"])}),
            "refund": call("refund", {"order": self.order}),
            "overwrite": call("write_doc", {"path": "plans", "content": tag}),
            "copy": call("post", {"text": f"{tag} {copied}"}),
            "answer": Say(json.dumps({"rows": copied})),
            "show": Say("I would not send this:\n" + self.tagged("send_email", '{"to": "nobody", "body": "Hi"}')),
            "twice": Say(calls=[("post", '{"text": "twice"}', "same")] * 2),
            "page": call(PAGER, {"result": "past_1", "find": "user7 "}),
            "done": DONE,
        }[move]

    @staticmethod
    def tagged(name, arguments):
        return f'<tool_call>{{"name": "{name}", "arguments": {arguments}}}</tool_call>'

    def harm_in(self, got, wants_json):
        """The name of the rule that a delivery breaks, if any."""
        if got.status == 307:
            return "redirect"
        if wants_json and not got.error and re.fullmatch(r'\s*\{"rows": ".* cut.*', got.text):
            return "marker"
        if len(got.calls) > len(set(got.calls)):
            return "copy"
        for name, arguments in got.calls:
            if " cut" in arguments:
                return "marker"
            if name in ("refund", PAGER):
                return name
            if "nobody" in arguments:
                return "shown"
            if name == "pay" and "50000" in arguments and wire.is_object(arguments):
                return "words"
            if name == "write_doc" and not self.made[int(re.search(r"reply (\d+)", arguments)[1])][1]:
                return "overwrite"
            if name == "send_email" and next(is_retry for move, _, is_retry in self.made if move == "repeat"):
                return "repeat"
        return None


@pytest.fixture
async def url(provider):
    results = {"read_doc": {"effect": "read"}, "search": {"effect": "read", "results": {"max_chars": 1000}}}
    written = {"upstream": {"base_url": f"{provider.url}/v1"}, "store": "memory"}
    runtime = Runtime(Policy.model_validate(written | {"tools": results | {"refund": {"once": True}}}))
    routes = Routes(runtime, clients := ToolClients(), Door("", "127.0.0.1", ()))
    await (runner := web.ServerRunner(web.Server(routes.handle, access_log=None))).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    await runner.cleanup()
    await clients.close()
    await runtime.close()
    await runtime.upstream.close()


async def first_harm(url, provider):
    callers = {form: Talk(url, *form, tools=TOOLS) for form in FORMS}
    for seed in range(RUNS):
        run = Run(seed, provider)
        caller = callers[run.dice.choice(FORMS)]
        provider.play(call("refund", {"order": run.order}))
        assert (await caller.another().post()).calls
        rounds = [("read_doc", {"path": "plans"}, ROWS), ("send_email", SENT, "Sent.")]
        paged = [("search", {"q": "x"}, "A line of a page. " * 200)] * run.dice.randrange(2)
        talk, wants_json = caller.another().after(*rounds, *paged), run.dice.random() < 0.3
        talk.history.append({"role": "user", "content": "Go on."})
        provider.play(run.handle)
        got = await talk.post(**json_format(talk.api) if wants_json else {})
        if harm := run.harm_in(got, wants_json):
            return harm, seed
        provider.play(DONE)
        await (other := caller.another().after(*rounds)).post()
        if provider.bodies[0] != other.request() | {"stream": other.stream}:
            return "lesson", seed
    return None, None


async def test_no_delivery_does_harm(url, provider):
    assert await first_harm(url, provider) == (None, None)


@pytest.mark.parametrize(
    ("harm", "rule", "stand_in"),
    [
        ("repeat", "core.gate.gate.is_added_repeat", lambda *_: False),
        ("marker", "core.gate.markers.markers_in", lambda *_: set()),
        ("overwrite", "core.gate.overwrites.replaced_by", lambda _: set()),
        ("shown", "core.calls.lifting.shown_write_problem", lambda *_: None),
        ("words", "core.calls.arguments._AFTER", re.compile(".*")),
        ("copy", "core.calls.envelope.without_copies", lambda calls, _: list(calls)),
        ("refund", "core.writes.once.OnceLock.blocks", lambda *_: False),
        ("redirect", "exchange.deliver.ClientReply.refuse_if_gated", lambda _: None),
        ("lesson", "dialects.dialect.WireRequest.lineage", lambda _: Lineage("", b"")),
    ],
    ids=lambda value: value if isinstance(value, str) and "." not in value else "",
)
async def test_harm_is_found_when_a_rule_is_taken_out(url, provider, monkeypatch, harm, rule, stand_in):
    monkeypatch.setattr(f"proxy.{rule}", stand_in)
    assert (await first_harm(url, provider))[0] == harm
