"""More tools than the provider takes, or than the window holds."""

import json

import pytest
from aiohttp import web

from proxy.core.shortlist.finder import FINDER
from tests.rig import wire
from tests.rig.small_window import SmallWindow
from tests.rig.talk import DONE, FINE, FORMS, Talk, offered

ABOUT = "Looks up one record of its kind in the archive, and gives all of its fields. " * 3
BERTH = wire.tool("reserveBerth", metres="integer") | {"description": "Holds a place in a harbour."}
MANY = [*(wire.tool(f"archive__get_kind{n}", key="string") | {"description": ABOUT} for n in range(200)), BERTH]
RESERVE, SEARCH = wire.call("reserveBerth", {"metres": 12}), wire.call(FINDER, {"query": "berths"})
SMALL = {"upstream": {"context_window": 8000}}
TOO_MANY = "Invalid 'tools': array too long. Expected an array with maximum length {}, but got {}."


def searcher(body):
    return RESERVE if "reserveBerth" in offered(body) else SEARCH


def capped(provider, say, most=128):
    async def handle(request):
        if (count := len(provider.bodies[-1]["tools"])) > most:
            return web.json_response({"error": {"message": TOO_MANY.format(most, count)}}, status=400)
        return await provider.answer(request, say(provider.bodies[-1]))

    return handle


def asking(talk, question):
    talk.history.append({"role": "user", "content": question})
    return talk


@pytest.mark.parametrize("cause", ["count", "window"])
@pytest.mark.parametrize(("api", "stream"), FORMS)
async def test_the_model_finds_a_tool_and_the_list_then_stands_still(running, provider, api, stream, cause):
    talk = Talk((await running()).url, api, stream, tools=MANY)
    provider.play(capped(provider, searcher, 64) if cause == "count" else SmallWindow(provider, 8000).saying(searcher))
    assert (await talk.ask()).calls == [("reserveBerth", {"metres": 12})] and len(provider.raw) == 3
    await talk.answer(FINE)
    await talk.answer(FINE)
    assert len(provider.raw) == 5 and provider.bodies[3]["tools"] == provider.bodies[4]["tools"]


async def test_a_later_question_changes_the_list_only_if_its_tool_is_missing(running, provider):
    talk, lists = Talk((await running(SMALL)).url, tools=MANY), []
    for question in ("Thanks.", "Reserve a berth.", "The berth, please."):
        provider.play(DONE)
        await asking(talk, question).ask()
        lists.append(offered(provider.bodies[-1]))
    assert "reserveBerth" not in lists[0] and "reserveBerth" in lists[1] and lists[1] == lists[2]


async def test_a_stored_conversation_keeps_its_list(running, provider):
    talk = asking(Talk((await running()).url, "responses", tools=MANY), "Reserve a berth.")
    provider.play(SmallWindow(provider, 8000).saying(wire.call("archive__get_kind0", {"key": "a"})))
    await talk.ask()
    first, talk.history = provider.bodies[-1]["tools"], []
    await talk.answer(FINE, previous_response_id=talk.last.id)
    assert "reserveBerth" in offered(provider.bodies[-1]) and provider.bodies[-1]["tools"] == first


async def test_forced_final_hosted_and_deferred_tools_stay(running, provider):
    talk = Talk((await running(SMALL | {"tools": {"archive__get_kind150": {"final": True}}})).url, "responses")
    tools = [{"type": "function"} | one for one in MANY]
    tools[160] |= {"defer_loading": True}
    provider.play(RESERVE)
    await talk.post(tools=[*tools, {"type": "web_search"}], tool_choice={"type": "function", "name": "reserveBerth"})
    names = offered(provider.bodies[0])
    assert {"reserveBerth", "archive__get_kind150", "archive__get_kind160", None} < set(names)
    assert FINDER not in names and len(names) < 20


async def test_an_unlisted_call_is_judged_by_its_schema_and_locked(running, provider):
    talk = Talk((await running(SMALL | {"tools": {"reserveBerth": {"once": True}}})).url, tools=MANY)
    provider.play(wire.call("reserveBerth", {"metres": "long"}), RESERVE)
    assert (await talk.ask()).calls == [("reserveBerth", {"metres": 12})]
    assert ["reserveBerth" in offered(body) for body in provider.bodies] == [False, True]
    assert not (await talk.another().post()).calls


async def test_tools_by_prompt_get_the_shortlist_and_the_finder(running, provider):
    talk = Talk((await running({"upstream": {"context_window": 8000, "tools": "prompt"}})).url, tools=MANY)
    said = ({"name": FINDER, "arguments": {"query": "harbour"}}, {"name": "reserveBerth", "arguments": {"metres": 12}})
    provider.play(*(wire.Say(f"<tool_call>{json.dumps(one)}</tool_call>") for one in said))
    assert (await talk.ask()).calls == [("reserveBerth", {"metres": 12})]
    assert [b"Holds a place" in sent for sent in provider.raw] == [False, True]


async def test_a_server_that_drops_in_silence_is_asked_again_with_a_shortlist(running, provider):
    async def ollama(_):
        reply = wire.chat_whole(wire.chat_message(DONE, 1), "stop")
        usage = {"prompt_tokens": 4000, "completion_tokens": 1, "total_tokens": 4001}
        return web.json_response(reply | {"system_fingerprint": "fp_ollama", "usage": usage})

    provider.loaded_models = [{"name": "tiny", "context_length": 4096}]
    provider.play(ollama, RESERVE)
    got = await asking(Talk((await running()).url, tools=MANY, model="tiny"), "Reserve a berth.").ask()
    assert got.calls and offered(provider.bodies[-1]) == ["reserveBerth", FINDER]


@pytest.mark.parametrize(("tools", "status"), [(MANY, 200), (MANY[:40], 400)])
async def test_a_coding_agent_gets_a_shortlist_only_where_compacting_can_not_help(running, provider, tools, status):
    talk = Talk((await running()).url, tools=tools).after(("archive__get_kind0", {"key": "a"}, "A row.\n" * 3000))
    provider.play(SmallWindow(provider, 8000).saying(DONE))
    assert (await talk.post(headers={"User-Agent": "opencode/1.0"})).status == status


@pytest.mark.parametrize("policy", [{}, {"upstream": {"fit": False}}])
async def test_endless_searches_and_fit_false_end_in_the_first_error(running, provider, policy):
    provider.play(capped(provider, lambda _: SEARCH))
    assert (await Talk((await running(policy)).url, tools=MANY).post()).error == TOO_MANY.format(128, 201)
    assert len(provider.raw) == (1 if policy else 11)


async def test_the_status_says_how_many_tools_were_left_out(running, provider, http):
    proxy = await running({"upstream": {"context_window": 8001}})
    provider.play(DONE)
    await Talk(proxy.url, tools=MANY).ask()
    status = await (await http.get(f"{proxy.ops}/status")).json()
    assert status["summary"]["enforce"]["shortlisted"] == 1 and "191 of 201 were left out" in status["notices"][-1]


async def test_tools_that_fit_without_their_escapes_are_left_alone(running, provider):
    tools = [one | {"description": "Находит запись. " * 12} for one in MANY[:40]]
    provider.play(DONE)
    await Talk((await running(SMALL)).url, tools=tools).post()
    assert len(provider.raw[0]) > 40_000 and len(provider.bodies[0]["tools"]) == 40


async def test_a_tool_that_the_history_refers_to_stays(running, provider):
    reference = {"content": [{"type": "tool_reference", "tool_name": "reserveBerth"}]}
    provider.play(DONE)
    await Talk((await running(SMALL)).url, "messages", tools=MANY).after(("archive__get_kind0", {}, reference)).post()
    assert "reserveBerth" in offered(provider.bodies[0])
