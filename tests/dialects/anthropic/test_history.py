"""Results, cache marks and system messages."""

import json

import pytest

from tests.rig.talk import CUT_OFF, DONE, DOWN, FINE, GOOD, result_block, results_in
from tests.rig.wire import Say

MARK = {"cache_control": {"type": "ephemeral"}}
LONG = "word " * 30_000
SEARCH = Say(calls=[("search", '{"q": "x"}', "one")])
BOTH = Say(calls=[*SEARCH.calls, ("book", '{"q": "x"}', "two")])


def text(words):
    return {"type": "text", "text": words}


def marks(body):
    return json.dumps(body).count("cache_control")


@pytest.mark.parametrize(
    "result", [{"content": LONG} | MARK, {"content": [text(LONG), text("end") | MARK]}], ids=["on", "in"]
)
async def test_a_cut_result_keeps_its_cache_mark(talk, provider, result):
    provider.play(SEARCH, DONE)
    await talk.ask()
    await talk.answer(result, system=[text("Be brief.") | MARK])
    assert marks(provider.bodies[1]) == 2 and len(provider.raw[1]) < len(LONG)


@pytest.mark.parametrize("marked", [{"content": DOWN} | MARK, {"content": [text(DOWN) | MARK]}], ids=["on", "in"])
@pytest.mark.parametrize("place", range(2))
async def test_the_cache_mark_of_a_folded_round_goes_to_the_kept_result(talk, provider, marked, place):
    provider.play(SEARCH, DONE)
    await talk.ask()
    for at in range(2):
        await talk.answer(marked if at == place else DOWN)
    await talk.answer(FINE)
    assert provider.bodies[1]["messages"][2:] == [{"role": "user", "content": [result_block("one", FINE) | MARK]}]


async def test_a_result_with_no_call_becomes_text_after_the_others_and_keeps_its_mark(talk, provider):
    provider.play(SEARCH, DONE)
    await talk.ask()
    talk.history.append({"role": "user", "content": [result_block("lost", "Stray.") | MARK, result_block("one", FINE)]})
    assert (await talk.ask()).text == "Done."
    assert b"Stray." in provider.raw[-1] and marks(provider.bodies[-1]) == 1


@pytest.mark.parametrize(
    ("result", "replayed"),
    [
        ({"content": "The index is resting.\nIts connection was reset by peer.", "is_error": True}, True),
        ({"content": "The index is resting.\nIts connection was reset by peer."}, False),
        ({"content": "Invalid arguments: q is too short", "is_error": True}, False),
        (
            {
                "content": "The user doesn't want to proceed with this tool use. The tool use was rejected.",
                "is_error": True,
            },
            False,
        ),
    ],
    ids=["flagged", "not flagged", "the model's fault", "the user's will"],
)
async def test_is_error_says_that_it_failed_and_the_words_say_why(talk, provider, result, replayed):
    provider.play(SEARCH, DONE)
    await talk.ask()
    assert bool((await talk.answer(result)).calls) == replayed


async def test_a_replay_that_worked_is_not_flagged_and_a_reprompt_is(talk, provider):
    provider.play(SEARCH, CUT_OFF, GOOD)
    await talk.ask()
    await talk.answer({"content": DOWN, "is_error": True})
    await talk.answer(FINE)
    results = [message["content"][0] for message in provider.bodies[-1]["messages"][2::2]]
    assert [one.get("is_error") for one in results] == [None, True]


async def test_results_and_words_in_one_message_stay_in_one_and_the_user_is_heard(talk, provider):
    provider.play(BOTH, DONE)
    await talk.ask()
    given = [result_block("one", DOWN), result_block("two", LONG), text("Stop searching.") | MARK]
    talk.history.append({"role": "user", "content": given})
    assert (await talk.ask()).text == "Done."
    failed, cut, words = provider.bodies[1]["messages"][2]["content"]
    assert (failed, words) == (given[0], given[2]) and len(cut["content"]) < len(LONG)


async def test_a_system_message_may_trail_the_results(talk, provider):
    provider.play(SEARCH, CUT_OFF, DONE)
    await talk.ask()
    note = {"role": "system", "content": "Mind the time."}
    for result in (DOWN, FINE):
        talk.history += [{"role": "user", "content": [result_block(talk.last.ids[0], result)]}, note]
        await talk.ask()
    assert talk.last.text == "Done." and results_in(provider.bodies[1]) == [("one", FINE)]
    assert [one["role"] for one in provider.bodies[1]["messages"]][:4] == ["user", "assistant", "user", "system"]
    assert provider.bodies[1]["messages"][-1] == note and provider.refused == []


def used(call_id):
    return {"type": "tool_use", "id": call_id, "name": "book", "input": {"q": "x"}}


@pytest.mark.parametrize("lost", [False, True], ids=["sound", "a result is missing"])
async def test_consecutive_assistant_messages_keep_their_order(talk, provider, lost):
    talk.history += [{"role": "assistant", "content": [block]} for block in (used("a"), text("And:"), used("b"))]
    talk.history.append({"role": "user", "content": [result_block(one, FINE) for one in "ab"[: 2 - lost]]})
    given = list(talk.history)
    await talk.ask()
    (sent,) = [body["messages"] for body in provider.bodies]
    assert sent[:4] == given[:4] and [one["tool_use_id"] for one in sent[4]["content"]] == ["a", "b"]
    assert (sent == given) != lost and provider.refused == []


async def test_a_tool_that_a_compaction_block_adds_is_not_unknown(talk, provider):
    tool = {"type": "tool_definition", "definition": {"name": "lookup", "input_schema": {"type": "object"}}}
    block = {"type": "compaction", "content": "So far.", "tool_changes": [{"type": "tool_addition", "tool": tool}]}
    talk.history += [{"role": "assistant", "content": [block]}, {"role": "user", "content": "Go on."}]
    provider.play(Say(calls=[("lookup", "{}", "one")]), DONE)
    assert (await talk.ask()).calls == [("lookup", {})] and len(provider.bodies) == 1
