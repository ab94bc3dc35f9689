"""Stalls, and re-prompts that are held to a schema, on every API. In Messages no re-prompt is constrained."""

import json
import uuid

import pytest

from tests.rig.servers import answering
from tests.rig.talk import CUT_OFF, DONE, FINE, FORMS, GOOD, OPENAI_FORMS, PARIS, TOOLS, Talk, grammar_in
from tests.rig.wire import Say, call

WANTED = [("get_weather", PARIS)]
MISSING, MISTYPED = call("get_weather", {"city": "Paris"}), call("get_weather", {"city": "Paris", "days": "few"})
READS = {"tools": {"get_weather": {"effect": "read"}, "search": {"effect": "read"}}}
constrained = pytest.mark.parametrize("form", OPENAI_FORMS, ids=str)


def in_json(arguments=PARIS):
    return Say(json.dumps({"name": "get_weather", "arguments": arguments}))


@pytest.fixture(params=FORMS, ids=str)
def form(request):
    return request.param


@pytest.fixture
async def start(running, form):
    async def talk(policy=None):
        """With a model that nothing has been learnt about."""
        return Talk((await running(policy)).url, *form, model=uuid.uuid4().hex)

    return talk


def ways(provider):
    return [
        "json_schema" if grammar_in(one) else "tool_choice" if "tool_choice" in one else None for one in provider.bodies
    ]


@pytest.mark.parametrize("stall", [Say(), Say("\n", reasoning="Hm.")], ids=["empty", "reasoning"])
async def test_an_empty_reply_is_asked_again_freely_and_delivered_in_the_end(start, provider, stall):
    provider.play(stall, GOOD)
    assert (await (await start()).ask()).calls == WANTED and not provider.refused
    provider.play(stall)
    got = await (await start()).ask()
    assert (got.text.strip(), got.calls, ways(provider)) == ("", [], [None] * 3)


async def test_an_answer_or_the_token_limit_costs_no_second_call(start, provider):
    for say in (Say("Which Paris?"), Say(reasoning="Hm", cut=True)):
        provider.play(say, GOOD)
        assert not (await (await start(READS)).ask()).calls and len(provider.raw) == 1


async def test_text_where_a_call_is_required_is_asked_again(start, provider):
    provider.play(Say("Sunny."), GOOD)
    assert (await (await start()).ask(tool_choice="required")).calls == WANTED


@pytest.mark.parametrize(
    ("second", "text"), [(Say(), ""), (DONE, "Done."), (GOOD, "")], ids=["twice", "answer", "write"]
)
async def test_silence_after_a_result_is_asked_once_for_an_answer(start, provider, second, text):
    talk = await start()
    provider.play(GOOD, Say(), second)
    await talk.ask()
    got = await talk.answer(FINE)
    asks = talk.api != "messages"  # there an empty `end_turn` after a result is a finished turn
    assert (got.text, got.calls, ways(provider)) == (text * asks, [], [None] * (2 + asks))


async def test_a_client_that_takes_one_call_gets_one(start, provider):
    other = call("book", {"q": "x"}).calls
    for calls, asked in ((GOOD.calls * 2, 1), (GOOD.calls + other, 3)):
        provider.play(Say(calls=calls))
        assert (await (await start()).ask(parallel_tool_calls=False)).calls == WANTED and len(provider.raw) == asked


@constrained
async def test_a_named_tool_is_forced_unless_a_write_lacks_a_value(start, provider):
    provider.play(MISTYPED, GOOD)
    await (await start()).ask()
    assert ways(provider) == [None, "tool_choice"]
    provider.play(MISSING, Say('{"answer": "For how many days?"}'))
    assert (await (await start()).ask()).text == "For how many days?" and ways(provider) == [None, "json_schema"]


@constrained
async def test_a_grammars_json_is_a_call_and_never_text(start, provider):
    talk = await start()
    provider.play(MISSING, in_json(), DONE)
    got = await talk.ask()
    assert (got.text, got.calls, got.tokens) == ("", WANTED, 200) and "search" not in json.dumps(
        grammar_in(provider.bodies[1])
    )
    assert (await talk.answer(FINE)).text == "Done."
    provider.play(CUT_OFF, MISSING, Say('{"name": "get_wea', cut=True))
    assert "name" not in (await (await start({"repair": {"on_exhausted": "pass"}})).ask()).text


async def test_a_batch_and_a_cut_off_call_get_no_constraint(start, provider):
    for say in (CUT_OFF, Say(calls=MISTYPED.calls + GOOD.calls)):
        provider.play(say, GOOD)
        assert (await (await start()).ask()).calls == WANTED and ways(provider) == [None, None]


@pytest.mark.parametrize(
    "failure", [MISTYPED, answering(400, {"error": {"message": "No."}})], ids=["ignored", "refused"]
)
@constrained
async def test_a_way_that_fails_costs_no_reprompt_and_is_not_tried_again(start, provider, failure):
    talk = await start({"repair": {"reprompts": 1}})
    provider.play(MISTYPED, failure, in_json())
    assert (await talk.ask()).calls == WANTED and ways(provider) == [None, "tool_choice", "json_schema"]
    provider.play(MISTYPED, in_json())
    assert (await talk.another().ask()).calls == WANTED and ways(provider) == [None, "json_schema"]


@constrained
async def test_a_schema_that_cannot_be_compiled_falls_back_to_a_plain_reprompt(start, provider):
    provider.play(MISSING, answering(500, {"error": {"message": "cannot compile"}}), GOOD)
    assert (await (await start()).ask()).calls == WANTED and ways(provider) == [None, "json_schema", None]


@pytest.mark.parametrize(("second", "calls"), [(PARIS, WANTED), (PARIS | {"days": 4}, [])], ids=["agree", "differ"])
@constrained
async def test_a_grammar_chooses_only_among_reads_and_only_if_two_samples_agree(start, provider, second, calls):
    provider.play(Say(), Say(), in_json(), in_json(second))
    got = await (await start(READS)).ask()
    grammar = json.dumps(grammar_in(provider.bodies[2]))
    assert (got.text, got.calls) == ("", calls) and [one["name"] in grammar for one in TOOLS] == [True, True, False]


async def test_constraints_can_be_turned_off(start, provider):
    provider.play(MISTYPED, GOOD)
    await (await start({"upstream": {"constrain": "never"}})).ask()
    assert ways(provider) == [None, None]


@pytest.mark.parametrize("chosen", [Say('{"name": "book", "arguments": {"q": "x"}}'), call("book", {"q": "x"})])
@constrained
async def test_a_grammar_that_is_not_enforced_cannot_choose_a_write(start, provider, chosen):
    provider.play(Say(), Say(), chosen)
    got = await (await start(READS)).ask()
    assert (got.text, got.calls) == ("", [])


@pytest.mark.parametrize("written", ['<think>Hm.</think>\n{"answer": "Hi"}', '```\n{"answer": "Hi"}\n```'])
@constrained
async def test_a_grammars_answer_is_read_through_a_thought_or_a_fence(start, provider, written):
    provider.play(MISSING, Say(written))
    assert (await (await start()).ask()).text == "Hi"


async def test_text_that_stays_where_a_call_is_required_is_said_once(start, provider):
    provider.play(DONE)
    assert (await (await start()).ask(tool_choice="required")).text == "Done."


async def test_the_first_of_several_calls_is_not_lost_to_an_answer(start, provider):
    provider.play(Say(calls=GOOD.calls + call("book", {"q": "x"}).calls), DONE)
    assert (await (await start()).ask(parallel_tool_calls=False)).calls == WANTED


@pytest.mark.parametrize("form", [("messages", False), ("messages", True)], ids=str)
@pytest.mark.parametrize("constrain", ["auto", "tool_choice", "json_schema"])
async def test_in_messages_a_reprompt_changes_only_the_history(start, provider, constrain):
    for bad in (MISSING, MISTYPED, Say()):
        provider.play(bad, bad, GOOD)
        assert (await (await start(READS | {"upstream": {"constrain": constrain}})).ask()).calls == WANTED
        first, *later = (body | {"messages": None} for body in provider.bodies)
        assert later == [first] * 2 and not provider.refused
