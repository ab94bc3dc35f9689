"""The last look at a reply before it leaves, for writes that must not run twice."""

from proxy.core.loop.commands import Deliver, Guarded, Steps
from proxy.core.loop.context import LoopContext
from proxy.core.loop.key_guard import KeyGuard
from proxy.core.loop.once_guard import OnceGuard


class WriteGuards:
    def __init__(self, context: LoopContext) -> None:
        self._keys, self._once = KeyGuard(context), OnceGuard(context)

    def check(self, answer: Deliver) -> Steps[Guarded]:
        keyed = yield from self._keys.check(answer)
        # Locks are taken last, so that no reply which holds one is turned back.
        locked = yield from self._once.check(keyed.answer)
        return keyed.replace(answer=locked.answer) if keyed.hidden_turns else locked
