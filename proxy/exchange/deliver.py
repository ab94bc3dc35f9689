"""The client's one reply, and each way that it can end."""

import asyncio
from typing import Any

from aiohttp import hdrs, web
from multidict import CIMultiDict

from proxy.core.errors import ProxyError
from proxy.core.loop.commands import AnswerLocally, Ask, Attempt, Deliver, Fail
from proxy.core.loop.fates import fates_of
from proxy.core.loop.verdicts import Transcript
from proxy.core.values import Accept, Action, ToolCall, changes_anything
from proxy.dialects.clients import usage_setting
from proxy.dialects.dialect import ReplyWriter
from proxy.dialects.stream.writer import StreamWriter
from proxy.dialects.usage import tokens_in, total_usage
from proxy.exchange.boundary import FaultBoundary, refuse_if_guarded
from proxy.exchange.prepare import PreparedRequest
from proxy.exchange.receive import UpstreamReply
from proxy.exchange.remember import remember_calls, remember_conversation
from proxy.http import sse
from proxy.http.bodies import respond
from proxy.http.client_stream import ClientStream
from proxy.http.relay import pass_on


class ClientReply:
    def __init__(self, prepared: PreparedRequest) -> None:
        self._prepared, self._inbound = prepared, prepared.inbound
        dialect, fields = self._inbound.dialect, prepared.wire.fields
        self.events = StreamWriter(dialect.encoder(fields)) if prepared.wire.request.stream else None
        self._writer: ReplyWriter = self.events or dialect.whole_writer(fields)
        self.stream = ClientStream(self._inbound.http, self._inbound.policy.limits, self._keep_alive)
        self.attempts: list[tuple[Attempt, UpstreamReply | None]] = []
        self.transcript: Transcript = []
        self._latest: UpstreamReply | None = None
        self._latest_live: UpstreamReply | None = None  # what the client gets if inspection fails
        self._ending = self._has_shortened = False

    @property
    def begun(self) -> bool:
        """Whether it is too late to just relay the request."""
        return self._latest is not None

    async def take_up(self, reply: UpstreamReply) -> None:
        """Hold the provider's next reply. The first that streams live opens the client's stream."""
        if self._latest:
            self._latest.response.release()
        self._latest, self._latest_live = reply, reply if reply.live else self._latest_live
        if reply.buffer and reply.live and not self.stream.is_open:
            await self.stream.open(reply.response.status, self._with_actions(reply.headers()))

    async def answer_locally(self, answer: AnswerLocally) -> web.StreamResponse:
        self._inbound.trace.report(answer.actions)
        await asyncio.sleep(answer.wait)
        body = self._writer.deliver(None, (), [Accept(answer.calls, changed=True)], None)
        self._inbound.runtime.telemetry.replayed(len(self._inbound.body) - self._inbound.trace.saved)
        await self._remember(None, answer.calls, rewritten=True)
        return await self._finish(200, CIMultiDict(), body)

    async def deliver(self, answer: Deliver) -> web.StreamResponse:
        inbound, chosen, verdicts, usage = self._inbound, answer.attempt, answer.verdicts, None
        inbound.trace.report(answer.actions)
        reply, calls, self._ending = self._latest, verdicts[0].calls, True
        earlier: list[Any] = []
        if len(self.attempts) > 1:
            reply = self.attempts[place := self._place_of(chosen)][1]
            earlier = [attempt.source for attempt, _ in self.attempts[:place] if attempt.replies or attempt.source]
            setting = usage_setting(inbound.http.headers, inbound.policy.repair)
            usage = total_usage([attempt for attempt, _ in self.attempts], chosen, setting)
        assert reply
        if verdicts[0].lifted and reply.is_from_llama_cpp():
            inbound.runtime.providers.note_lift(self._prepared.provider)
        self._count(None if answer.is_apology else chosen, answer)
        size, write = self._prepared.size + reply.work_size, self._writer.deliver
        body = await inbound.trace.in_thread_if_large(size, write, chosen.source, earlier, verdicts, usage)
        rewritten = self._prepared.wire.remembered and (bool(earlier) or changes_anything(verdicts))
        await self._remember(chosen, calls, rewritten)
        if self._prepared.locks and inbound.http.transport and not inbound.http.transport.is_closing():
            self._prepared.locks.keep({call.lock for verdict in verdicts for call in verdict.calls})
        if reply.broken and self.stream.is_open and not any(verdict.ends_reply for verdict in verdicts):
            await self.stream.send(body)
            return self.stream.cut()
        if reply.status != 200:  # the reply was read out of an error
            return await self._finish(200, CIMultiDict(), body)
        return await self._finish(reply.response.status, reply.headers(), body)

    async def fail(self, answer: Fail) -> web.StreamResponse:
        attempt, reply = self.attempts[self._place_of(answer.attempt)]
        self._inbound.trace.report(answer.actions)
        self._count(None, answer)
        if answer.error:
            if attempt.replies:
                await self._remember(attempt, (), rewritten=True)
            raise answer.error
        assert reply and attempt.error
        body = reply.body
        if self.events and reply.buffer:
            body = self.events.fail(reply.buffer, None)
        elif self.events and self.stream.is_open:  # too late for its status, so it becomes an event
            body = self.events.fail(None, attempt.error.source or {"message": f"the upstream answered {reply.status}"})
        return await self._finish(reply.response.status, reply.headers(), body)

    async def refuse(self, error: ProxyError) -> web.StreamResponse:
        """The proxy's own error ends an open stream, and is otherwise raised again, to be the response."""
        if self.events and self.stream.is_open:
            return await self.stream.finish(self.events.fail(None, self._inbound.dialect.error_body(error)["error"]))
        error.headers |= self._inbound.trace.headers()
        raise error

    async def pass_unjudged(self) -> web.StreamResponse:
        reply, inbound = self._latest, self._inbound
        assert reply
        if self.stream.is_open:
            raise ProxyError(502, "upstream_failed", f"the upstream answered with status {reply.status} and no stream")
        if reply.status == 200 and self._prepared.is_judged:
            inbound.trace.report([Action("relay", "unexpected_content_type")])
        if reply.status != 200 or self._prepared.is_judged:
            self.refuse_if_gated()
        return await pass_on(inbound.http, reply.response, self._with_actions(reply.headers()), inbound.policy)

    def refuse_if_gated(self) -> None:
        """In place of relaying a reply unread, or a redirect that would lead the agent to one."""
        if self._has_shortened and self.begun:
            why = "toolmend has shortened a result in this request, and can't inspect the reply; the log says why"
            raise ProxyError(502, "not_inspected", why)
        refuse_if_guarded(self._inbound, self._prepared.wire)

    async def pass_rest(self) -> web.StreamResponse:
        """After a fault: what the client lacks of the reply that it was getting, as the provider gave it."""
        reply = self._latest_live
        if not reply or bool(reply.buffer) != self.stream.is_open:
            raise ProxyError(502, "upstream_failed", "inspection failed between two attempts")
        if not reply.buffer:
            return await self._finish(reply.response.status, reply.headers(), reply.body)
        await self.stream.send(reply.buffer.unsent())
        while reply is self._latest and (chunk := await reply.rest()):
            await self.stream.send(chunk)
        return await self.stream.finish() if reply.response.content.is_eof() else self.stream.cut()

    def move_on(self, ask: Ask) -> None:
        """Unless the same request is sent again, the next answer says how the provider is doing."""
        self._has_shortened |= ask.prompt.is_shortened or bool(ask.prompt.tools.hidden)
        if self._latest:
            self._latest.count_error(dealt_with=not ask.wait)

    def close(self) -> None:
        if self._latest:
            self._latest.count_error()
            self._latest.response.release()
        self.stream.close()

    def _place_of(self, attempt: Attempt) -> int:
        return next(at for at, (one, _) in enumerate(self.attempts) if one is attempt)

    def _count(self, delivered: Attempt | None, answer: Deliver | Fail) -> None:
        spent = 0
        for attempt, _ in self.attempts:
            spent += 0 if attempt is delivered else tokens_in(attempt.usage)
        self._inbound.runtime.telemetry.settled(fates_of(self.transcript, answer, self._prepared.context), spent)

    def _keep_alive(self) -> bytes | None:
        """A real event while we are the cause of the silence, since comments don't reset clients' timers.

        None while the provider is silent in its first reply, so that the client's own timer can do its job.
        """
        latest = self._latest
        is_first = not any(attempt.replies or reply is latest for attempt, reply in self.attempts)
        if latest and is_first and not latest.has_sent_more():
            return None
        buffer = latest and latest.buffer
        waiting = self.attempts or (buffer and buffer.holding)
        quiet = self._ending or self._inbound.trace.in_thread
        return self.events.keep_alive() if self.events and waiting and not quiet else b""

    async def _remember(self, attempt: Attempt | None, calls: tuple[ToolCall, ...], rewritten: bool) -> None:
        prepared = self._prepared
        with FaultBoundary(self._inbound.trace):  # the verdict stands, whatever becomes of this
            await remember_calls(prepared, calls)
            if prepared.wire.remembered:
                prompt, reply = (attempt.prompt, attempt.replies[0]) if attempt else (None, None)
                await remember_conversation(prepared, self._writer.delivered, rewritten, prompt, reply, calls)

    async def _finish(self, status: int, headers: CIMultiDict[str], body: bytes) -> web.StreamResponse:
        if self.stream.is_open:
            return await self.stream.finish(body)
        if status == 200:
            headers.setdefault(hdrs.CONTENT_TYPE, sse.MEDIA_TYPE if self.events else "application/json")
        return await respond(self._inbound.http, status, self._with_actions(headers), body, self._inbound.policy.limits)

    def _with_actions(self, headers: CIMultiDict[str]) -> CIMultiDict[str]:
        if own := self._inbound.trace.headers():
            headers.update(own)
        return headers
