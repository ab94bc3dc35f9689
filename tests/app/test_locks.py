"""An operator finds a lock, checks it and frees it, wherever it was taken and on either store."""

import contextlib
import json
import shlex

import pytest

from tests.exchange.test_once import INVALID, REFUND, RULE, TIMEOUT, events, new_order, refunded, refunding, toolmend
from tests.rig import wire
from tests.rig.failover import command
from tests.rig.servers import Proxy, Redis, answering
from tests.rig.talk import DONE, FINE, FORMS, Talk, results_in

DENIED = "Tool execution was not approved."
ID = "x-toolmend-request-id"


@pytest.fixture(scope="module", params=["sqlite", "redis"])
async def proxy(request, _provider):
    async with contextlib.AsyncExitStack() as stack:
        store = "sqlite" if request.param == "sqlite" else (await stack.enter_async_context(Redis())).url
        rule, backend = RULE | {"patterns": {"not_run": ["^Declined by"]}}, f"{_provider.url}/backend"
        tools = {"refund": rule, "pay": rule, "ship": rule | {"url": backend}, "note": {"once": True}}
        policy = {"store": store, "tools": tools, "mcp": {"shop": {"url": backend}}}
        yield await stack.enter_async_context(Proxy(f"{_provider.url}/v1", policy))


async def cli(proxy, *words):
    return await toolmend(proxy, *words, "--config", proxy.config)


async def locks_of(proxy, order, *words):
    said, status = await cli(proxy, "locks", f"order=#{order['order'].upper()}", "--json", *words)
    assert status == 0, said
    return json.loads(said)


class Delivery:
    """Each way makes one write whose service gives this status and text, and says whether it ran."""

    def __init__(self, proxy, provider, http):
        self.proxy, self.provider, self.http = proxy, provider, http

    async def write(self, order, status=200, text=FINE):
        talk = Talk(self.proxy.url, tools=[REFUND])
        self.provider.play(refunding(order), DONE)
        if ran := bool((await talk.ask(extra_headers={"X-Request-Id": "ticket-1"})).calls):
            await talk.answer(text)
        return ran


class Http(Delivery):
    async def write(self, order, status=200, text=FINE):
        runs = []

        async def service(request):
            runs.append(request)
            return await self.answer(status, text)(request)

        self.provider.backend = service
        reply = await self.post(order)
        assert reply.headers[ID] == "ticket-1"
        return bool(runs)

    def answer(self, status, text):
        return answering(status, text.encode())

    async def post(self, order):
        return await self.http.post(f"{self.proxy.url}/tools/ship", json=order, headers={"X-Request-Id": "ticket-1"})


class Mcp(Http):
    def answer(self, status, text):
        if status < 0:
            return answering(200, {"id": 1, "error": {"code": status, "message": text}})
        result = {"content": [{"type": "text", "text": text}], "isError": status != 200}
        return answering(200, {"id": 1, "result": result})

    async def post(self, order):
        call = {"id": 1, "method": "tools/call", "params": {"name": "pay", "arguments": order}}
        return await self.http.post(f"{self.proxy.url}/mcp/shop", json=call, headers={"X-Request-Id": "ticket-1"})


@pytest.fixture(params=[Delivery, Http, Mcp])
def way(request, proxy, provider, http):
    return request.param(proxy, provider, http)


async def test_an_incident_from_the_listing_to_the_proof(way, proxy, http):
    order = new_order()
    assert await way.write(order, 504, TIMEOUT)
    assert not await way.write(order | {"order": f"#{order['order'].upper()} "})
    (lock,) = await locks_of(proxy, order)
    assert (lock["by"], lock["outcome"], lock["request_id"]) == ({"order": order["order"]}, "unknown", "ticket-1")
    shown = await (await http.get(f"{proxy.ops}/status")).json()
    assert lock["id"] in [one["id"] for one in shown["locks"] if one["in_doubt"]]

    said, _ = await toolmend(proxy, "locks", lock["id"], *shlex.split(shown["ledger"]["flags"]))
    assert f"order={order['order']}" in said
    release = shlex.split(said.splitlines()[-1])[1:]
    assert (await toolmend(proxy, *release))[1] == 0 and await way.write(order)
    assert (await toolmend(proxy, *release, "--force"))[1] == 1 and not await way.write(order)

    paid, released = await locks_of(proxy, order, "--all")
    assert (paid["outcome"], paid["released_at"]) == ("succeeded", None) and released["released_at"] > lock["at"]
    assert (await events(http, proxy, "once:released"))[0]["detail"] == released["id"] == lock["id"]
    said, status = await cli(proxy, "release", paid["id"])
    assert status == 1 and "--force" in said
    public = [await (await http.get(f"{proxy.ops}/{path}")).text() for path in ("status", "events", "metrics")]
    assert order["order"] not in str([public, proxy.log.read_text()])


async def test_a_correction_ends_the_lock_before_it_and_a_declined_call_leaves_none(way, proxy):
    order = new_order()
    assert await way.write(order, 422, INVALID)
    assert await way.write(order | {"cents": 50}, 409, "Declined by Ada")
    assert await way.write(order | {"cents": 40})
    assert [one["outcome"] for one in await locks_of(proxy, order)] == ["succeeded"]


@pytest.mark.parametrize(
    ("message", "runs"),
    [
        ("MCP error -32602: Invalid tools/call result: expected string for input", 1),
        ("Output validation error: Invalid structured content for tool pay", 1),
        ("Refund re_81 was issued, but the receipt failed: invalid parameter email", 1),
        ("MCP error -32602: Invalid arguments for tool send_receipt", 1),
        ("Unknown tool: pay", 2),
        ("MCP error -32602: Input validation error: Invalid arguments for tool pay: result is required", 2),
        ("Invalid params", 2),
        ("Tool pay not found", 2),
    ],
)
async def test_invalid_params_frees_a_lock_only_if_it_blames_the_input_or_the_name(
    proxy, provider, http, message, runs
):
    order, way = new_order(), Mcp(proxy, provider, http)
    assert sum([await way.write(order, -32602, message) for _ in range(2)]) == runs


async def test_a_release_succeeds_on_a_redis_that_may_not_list_the_ledger(provider, redis, http):
    async with Proxy(f"{provider.url}/v1", {"store": redis.url, "tools": {"refund": RULE}}) as proxy:
        order, way = new_order(), Delivery(proxy, provider, http)
        await way.write(order, 504, TIMEOUT)
        (lock,) = await locks_of(proxy, order)
        command(redis, "ACL", "SETUSER", "default", "-zcount")
        said, status = await cli(proxy, "release", lock["id"])
        assert status == 0 and "Released" in said and await way.write(order)


async def test_a_correction_may_come_with_another_credential_and_a_repeat_may_not(proxy, provider, http):
    order = new_order()
    await Http(proxy, provider, http).write(order, 422, INVALID)
    provider.backend, url = answering(200, FINE.encode()), f"{proxy.url}/tools/ship"
    sent = [await http.post(url, json=one, headers={"Api-Key": "renewed"}) for one in (order, order | {"cents": 50})]
    assert [reply.status for reply in sent] == [409, 200]


async def test_an_sdks_refusal_in_a_result_frees_nothing_since_it_may_be_an_inner_servers(proxy, provider, http):
    order, way = new_order(), Mcp(proxy, provider, http)
    assert await way.write(order, 400, "Input validation error: Invalid arguments for tool pay: cents is too small")
    assert not await way.write(order | {"cents": 50})


@pytest.mark.parametrize(("api", "stream"), FORMS)
async def test_a_call_that_a_person_refused_frees_only_its_own_lock(proxy, provider, api, stream):
    talk, order = await refunded(proxy, provider, api, stream)
    assert (await talk.answer(DENIED)).calls == [("refund", order)]
    resent = talk.another()
    resent.history = talk.history[:-1]
    assert not (await resent.post()).calls
    assert not (await talk.another().after(("refund", order, DENIED)).post()).calls
    assert not (await talk.answer(f"Paid. {DENIED}")).calls


async def test_a_refusal_frees_the_lock_in_a_stored_conversation(proxy, provider):
    talk, _ = await refunded(proxy, provider, "responses")
    talk.history.clear()
    assert (await talk.answer(DENIED, previous_response_id=talk.last.id)).calls


async def test_a_call_that_ran_without_its_lock_takes_it_one_time(proxy, provider):
    order = new_order()
    talk = Talk(proxy.url, tools=[REFUND]).after(("refund", order, TIMEOUT))
    provider.play(refunding(order))
    assert not (await talk.post()).calls
    assert (await cli(proxy, "release", (await locks_of(proxy, order))[0]["id"]))[1] == 0
    talk.history.insert(0, {"role": "system", "content": "Be brief."})
    assert (await talk.post()).calls


@pytest.mark.parametrize("stored", [False, True])
async def test_a_call_that_is_approved_after_its_release_takes_the_lock_again(proxy, provider, stored):
    talk, order = await refunded(proxy, provider, "responses")
    assert (await cli(proxy, "release", (await locks_of(proxy, order))[0]["id"]))[1] == 0
    talk.history, link = ([], {"previous_response_id": talk.last.id}) if stored else (talk.history, {})
    assert not (await talk.answer(FINE, **link)).calls
    assert [one["outcome"] for one in await locks_of(proxy, order)] == ["succeeded"]


async def test_a_second_run_that_got_past_the_lock_is_in_the_ledger(proxy, provider):
    talk, order = await refunded(proxy, provider)
    await talk.answer(FINE)
    for _ in range(2):
        await talk.another().after(("refund", order | {"cents": 1}, TIMEOUT)).post()
    assert [one["outcome"] for one in await locks_of(proxy, order, "--all")] == ["unknown", "succeeded"]


async def test_the_gateway_gives_another_spelling_the_stored_answer(proxy, provider, http):
    order, way = new_order(), Http(proxy, provider, http)
    await way.write(order)
    assert await (await way.post(order | {"order": order["order"].upper()})).text() == FINE
    assert "outcome: succeeded" in await (await way.post(order | {"cents": 1})).text()


async def test_a_refusal_frees_nothing_if_another_call_has_run_meanwhile(proxy, provider):
    talk, order = await refunded(proxy, provider)
    await talk.another().after(("refund", order | {"cents": 1}, FINE)).post()
    assert not (await talk.answer(DENIED)).calls


@pytest.mark.parametrize(("cents", "is_told"), [(500, False), (300, True)])
async def test_the_model_is_told_that_another_amount_was_not_paid(proxy, provider, cents, is_told):
    talk, order = await refunded(proxy, provider)
    provider.play(refunding({"order": order["order"].upper(), "cents": cents}), DONE)
    await talk.answer(FINE)
    told = results_in(provider.bodies[1])[-1][1]
    assert order["order"] in told and ("This call was not made" in told) == ("other arguments" in told) == is_told


async def test_a_stream_that_a_lock_may_change_names_its_request(proxy, provider, http):
    talk, _ = await refunded(proxy, provider)
    reply = await http.post(f"{proxy.url}/v1/chat/completions", json=talk.another().request() | {"stream": True})
    assert "was not run again" in await reply.text()
    assert (await events(http, proxy, "once:repeat"))[0]["request_id"] == reply.headers[ID]


async def test_values_stay_text_and_once_true_keeps_none(proxy, provider):
    tools = [REFUND, wire.tool("note")]
    provider.play(
        wire.Say(calls=[("refund", '{"order": "\\u001b[2J%s", "cents": 1}' % ("x" * 200)), ("note", '{"q": "hush"}')])
    )
    assert len((await Talk(proxy.url, tools=tools).ask()).calls) == 2
    said, _ = await cli(proxy, "locks")
    assert f"refund order=\\x1b[2J{'x' * 96}\n" in said and "  note\n" in said and "hush" not in said
    said, status = await cli(proxy, "locks", "refund", "A1")
    assert status == 1 and "NAME=VALUE" in said


async def test_a_redis_that_refuses_the_ledger_still_locks(provider, redis, http):
    command(redis, "ACL", "SETUSER", "default", "-@hash", "-@sortedset")
    async with Proxy(f"{provider.url}/v1", {"store": redis.url, "tools": {"refund": RULE}}) as proxy:
        talk, _ = await refunded(proxy, provider)
        assert "already called" in (await talk.answer(TIMEOUT)).text
        shown = await (await http.get(f"{proxy.ops}/status")).json()
        assert shown["store"]["up"] and "ACL" in shown["ledger"]["trouble"]
