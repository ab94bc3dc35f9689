"""A key that the model wrote, through real proxies."""

import asyncio
import uuid

import pytest

from tests.rig.servers import Proxy
from tests.rig.talk import DONE, DOWN, Talk
from tests.rig.wire import call, tool

POLICY = {"tools": {"pay": {"idempotency_arg": "key"}}}
TOOLS = [tool("pay", cents="integer", key="string")]
PAID = '{"paid": true}'
LONG = "New task:\n" + "Mind the rules. " * 500


def pay(key="key-123", cents=5):
    return call("pay", {"cents": cents, "key": key})


def key_of(got):
    return str(uuid.UUID(got.calls[0][1]["key"]))


async def opened_with(talk, text):
    talk = talk.another()
    talk.history = [{"role": "user", "content": text}]
    return key_of(await talk.ask())


@pytest.fixture
async def talk(running, provider):
    provider.play(pay())
    return Talk((await running(POLICY)).url, tools=TOOLS)


async def test_a_repeated_key_is_one_uuid_whatever_the_results_say(talk):
    first = key_of(await talk.ask())
    assert {key_of(await talk.answer(result)) for result in ("'refund_id'", PAID, DOWN)} == {first}
    talk.history[0]["content"] = "A summary in place of the first message"
    assert key_of(await talk.answer(PAID)) == first


async def test_a_key_that_took_over_an_open_uuid_keeps_it(talk, provider):
    provider.play(pay("a"), pay("b"), pay("b"), pay("c"), pay("c", cents=6))
    keys = [key_of(await talk.ask())] + [key_of(await talk.answer(result)) for result in (DOWN, PAID, PAID, PAID)]
    assert keys[0] == keys[1] == keys[2] and len(set(keys)) == 3


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ("Pay A1", "Pay A1\nError: timed out", True),
        ("Pay A1", "Pay A1 Error: timed out", True),
        (LONG + "\nError: timed out", LONG, True),
        ("Pay A1", "Pay A2", False),
        (LONG + "Pay A1", LONG + "Pay A2", False),
    ],
    ids=["new line", "same line", "shrunk", "other", "other at the end"],
)
async def test_conversations_share_a_uuid_only_if_one_text_extends_the_other(talk, first, second, same):
    keys = [await opened_with(talk, text) for text in (first, second, first, second)]
    assert (keys[0] == keys[1]) == same and keys[:2] == keys[2:]


async def test_a_copied_uuid_is_kept_but_never_for_another_caller(talk, running, provider):
    stranger = Talk((await running(POLICY)).url, tools=TOOLS)
    first = await opened_with(talk, "Pay A1")
    assert await opened_with(stranger, "Pay A1") != first
    provider.play(pay(first))
    assert await opened_with(talk, "All that is left of the history") == first != await opened_with(stranger, "Pay A1")


async def test_a_replica_with_no_record_gives_the_same_uuid(talk, running):
    other = Talk((await running(POLICY | {"scope": "global"})).url, key=talk.key, tools=TOOLS)
    assert await opened_with(talk, LONG) == await opened_with(other, LONG + "\nError: timed out")


@pytest.mark.parametrize("by_conversation", [False, True])
async def test_a_stored_conversation_keeps_its_uuid_and_another_gets_its_own(talk, provider, by_conversation):
    async def keys_of(one):
        def link():
            return {"conversation": name} if by_conversation else {"previous_response_id": one.last.id}

        one.api, name = "responses", uuid.uuid4().hex
        provider.play(DONE, pay(), DONE, pay())
        await one.ask(**link() if by_conversation else {})
        keys = set()
        for text in ("Pay", "Once more"):
            one.history = [{"role": "user", "content": text}]
            keys.add(key_of(await one.ask(**link())))
            one.history = []
            await one.answer(PAID, **link()) if text == "Pay" else None
        return keys

    first, second = await keys_of(talk), await keys_of(talk.another())
    assert len(first) == len(second) == 1 and first != second


async def test_replicas_that_share_redis_agree_on_conversations_that_race(provider, redis):
    provider.play(pay())
    options = f"{provider.url}/v1", POLICY, "--store", redis.url
    async with Proxy(*options) as one, Proxy(*options) as two:
        talks = [Talk(proxy.url, key="sk-shared", tools=TOOLS) for proxy in (one, two)]
        first = await asyncio.gather(*(opened_with(talks[at % 2], f"Task:\nPay {at}.") for at in range(6)))
        again = [await opened_with(talks[1 - at % 2], f"Task:\nPay {at}. Timed out") for at in range(6)]
    assert first == again and len(set(first)) == 6
