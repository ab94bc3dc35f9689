from proxy.core.writes.once import OnceLock, WantedLock
from proxy.core.writes.refusals import Correctable
from proxy.state.stores.base import StoreUnavailable
from proxy.state.stores.memory import MemoryStore
from proxy.state.writes.once_locks import HeldLocks


class LosesAnAnswer(MemoryStore):
    has_lost = False

    async def lock(self, *given):
        taken = await super().lock(*given)
        if self.has_lost:
            return taken
        self.has_lost = True
        raise StoreUnavailable("no answer")


async def test_a_lock_whose_answer_was_lost_does_not_block_its_own_request():
    locks, wanted = (
        HeldLocks(LosesAnAnswer()),
        {"a-1": WantedLock(OnceLock("call", Correctable(), id="a-1"), 60, "old")},
    )
    assert not (await locks.take(wanted)).in_the_way
    assert await locks.take(wanted) is None
    assert "a-1" in (await locks.take(wanted)).in_the_way
