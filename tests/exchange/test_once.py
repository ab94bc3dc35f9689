"""Writes under `once`, through model traffic and through the gateway."""

import asyncio
import json
import sqlite3
import sys
import uuid
from contextlib import closing
from pathlib import Path

import pytest
from aiohttp import web

from proxy.server import policy_file
from tests.rig import ROOT, wire
from tests.rig.servers import Proxy, answering, streaming, until
from tests.rig.talk import DONE, FORMS, Talk, results_in

REFUND = wire.tool("refund", order="string", cents="number")
RULE = {"once": {"by": ["order"]}}
POLICY = {"tools": {"refund": RULE}}
TIMEOUT, INVALID = "Error: the request timed out", "Error: HTTP 422: cents must be below 100"


def new_order():
    return {"order": uuid.uuid4().hex, "cents": 500}


def refunding(*orders):
    return wire.Say(calls=[("refund", json.dumps(one)) for one in orders])


async def refunded(proxy, provider, api="chat", stream=False):
    """A conversation in which a new order's refund has just been delivered."""
    talk, order = Talk(proxy.url, api, stream, tools=[REFUND]), new_order()
    provider.play(refunding(order))
    assert (await talk.ask()).calls == [("refund", order)]
    return talk, order


async def events(http, proxy, action):
    return await (await http.get(f"{proxy.ops}/events", params={"action": action})).json()


async def toolmend(proxy, *words):
    pipe = asyncio.subprocess.PIPE
    command = sys.executable, "-m", "proxy", *words
    process = await asyncio.create_subprocess_exec(*command, env=proxy.env, cwd=ROOT, stdout=pipe, stderr=pipe)
    return b"".join(await process.communicate()).decode(), process.returncode


@pytest.mark.parametrize(("api", "stream"), FORMS)
async def test_the_model_is_told_of_a_repeat_and_the_agent_never_gets_it(running, provider, api, stream):
    talk, order = await refunded(await running(POLICY), provider, api, stream)
    provider.play(refunding(order | {"cents": 500.0}), DONE)
    assert (await talk.answer(TIMEOUT)).text == "Done."
    told = str(results_in(provider.bodies[1])[-1][1])
    assert f'already called for order "{order["order"]}" at 2' in told and "outcome is unknown" in told
    provider.play(refunding(order))
    got = await talk.another().ask()
    assert not got.calls and "was not run again" in got.text and len(provider.raw) == 2


@pytest.mark.parametrize(
    ("result", "change", "goes_through"),
    [
        (INVALID, {"cents": 50}, True),
        ('{"status": 400, "error": {"param": "cents", "message": "Too much."}}', {"cents": 50}, True),
        (INVALID, {}, False),
        (INVALID, {"note": "again"}, False),
        ("Error: HTTP 400 Bad Request", {"cents": 50}, False),
        ("Error: HTTP 409: cents were already refunded", {"cents": 50}, False),
        ("Error: invalid cents", {"cents": 50}, False),
        ("Error executing tool refund: HTTPStatusError: Client error '422 Unprocessable' cents", {"cents": 50}, True),
        ('{"error": {"message": "Too many cents.", "status": 422}}', {"cents": 50}, True),
        ("Error: refund re_81 was issued, but the receipt failed: HTTP 422: invalid cents", {"cents": 50}, False),
        ("Error: paid; HTTP 422: invalid cents", {"cents": 50}, False),
        ('{"error": "Paid, and then the receipt got HTTP 422: invalid cents"}', {"cents": 50}, False),
        ('{"error": "Paid, and then the receipt got HTTP 422: invalid cents", "code": 422}', {"cents": 50}, False),
        ("Refunded 400 cents with status 200", {"cents": 50}, False),
    ],
)
async def test_only_a_correction_goes_through(running, provider, result, change, goes_through):
    talk, order = await refunded(await running(POLICY), provider)
    provider.play(refunding(order | change))
    assert bool((await talk.answer(result)).calls) == goes_through


@pytest.mark.parametrize(("first", "again"), [(4.5, "4.50"), ("10.5", "10.50"), ("16", "16.00")])
async def test_an_amount_is_one_key_as_a_number_and_as_text(running, provider, first, again):
    tool = {"name": "pay", "parameters": {"properties": {"amount": {"type": ["number", "string"]}}}}
    talk = Talk((await running({"tools": {"pay": {"once": True}}})).url, tools=[tool])
    provider.play(wire.call("pay", {"amount": first}), wire.call("pay", {"amount": again}), DONE)
    assert (await talk.ask()).calls and not (await talk.answer(TIMEOUT)).calls


async def test_a_correction_is_locked_in_its_turn(running, provider):
    talk, order = await refunded(await running(POLICY), provider)
    provider.play(refunding(order | {"cents": 50}))
    await talk.answer(INVALID)
    resent = talk.another()
    resent.history = talk.history[:-1]  # it still ends in the first call's refusal
    provider.play(refunding(order | {"cents": 40}))
    assert not (await resent.ask()).calls and not (await talk.answer(TIMEOUT)).calls


@pytest.mark.parametrize(("result", "goes_through"), [(INVALID, True), (TIMEOUT, False)])
async def test_it_holds_in_a_stored_conversation(running, provider, result, goes_through):
    talk, order = await refunded(await running(POLICY), provider, "responses")
    talk.history.clear()
    provider.play(refunding(order | {"cents": 50}))
    assert bool((await talk.answer(result, previous_response_id=talk.last.id)).calls) == goes_through


async def test_a_batch_takes_all_its_locks_or_none(running, provider):
    talk, order = await refunded(await running(POLICY), provider)
    provider.play(refunding(other := new_order(), order))
    assert not (await talk.another().ask()).calls
    provider.play(refunding(other, other | {"cents": 1}), refunding(other, other))
    assert (await talk.another().ask()).calls == [("refund", other)]


@pytest.mark.parametrize("repair", [{"reprompts": 0}, {"on_exhausted": "pass"}, {}])
@pytest.mark.parametrize(
    "way",
    [
        lambda order: refunding(order | {"cents": "many"}),
        lambda order: wire.Say(calls=[("refund", json.dumps(order)), ("refund", '{"order": "B')]),
        lambda order: wire.Say(calls=[("functions.Refund", repr(order)), ("nothing such", "{")]),
        lambda order: wire.Say(f"<tool_call>{json.dumps({'name': 'refund', 'arguments': order})}</tool_call>"),
    ],
)
async def test_no_broken_reply_gets_past_it(running, provider, repair, way):
    talk, order = await refunded(await running(POLICY | {"repair": repair}), provider)
    provider.play(way(order))
    assert not (await talk.another().post()).calls


async def test_of_several_choices_one_gets_the_call(running, provider):
    reply = wire.chat_whole(wire.chat_message(refunding(new_order()), 1), "tool_calls")
    provider.play(answering(200, reply | {"choices": [reply["choices"][0] | {"index": at} for at in range(2)]}))
    got = await Talk((await running(POLICY)).url, tools=[REFUND]).post(n=2)
    assert [bool(one["message"].get("tool_calls")) for one in json.loads(got.raw)["choices"]] == [True, False]


async def test_what_cannot_be_inspected_is_refused_only_if_it_has_such_a_tool(running, provider):
    proxy = await running(POLICY)
    assert (await Talk(proxy.url, tools=[]).post(functions=[REFUND])).status == 502
    assert (await Talk(proxy.url, "responses", tools=[REFUND]).post(background=True)).status == 502
    assert (await Talk(proxy.url, "responses", tools=[]).post(background=True, prompt={"id": "p"})).status == 502
    assert not provider.raw
    assert (await Talk(proxy.url).post(functions=[wire.tool("search")])).status == 200
    provider.play(answering(200, b"not JSON"))
    assert (await Talk(proxy.url, tools=[REFUND]).post()).status == 502


@pytest.mark.parametrize("stream", [False, True])
async def test_a_failed_response_does_not_carry_a_repeat(running, provider, stream):
    talk, order = await refunded(await running(POLICY), provider, "responses", stream)
    failed = wire.response(refunding(order)) | {"status": "failed", "error": {"code": "server_error", "message": "Oh."}}
    provider.play(streaming(wire.response_events(failed)) if stream else answering(200, failed))
    got = await talk.another().post()
    assert order["order"] not in str(got.raw) and ("Oh." in str(got.raw) if stream else got.status == 502)


@pytest.mark.parametrize(("api", "stream"), FORMS)
@pytest.mark.parametrize("then", [answering(400, {"error": {"message": "No."}}), wire.Say("")], ids=["400", "silence"])
async def test_the_agent_gets_the_explanation_if_telling_the_model_leads_nowhere(running, provider, api, stream, then):
    talk, order = await refunded(await running(POLICY), provider, api, stream)
    provider.play(refunding(order), then)
    got = await talk.answer(TIMEOUT)
    assert not got.calls and "was not run again" in got.text


@pytest.mark.parametrize(
    ("key", "name", "repeats"),
    [("refund", "refund", 0), ("refund", "shop_refund", 1), ("mcp:shop/refund", "refund", 1)],
)
async def test_a_repeat_is_left_to_the_mcp_gateway_only_if_it_goes_there(running, provider, http, key, name, repeats):
    async def shop(_):
        listed = {"tools": [{"name": "refund", "inputSchema": REFUND["parameters"]}]}
        return web.json_response({"jsonrpc": "2.0", "id": 1, "result": listed})

    provider.backend = shop
    proxy = await running({"tools": {key: RULE}, "mcp": {"shop": {"url": f"{provider.url}/backend"}}})
    await (await http.post(f"{proxy.url}/mcp/shop", json={"jsonrpc": "2.0", "id": 1, "method": "tools/list"})).read()
    provider.play(wire.call(name, new_order()))
    talk = Talk(proxy.url, tools=[REFUND | {"name": name}])
    assert [len((await talk.another().ask()).calls) for _ in range(2)] == [1, repeats]


async def test_a_repeat_is_withheld_when_its_tool_is_no_longer_on_offer(running, provider):
    talk, order = await refunded(await running(POLICY), provider)
    talk.tools = []
    provider.play(answering(200, wire.chat_whole(wire.chat_message(refunding(order), 2), "tool_calls")))
    got = await talk.answer(TIMEOUT)
    assert not got.calls and "was not run again" in got.text


async def test_a_missing_key_is_asked_for_and_an_undeclared_one_is_shown(running, provider, http):
    proxy, order = await running(POLICY), new_order()
    optional = REFUND | {"parameters": REFUND["parameters"] | {"required": []}}
    provider.play(refunding({"cents": 5}), refunding(order))
    assert (await Talk(proxy.url, tools=[optional]).ask()).calls == [("refund", order)]
    provider.play(refunding({"cents": 5}))
    assert not (await Talk(proxy.url, tools=[wire.tool("refund", cents="number")]).ask()).calls
    assert (await events(http, proxy, "once:undeclared"))[0]["detail"] == "order"
    assert "`once` goes by" in str((await (await http.get(f"{proxy.ops}/status")).json())["notices"])


async def test_only_a_header_keeps_tenants_apart(running, provider):
    proxy = await running(POLICY | {"scope": "header:X-Tenant"})
    provider.play(refunding(new_order()))
    asked = [await Talk(proxy.url, tools=[REFUND]).ask(extra_headers={"X-Tenant": name}) for name in "aba"]
    assert [len(got.calls) for got in asked] == [1, 1, 0]


async def test_an_operator_sees_an_unknown_outcome_and_releases_it(running, provider, http):
    proxy = await running(POLICY)
    talk, order = await refunded(proxy, provider)
    assert not (await talk.answer(TIMEOUT)).calls
    (unknown, *_), (repeat, *_) = [await events(http, proxy, f"once:{rule}") for rule in ("unknown", "repeat")]
    assert unknown["detail"] == repeat["detail"]
    assert (await toolmend(proxy, "release", unknown["detail"]))[1] == 0
    said, status = await toolmend(proxy, "release", unknown["detail"])
    assert status == 1 and "released already" in said
    assert (await talk.another().ask()).calls == [("refund", order)]


async def test_a_lock_is_freed_if_the_agent_has_left(provider):
    order, asked = new_order(), asyncio.Event()

    async def model(request):
        asked.set()
        return await provider.answer(request, refunding(order))

    provider.play(model)
    async with Proxy(f"{provider.url}/v1", POLICY) as proxy:
        path = Path(proxy.env["XDG_STATE_HOME"], "toolmend", "state.db")
        with closing(sqlite3.connect(path, isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")  # so that the agent leaves while the lock is being taken
            leaving = asyncio.create_task(Talk(proxy.url, tools=[REFUND]).post())
            await asked.wait()
            await asyncio.sleep(0.2)
            leaving.cancel()
            await asyncio.sleep(0.2)
        assert await until(lambda: got_call(proxy))


async def got_call(proxy):
    return (await Talk(proxy.url, tools=[REFUND]).post()).calls


async def test_replicas_share_the_lock_and_withhold_while_the_store_is_down(provider, redis):
    policy, upstream = POLICY | {"store": redis.url}, f"{provider.url}/v1"
    async with Proxy(upstream, policy) as one, Proxy(upstream, policy) as other:
        provider.play(refunding(new_order()))
        got = await asyncio.gather(*(got_call(proxy) for proxy in (one, other) * 8))
        assert sum(map(len, got)) == 1
        redis.process.kill()
        provider.play(refunding(new_order()))
        assert "can't be checked" in (await Talk(one.url, tools=[REFUND]).post()).text


async def test_shadow_mode_reports_a_repeat_and_the_draft_proposes_once(running, provider, http):
    guarded, plain = await running(POLICY | {"mode": "shadow"}), await running({"mode": "shadow"})
    for proxy in (guarded, plain):
        talk, order = await refunded(proxy, provider)
        assert (await talk.answer(TIMEOUT)).calls == [("refund", order)]
    assert "would have withheld" in (await until(lambda: events(http, guarded, "once:repeat")))[0]["text"]

    async def draft():
        return "# once: true" in await (await http.get(f"{plain.ops}/suggest")).text()

    await until(draft)


async def test_the_gateway_locks_on_the_same_values_and_gives_the_stored_answer(running, provider, http):
    proxy = await running({"tools": {"refund": RULE | {"url": f"{provider.url}/backend"}}})
    url, order, paid = f"{proxy.url}/tools/refund", new_order(), []

    async def payments(request):
        paid.append(await request.content.read())
        return web.Response(status=422, text="cents is too high") if len(paid) == 1 else web.Response(text="Paid.")

    provider.backend = payments
    assert (await http.post(url, json=order)).status == 422
    corrected = order | {"cents": 50}
    sent = [{"json": corrected}, {"data": corrected}, {"json": order | {"cents": 51}}, {"json": {"cents": 1}}]
    assert [(await http.post(url, **one)).status for one in sent] == [200, 422, 422, 400]
    again = await http.post(url, json={"cents": 50.0, "order": order["order"]}, headers={"Idempotency-Key": "new"})
    assert await again.text() == "Paid." and len(paid) == 2
    assert (await toolmend(proxy, "release", (await events(http, proxy, "gateway:repeat"))[0]["detail"], "--force"))[
        1
    ] == 0
    assert (await http.post(url, json=corrected)).status == 200 and len(paid) == 3
    provider.play(refunding(order))
    assert [len(await got_call(proxy)) for _ in range(2)] == [1, 1]


@pytest.mark.parametrize(
    ("entry", "complaint"),
    [
        ("{once: true, effect: read}", "effect: read"),
        ("{once: true, idempotency_arg: key}", "only one"),
        ("{once: {by: []}}", "by"),
        ("{once: order_id}", "once"),
        ("{once: }", "once is empty"),
    ],
)
def test_check_refuses_what_cannot_work(entry, complaint):
    with pytest.raises(policy_file.PolicyError, match=complaint):
        policy_file.parse(f"tools:\n  refund: {entry}".encode(), "policy.yaml", {})
