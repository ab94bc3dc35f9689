"""The client's one reply, and each way that it can end."""

from collections.abc import Sequence

from aiohttp import web
from multidict import CIMultiDict

from proxy.core.calls.feedback import EXHAUSTED
from proxy.core.errors import ProxyError
from proxy.core.loop.fates import fates
from proxy.core.loop.steps import AnswerLocally, Attempt, Deliver, Fail
from proxy.core.values import Accept, Action, Entry, ModelReply, ToolCall
from proxy.dialects.clients import usage_way
from proxy.dialects.usage import tokens_in, total_usage
from proxy.exchange.boundary import FaultBoundary
from proxy.exchange.held_request import HeldRequest
from proxy.exchange.receive import UpstreamReply
from proxy.exchange.remember import remember_calls, remember_conversation
from proxy.http import sse
from proxy.http.bodies import respond
from proxy.http.client_stream import ClientStream
from proxy.http.relay import pass_on


class ClientReply:
    def __init__(self, held: HeldRequest) -> None:
        self._inbound, self._held = held.inbound, held
        self._in_hand: UpstreamReply | None = None  # the provider's reply that is in hand
        self.writer = held.format.writer(held.fields)
        self.stream = ClientStream(held.inbound.http, held.inbound.policy.limits, self._keep_alive)
        self._asking_again = self._ending = False

    @property
    def begun(self) -> bool:
        """Whether it is too late to just relay the request."""
        return self.stream.is_open or self._in_hand is not None

    async def take_up(self, reply: UpstreamReply) -> None:
        """Hold the provider's next reply. The first that streams opens the client's stream."""
        self._in_hand = reply
        if reply.streamed and reply.reader and not self.stream.is_open:
            await self.stream.open(200, self._with_actions(reply.headers()))

    async def drop(self, attempt: Attempt) -> None:
        out = (
            self.writer.drop(None if self._unseen(attempt) else attempt.source)
            if attempt.replies or attempt.source
            else b""
        )
        self._asking_again = True
        self._release()
        if out:
            await self.stream.send(out)

    async def answer_locally(self, step: AnswerLocally) -> web.StreamResponse:
        body = self.writer.deliver(None, [Accept(step.calls, step.actions)], None)
        self._inbound.runtime.telemetry.replayed(len(self._inbound.body) - self._inbound.trace.saved)
        await self._remember(self._held.prepared.wire.request.history, None, step.calls)
        return await self._finish(200, CIMultiDict(), body)

    async def deliver(self, step: Deliver, attempts: Sequence[Attempt], size: int) -> web.StreamResponse:
        inbound, chosen, verdicts, usage = self._inbound, attempts[step.attempt], step.verdicts, None
        reply, self._ending = self._in_hand if chosen is attempts[-1] else None, True
        if len(attempts) > 1:
            usage = total_usage(attempts, chosen, usage_way(inbound.http.headers, inbound.policy.repair))
        apologised = verdicts[0] and verdicts[0].text == EXHAUSTED
        self._count(attempts, None if apologised else chosen, verdicts[0].calls if verdicts[0] else ())
        source = chosen.source
        if self._unseen(chosen) and verdicts[0]:
            source, usage, verdicts = None, usage or chosen.usage, (_with_its_text(verdicts[0], chosen.replies[0]),)
        if chosen is not attempts[-1]:
            await self.drop(attempts[-1])
        body = await inbound.trace.in_thread_if_large(size, self.writer.deliver, source, verdicts, usage)
        if reply and reply.broken and not any(verdict and (verdict.calls or verdict.text) for verdict in verdicts):
            self._held.end_turn()
            await self.stream.send(body)
            return self.stream.cut()
        await self._remember(
            self._held.prepared.context.history, chosen.replies[0], verdicts[0].calls if verdicts[0] else ()
        )
        return await self._finish(200, reply.headers() if reply and reply.status == 200 else CIMultiDict(), body)

    async def fail(self, step: Fail, attempts: Sequence[Attempt]) -> web.StreamResponse:
        self._count(attempts, None, ())
        if step.error:
            if attempts and attempts[-1].replies:
                await self._remember(self._held.prepared.context.history, attempts[-1].replies[0], ())
            raise step.error
        reply, last = self._in_hand, attempts[-1]
        assert reply and reply.reader and last.error
        if reply.status == 200 and not self._unseen(last):
            body = self.writer.fail(last.source, None)  # the error is in the reply's own bytes
        elif self.stream.is_open:  # too late for its status, so it becomes an event
            body = self.writer.fail(None, last.error.source or {"message": f"the upstream answered {reply.status}"})
        else:
            body = reply.reader.unsent()
        return await self._finish(reply.status, reply.headers(), body)

    async def refuse(self, error: ProxyError) -> web.StreamResponse:
        """The proxy's own error ends an open stream, and is otherwise raised again, to be the response."""
        self._held.end_turn()
        if self.stream.is_open:
            return await self.stream.finish(self.writer.fail(None, self._inbound.dialect.error_body(error)["error"]))
        error.headers |= self._inbound.trace.headers()
        raise error

    async def pass_unjudged(self) -> web.StreamResponse:
        reply = self._in_hand
        assert reply
        return await pass_on(
            self._inbound.http, reply.response, self._with_actions(reply.headers()), self._inbound.policy
        )

    async def pass_rest(self) -> web.StreamResponse:
        """After a fault: what the client lacks of the reply in hand, as the provider gave it."""
        reply = self._in_hand
        if not (reply and reply.reader and reply.live) or reply.streamed != self.stream.is_open:
            raise ProxyError(502, "upstream_failed", "inspection failed between two attempts")
        if not reply.streamed:
            return await self._finish(reply.status, reply.headers(), reply.reader.unsent())
        await self.stream.send(reply.reader.unsent())
        while chunk := await reply.rest():
            await self.stream.send(chunk)
        return await self.stream.finish() if reply.response.content.at_eof() else self.stream.cut()

    def close(self) -> None:
        self._release()
        self.stream.close()

    def _count(self, attempts: Sequence[Attempt], delivered: Attempt | None, calls: Sequence[ToolCall]) -> None:
        written = attempts[0].replies[0].calls if attempts and attempts[0].replies else ()
        spent = 0
        for attempt in attempts:
            if attempt is not delivered:
                spent += tokens_in(attempt.usage)
        self._inbound.runtime.telemetry.settled(fates(written, calls, self._inbound.trace.actions), spent)

    def _unseen(self, attempt: Attempt) -> bool:
        """Whether it streamed past the writer, so that a grammar's JSON could not reach the client as text."""
        return self._held.stream and attempt.sent.muted

    def _keep_alive(self) -> bytes:
        """A real event while we are the cause of the silence, since comments don't reset clients' timers."""
        reader = self._in_hand.reader if self._in_hand else None
        if self._ending or self._inbound.trace.in_thread or not (self._asking_again or (reader and reader.holding)):
            return b""
        return self.writer.keep_alive()

    def _release(self) -> None:
        if self._in_hand:
            self._in_hand.response.release()
            self._in_hand = None

    async def _remember(self, history: list[Entry], reply: ModelReply | None, calls: tuple[ToolCall, ...]) -> None:
        with FaultBoundary(self._inbound.trace):  # the verdict stands, whatever becomes of this
            await remember_calls(self._inbound, self._held.prepared, calls)
            if self._held.prepared.wire.remembered:
                await remember_conversation(self._inbound, self._held.prepared, self.writer, history, reply, calls)

    async def _finish(self, status: int, headers: CIMultiDict[str], body: bytes) -> web.StreamResponse:
        self._held.end_turn()
        if self.stream.is_open:
            return await self.stream.finish(body)
        if status == 200:
            headers.setdefault("Content-Type", sse.MEDIA_TYPE if self._held.stream else "application/json")
        return await respond(self._inbound.http, status, self._with_actions(headers), body, self._inbound.policy.limits)

    def _with_actions(self, headers: CIMultiDict[str]) -> CIMultiDict[str]:
        if self._inbound.trace.actions:
            headers.update(self._inbound.trace.headers())
        return headers


def _with_its_text(verdict: Accept, reply: ModelReply) -> Accept:
    """For a reply of which the client has had nothing. Beside calls, its text is left out."""
    actions = verdict.actions or (Action("repair", "answer"),)
    return verdict.replace(actions=actions, text=verdict.text or ("" if verdict.calls else reply.text))
