"""The memory budget: who waits, who is refused, and that an admitted request always gets its reply."""

import asyncio

import pytest

from proxy.core.errors import ProxyError
from proxy.core.policy.settings import Limits
from proxy.http.memory import MemoryBudget, MemoryShare
from tests.rig.servers import answering
from tests.rig.talk import DONE, Talk

MB = 1_000_000


def shares(count, **limits):
    budget = MemoryBudget(Limits.model_validate({"memory": "210MB"} | limits))  # 48 MB of it are for work
    return budget, [MemoryShare(budget) for _ in range(count)]


async def test_large_requests_wait_in_turn_and_small_ones_pass_them():
    budget, (first, second, third, small) = shares(4)
    await first.for_work(40 * MB)
    waiting = [asyncio.create_task(second.for_work(40 * MB)), asyncio.create_task(third.for_work(5 * MB))]
    await asyncio.sleep(0)
    await small.for_work(1000)
    assert not any(task.done() for task in waiting)
    first.release()
    await asyncio.gather(*waiting)
    assert budget.pools["work"].used == 45 * MB + 1000


async def test_one_that_waits_too_long_gets_503_and_holds_nothing():
    budget, (first, second) = shares(2, client_timeout="1ms")
    await first.for_work(40 * MB)
    with pytest.raises(ProxyError) as refused:
        await second.for_work(40 * MB)
    first.release()
    assert (refused.value.status, budget.pools["work"].used, len(budget.pools["work"].waiting)) == (503, 0, 0)


async def test_replies_that_outgrow_their_pool_all_finish_and_are_never_refused():
    budget, readers = shares(8, client_timeout="1ms")
    most = 0

    async def read(share):
        nonlocal most
        for size in range(MB, 6 * MB, MB):
            await share.for_reply(size)
            most = max(most, budget.pools["replies"].used)
            await asyncio.sleep(0)
        share.release()

    await asyncio.wait_for(asyncio.gather(*map(read, readers)), 5)
    assert budget.pools["replies"].used == 0 and most <= budget.pools["replies"].capacity + 25 * MB


async def test_a_request_that_can_never_fit_gets_413_and_a_large_answer_of_a_write_arrives(running, provider, http):
    proxy = await running({"limits": {"memory": "130MB"}, "tools": {"export": {"url": f"{provider.url}/backend"}}})
    talk = Talk(proxy.url)
    provider.play(DONE)
    talk.history[0]["content"] = "a" * 3 * MB
    with pytest.raises(talk.sdk.APIStatusError, match=r"limits\.memory") as refused:
        await talk.ask()
    assert refused.value.status_code == 413 and not provider.raw
    provider.backend = answering(200, b"x" * 5 * MB)
    async with http.post(f"{proxy.url}/tools/export") as reply:
        assert (reply.status, len(await reply.read())) == (200, 5 * MB)
