"""A job that runs again, and whose model writes the same key, is never handed the last run's receipt unawares."""

import json

import pytest

from tests.rig import wire
from tests.rig.servers import answering
from tests.rig.talk import DONE, FORMS, Talk

PAID = '{"refund": "re_1", "status": "succeeded"}'
TOOLS = [wire.tool("refund", order="string", key="string"), wire.tool("mail")]


def refund(key):
    return wire.call("refund", {"order": "A1", "key": key})


@pytest.fixture(params=FORMS, ids=str)
async def night(running, provider, request):
    first = Talk((await running({"tools": {"refund": {"idempotency_arg": "key"}}})).url, *request.param, tools=TOOLS)

    async def run(*keys, then=DONE):
        """The UUID that the tool gets from a model that writes these keys in turn, and how often it was asked."""
        talk = first.another()
        talk.history = [{"role": "user", "content": "Run the nightly refund"}]
        provider.play(*map(refund, keys))
        [(_, arguments)] = (await talk.ask()).calls
        asked = provider.bodies
        provider.play(then)
        await talk.answer(PAID)
        return arguments["key"], asked

    return run


async def test_the_model_is_told_and_each_night_gets_a_key_of_its_own(night):
    first, _ = await night("key-1")
    (second, asked), (third, _) = [await night("key-1", "key-2") for _ in range(2)]
    assert len({first, second, third}) == 3 and len(asked) == 2
    assert "already succeeded" in (told := json.dumps(asked[1])) and "UTC" in told and first not in told


async def test_a_model_that_keeps_its_key_means_the_same_action(night):
    assert (await night("key-1"))[0] == (await night("key-1", "key-1"))[0]


async def test_a_run_that_stopped_short_of_its_answer_keeps_its_key(night):
    mail = wire.call("mail", {"q": "x"})
    await night("key-1")
    (first, _), (again, _) = [await night("key-1", "key-2", then=mail) for _ in range(2)]
    (other, _), (same, asked) = [await night("key-9", then=mail) for _ in range(2)]
    assert first == again and other == same and len(asked) == 1


@pytest.mark.parametrize("cause", ["several choices", "refused"])
async def test_if_the_model_cannot_be_told_the_agent_is(running, provider, cause):
    talk = Talk((await running({"tools": {"refund": {"idempotency_arg": "key"}}})).url, tools=TOOLS)
    again = talk.another()
    again.history = list(talk.history)
    provider.play(refund("key-1"), DONE)
    await talk.ask()
    await talk.answer(PAID)
    provider.play(refund("key-1"), answering(400, b'{"error": {"message": "unsupported parameter"}}'))
    got = await again.ask(n=2) if cause == "several choices" else await again.ask()
    assert not got.calls and "already succeeded with this key" in got.text
