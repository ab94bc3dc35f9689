import itertools
import json

import pytest

from proxy.core.history.replay import Replay
from proxy.core.policy.settings import Policy
from proxy.dialects.registry import CHAT, RESPONSES
from proxy.exchange.offline import prepare_offline
from tests.rig import wire
from tests.rig.talk import DOWN, FINE, TOOLS

READS = {"tools": {"search": {"effect": "read", "max_failures": 99}}}
ASK = {"role": "user", "content": "Look it up"}


def seen(messages, policy=READS):
    body = {"messages": messages, "tools": [{"type": "function", "function": one} for one in TOOLS]}
    context = prepare_offline(CHAT.read_request(json.dumps(body).encode()), Policy.model_validate(policy))
    return context.history, context


def round_of(calls, result, text=""):
    results = [{"role": "tool", "tool_call_id": one[2], "content": result} for one in calls]
    return [wire.chat_message(wire.Say(text, calls), 0), *results]


def run(turns, rewrite, policy=READS, width=1):
    """Who made each turn (m for the model, r for a replay), and the calls and results that the model saw."""
    messages, numbers, makers, views = [ASK], itertools.count(), "", []
    for turn in range(turns):
        history, context = seen(messages, policy)
        if isinstance(context.plan, Replay):
            makers, calls = makers + "r", [(one.name, one.arguments, one.id) for one in context.plan.calls]
        else:
            makers += "m"
            views.append(
                [getattr(one, "call_id", None) or getattr(one, "calls", None) for one in history.shown.history]
            )
            calls = [("search", json.dumps({"q": str(at)}), f"c{turn}_{at}") for at in range(width)]
        messages += round_of([(*one[:2], f"own{next(numbers)}") for one in calls] if rewrite else calls, DOWN)
    return makers, views


@pytest.mark.parametrize("width", [1, 2])
@pytest.mark.parametrize("rewrite", [False, True])
def test_four_of_ten_turns_are_replays_and_each_folds_the_same_ever_after(rewrite, width):
    makers, views = run(22, rewrite, width=width)
    assert makers == "mrrmrrmmmmmrrmrrmmmmmr"
    assert [len(view) for view in views] == [1 + turn * (1 + width) for turn in range(len(views))]
    assert all(later[: len(earlier)] == earlier for earlier, later in itertools.pairwise(views))


@pytest.mark.parametrize("rewrite", [False, True])
def test_the_agents_last_turn_is_the_models(rewrite):
    assert run(3, rewrite, READS | {"limits": {"agent_turns": 3}})[0] == "mrm"


def test_a_question_after_an_answer_starts_the_count_of_turns_again():
    failed, policy = round_of([("search", '{"q": "x"}', "a")], DOWN), READS | {"limits": {"agent_turns": 3}}
    earlier = [ASK, *round_of([("search", '{"q": "y"}', "b")], FINE)]
    assert not isinstance(seen([*earlier, *failed], policy)[1].plan, Replay)
    assert isinstance(seen([*earlier, *round_of([], "", "Done."), ASK, *failed], policy)[1].plan, Replay)


@pytest.mark.parametrize(
    ("name", "arguments", "text", "between", "replay"),
    [
        ("search", '{"q":"x"}', "", [], True),
        ("search", '{"q": "y"}', "", [], False),
        ("search", '{"q": "x"}', "Once more.", [], False),
        ("search", '{"q": "x"}', "", [ASK], False),
        ("book", '{"q": "x"}', "", [], False),
    ],
)
def test_only_a_bare_repeat_where_one_was_due_is_taken_for_a_replay(name, arguments, text, between, replay):
    first, second = round_of([(name, '{"q": "x"}', "a")], DOWN), round_of([(name, arguments, "b")], FINE, text)
    review = seen([ASK, *first, *between, *second])[0].review
    assert bool(review.rounds.replays) == review.rounds.ids_rewritten == replay


@pytest.mark.parametrize(("caller", "replays"), [({}, 1), ({"caller": {"type": "program", "caller_id": "p"}}, 0)])
def test_a_replay_keeps_its_namespace_and_a_programs_call_has_none(caller, replays):
    made = {"type": "function_call", "call_id": "a", "name": "search", "namespace": "web", "arguments": '{"q": "x"}'}
    items = [ASK, made | caller, {"type": "function_call_output", "call_id": "a", "output": DOWN} | caller]
    tools = [{"type": "namespace", "name": "web", "tools": [{"type": "function"} | wire.tool("search")]}]
    request = RESPONSES.read_request(json.dumps({"input": items, "tools": tools}).encode())
    plan = prepare_offline(request, Policy.model_validate(READS)).plan
    assert [one.namespace for one in getattr(plan, "calls", ())] == ["web"] * replays


def test_a_tool_behind_the_gateway_is_not_replayed():
    routed = {"tools": {"search": READS["tools"]["search"] | {"url": "http://127.0.0.1:9"}}}
    assert (run(3, False)[0], run(3, False, routed)[0]) == ("mrr", "mmm")
