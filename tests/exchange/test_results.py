"""A guess about a result destroys no data and takes no working tool away, on every API."""

import json

import pytest

from proxy.core.shortening.pager import PAGER
from tests.rig.talk import DONE, DOWN, FINE, TOOLS, Talk, offered, results_in
from tests.rig.wire import Say, call, tool

FRAMES = "".join(f'  File "/app/step{n}.py", line {n}, in run\n    return step()\n' for n in range(40))
TRACE = f"Traceback (most recent call last):\n{FRAMES}"
DETAILS = "\n".join(f"  at items[{n}].colour: expected red or blue" for n in range(50))
PROSE = " ".join(f"Detail {n} of the report." for n in range(300))
WHOLE = {
    "a ticket": f"Customer unable to log in since Tuesday. {PROSE}",
    "a ticket that quotes a frame": f"Error: HTTP 503 at login\n    at run (/srv/app.js:7:3)\n{PROSE}",
    "a refusal": f"ValidationError: 50 validation errors for Order\n{DETAILS}",
    "a long result": "x" * 120_000,
}
QUICK = {"defaults": {"breaker": {"min_calls": 1, "failures_per_sample": 1, "open_for": "1h"}}}


@pytest.fixture(params=["chat", "responses", "messages"])
def start(running, request):
    async def talk(policy=None):
        return Talk((await running(policy)).url, request.param)

    return talk


async def seen(talk, provider, result):
    provider.play(Say(calls=[("search", '{"q": "x"}', "one")]), DONE)
    await talk.ask()
    await talk.answer(result)
    return results_in(provider.bodies[-1])[-1][1]


async def gets_search(talk, provider):
    """Messages keeps a masked tool on offer, so the mask shows in whether the first call is delivered."""
    provider.play(call("search", dict.fromkeys(talk.tools[1]["parameters"]["properties"], "x")), DONE)
    return bool((await talk.ask()).calls)


@pytest.mark.parametrize("kind", WHOLE)
async def test_a_result_within_the_limit_that_is_no_certain_failure_is_whole(start, provider, kind):
    assert await seen(await start(), provider, WHOLE[kind]) == WHOLE[kind]


@pytest.mark.parametrize("in_json", [False, True])
async def test_bad_arguments_lose_only_their_frames(start, provider, in_json):
    refusal = TRACE + FRAMES + WHOLE["a refusal"]
    got = await seen(await start(), provider, json.dumps({"error": refusal}) if in_json else refusal)
    text = json.loads(got)["error"] if in_json else got
    assert text.endswith(WHOLE["a refusal"]) and "step" not in text and PAGER not in offered(provider.bodies[-1])


async def test_a_stack_trace_keeps_its_cause_and_needs_no_pager(start, provider):
    text = await seen(await start(), provider, f"{TRACE}ConnectionError: HTTP 503")
    assert len(text) <= 500 and "ConnectionError: HTTP 503" in text and PAGER not in offered(provider.bodies[-1])


async def test_a_failure_that_loses_more_than_frames_can_be_read_with_the_pager(start, provider):
    talk = await start({"defaults": {"patterns": {"tool_failure": ["^Outage"]}}})
    provider.play(Say(calls=[("search", '{"q": "x"}', "one")]), call(PAGER, {"result": "one", "offset": 0}), DONE)
    await talk.ask()
    await talk.answer(f"Outage. {PROSE}")
    (_, cut), (_, page) = results_in(provider.bodies[-1])
    assert len(cut) <= 500 and f"{PAGER} with result one" in cut and PROSE in page


async def test_is_error_makes_a_failure_certain(running, provider):
    url, failure = (await running()).url, f"{DOWN}. {PROSE}"
    assert await seen(Talk(url, "messages"), provider, failure) == failure
    assert len(await seen(Talk(url, "messages"), provider, {"content": failure, "is_error": True})) <= 500


@pytest.mark.parametrize(("queries", "kept"), [("abcdefgh", True), ("aaaaaaa", False)], ids=["others", "the same"])
@pytest.mark.parametrize(
    ("api", "stored"), [("chat", False), ("responses", False), ("responses", True), ("messages", False)]
)
async def test_not_found_spends_the_budget_only_for_a_repeated_call(running, provider, api, stored, queries, kept):
    talk = Talk((await running()).url, api)
    provider.play(*(Say(calls=[("search", json.dumps({"q": q}), f"c{n}")]) for n, q in enumerate(f"{queries}z")), DONE)
    await talk.ask()
    for _ in queries:
        talk.history = [] if stored else talk.history
        await talk.answer("Order not found", **{"previous_response_id": talk.last.id} if stored else {})
    assert bool(talk.last.calls) == kept


async def test_a_tool_with_other_parameters_has_its_own_breaker(running, start, provider, http):
    talk = await start(QUICK)
    await seen(talk, provider, DOWN)
    other = talk.another()
    other.tools = [TOOLS[0], tool("search", isbn="string")]
    assert await gets_search(other, provider) and not await gets_search(talk.another(), provider)
    proxy = await running(QUICK)
    async with http.get(f"http://127.0.0.1:{proxy.ops_port}/metrics") as reply:
        metrics = await reply.text()
    assert 'toolmend_breakers{state="open",tool="search"}' in metrics
    assert "search#" not in metrics + proxy.log.read_text()


async def test_a_success_of_the_other_tool_does_not_reset_the_count(start, provider):
    talk = await start({"defaults": {"breaker": {"window": 1, "min_calls": 1, "failures_per_sample": 2}}})
    for result in (DOWN, FINE, DOWN):
        one = talk.another()
        if result == FINE:
            one.tools = [tool("search", q="string", shelf="integer")]
        provider.play(call("search", {"q": "x"} | ({"shelf": 1} if result == FINE else {})), DONE)
        await one.ask()
        await one.answer(result)
    assert not await gets_search(talk.another(), provider)
