"""A request from its reading to its answer. When room is short, it waits for the model as bytes alone."""

import asyncio
from collections.abc import Callable

from proxy.core.loop.recovery import with_history
from proxy.core.loop.steps import Attempt, Send
from proxy.exchange.inbound import Inbound
from proxy.exchange.prepare import PreparedRequest, prepare, prepare_again, work_in
from proxy.http.bodies import inflated
from proxy.ops.request_trace import LARGE

_WIDEST = 4  # bytes for each character of a text that has one emoji


class HeldRequest:
    """`prepared` is missing while it is put away. Whoever else holds it then keeps the parsed history alive."""

    def __init__(self, inbound: Inbound, prepared: PreparedRequest, turn: asyncio.Semaphore | None) -> None:
        self.inbound, self.prepared, self._recipe, self.size = inbound, prepared, prepared.recipe, prepared.recipe.size
        self._kept, self._turn = 0, turn
        self._put_away = False
        # What a reply is read and written with, which is none of the history:
        wire = prepared.wire
        self.fields = wire.fields
        if self.size >= LARGE:
            self.fields = {name: value for name, value in wire.fields.items() if name != inbound.dialect.history_field}
        self.acts = wire.acts
        self.stream, self.format = wire.request.stream, inbound.dialect.reply_format(wire.request)
        self.toolset, self.judged = (
            prepared.context.judging.toolset,
            bool(wire.request.toolset.tools or wire.remembered),
        )

    def put_away(self) -> bool:
        """Drop the parsed form, unless there is room to keep it. If it is dropped, `take_out` must follow."""
        if self.size < LARGE:
            return False
        self.end_turn()
        if self._kept:
            return False
        weight = self.size * (1 if self.inbound.body.isascii() else _WIDEST)
        if self.inbound.runtime.parse_room.keep(weight):
            self._kept = weight
            return False
        self._put_away = True
        del self.prepared
        return True

    async def take_out(self) -> None:
        """Parse it again, if it was put away."""
        if self._put_away:
            inbound = self.inbound
            await (turn := inbound.runtime.parse_room.queue_for(self.size)).acquire()
            self._turn = turn
            self.prepared = await inbound.trace.in_thread_if_large(self.size, prepare_again, inbound, self._recipe)
            self._put_away = False

    def end_turn(self) -> None:
        """Let the next large request be parsed. This comes before any wait for the model or the client."""
        if self._turn:
            self._turn.release()
            self._turn = None

    def restored(self, sent: Send) -> Send:
        """The inverse of `without_history`."""
        context = self.prepared.context
        return with_history(sent, context)[0] if sent.hidden or sent.remedies else sent.replace(history=context.history)

    def close(self) -> None:
        if self.size >= LARGE:
            self.end_turn()
            self.inbound.runtime.parse_room.leave(self._kept, self.size)


async def hold(inbound: Inbound) -> HeldRequest:
    body = inbound.body
    if "Content-Encoding" in inbound.http.headers:
        plain = await asyncio.to_thread(inflated, body, inbound.policy.limits)
        body = plain or b""
    size = work_in(body)
    if turn := inbound.runtime.parse_room.queue_for(size) if size >= LARGE else None:
        await turn.acquire()
    try:
        prepared = await prepare(inbound, body, size)
        if inbound.policy.mcp:  # its tools have their rules under the names that this client gave them
            inbound = inbound.replace(policy=prepared.context.judging.policy)
        return HeldRequest(inbound, prepared, turn)
    except BaseException:
        if turn:
            turn.release()
        raise


def without_history(sent: Send) -> Send:
    return sent.replace(history=[])


def each_sent(attempts: tuple[Attempt, ...], change: Callable[[Send], Send]) -> tuple[Attempt, ...]:
    return tuple(attempt.replace(sent=change(attempt.sent)) for attempt in attempts)
