"""The model-labelled cases in tests/cases, and streams split at random."""

import json
import random

import pytest

from proxy.core.loop.commands import Ask
from proxy.core.policy.settings import Policy
from tests.rig import cases, wire
from tests.rig.offline import chat_result, exchange, payloads, prepared
from tests.rig.talk import check_events

pytestmark = pytest.mark.socket_free

# The labels say whether a text is a call. Only for a `read` tool is one with no marker taken without asking.
READS = Policy.model_validate({"defaults": {"effect": "read"}})
CALLS, STREAMS = cases("calls") + cases("text_calls"), cases("streams")
# The Responses API has no finish reason that could announce a call.
TEXTS = [
    case
    for case in CALLS
    if case["message"].get("content")
    and case["finish_reason"] != "tool_calls"
    and not case["message"].get("tool_calls")
]


def each(found):
    return pytest.mark.parametrize("case", found, ids=[case["id"] for case in found])


def events_of(case):
    steps = case.get("deltas") or wire.chat_steps(case["message"], case["finish_reason"])
    return wire.chat_events(steps, done=case.get("done", True))


def check(case, step, text, calls):
    assert isinstance(step, Ask) == (case["expect"] == "reprompt")
    wanted = [] if case["expect"] == "reprompt" else [(one["name"], one["arguments"]) for one in case["calls"]]
    assert [(name, json.loads(arguments)) for name, arguments in calls] == wanted
    if case["expect"] == "repair" and "content" in case:
        assert text.split() == (case["content"] or "").split()


@each(CALLS)
def test_a_whole_reply(case):
    sent = json.dumps(wire.chat_whole(case["message"], case["finish_reason"])).encode()
    got, step = exchange(case["tools"], [sent], stream=False, policy=READS)
    check(case, step, *(chat_result(got, False) if got else ("", [])))
    assert case["expect"] != "untouched" or got == sent


@each(CALLS + STREAMS)
def test_a_stream_however_its_bytes_are_split(case):
    events, dice = events_of(case), random.Random(case["id"])
    got, step = exchange(case["tools"], events, stream=True, policy=READS)
    check(case, step, *chat_result(got, True))
    assert case["expect"] != "untouched" or chat_result(got, True) == chat_result(b"".join(events), True)
    for size in (1, dice.randint(2, 400), 10**6):
        again, _ = exchange(case["tools"], wire.pieces(b"".join(events), size), stream=True, policy=READS)
        assert chat_result(again, True) == chat_result(got, True)


@each(TEXTS)
@pytest.mark.parametrize("size", [1, 7, 1000])
def test_text_on_the_responses_api(case, size):
    say = wire.Say(case["message"]["content"], cut=case["finish_reason"] == "length")
    got, step = exchange(case["tools"], wire.response_events(wire.response(say), size), True, "responses", READS)
    output = [] if isinstance(step, Ask) else check_events(payloads(got))["output"]
    text = "".join(part["text"] for item in output for part in item.get("content", ()))
    check(case, step, text, [(item["name"], item["arguments"]) for item in output if "call_id" in item])
    assert case["expect"] != "untouched" or text == say.text


@each(cases("histories"))
def test_a_refused_history_is_healed_with_nothing_lost(case):
    body = prepared({"messages": case["messages"]}, complaint="")
    assert wire.chat_refusal(body) is None
    assert all(json.dumps(said)[1:-1] in json.dumps(body) for said in case["keep"])
