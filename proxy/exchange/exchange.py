"""One inspected request's whole story: brief, forward, judge, ask again, deliver."""

import asyncio
from collections.abc import Sequence

from aiohttp import web
from multidict import CIMultiDict

from proxy.core.calls.feedback import feedback
from proxy.core.calls.ruling import AskAgain, Deliver, GiveUp, rule
from proxy.core.errors import ProxyError
from proxy.core.history.heal import heal_for
from proxy.core.history.replay import Replay
from proxy.core.policy.settings import Policy
from proxy.core.request.mask import ForcedToolMasked
from proxy.core.request.plan import actions_of, mask_of
from proxy.core.values import Accept, Action, Entry, ModelReply, ToolCall
from proxy.dialects.base import text_of
from proxy.dialects.openai.errors import error_body
from proxy.dialects.provider_errors import drafts_behind
from proxy.exchange import receive
from proxy.exchange.prepare import Dialect, PreparedRequest, brief, note_calls, note_link
from proxy.exchange.receive import UpstreamReply
from proxy.exchange.shadow import shadow
from proxy.http import upstream
from proxy.http.bodies import respond
from proxy.http.client import Incoming
from proxy.http.client_stream import ClientStream
from proxy.http.relay import pass_on, relay
from proxy.ops.request_trace import RequestTrace
from proxy.state.runtime import Runtime

EVENT_STREAM = "text/event-stream"


async def inspect(runtime: Runtime, request: web.BaseRequest, body: bytes, dialect: Dialect) -> web.StreamResponse:
    policy = runtime.policy
    with (
        RequestTrace(runtime.telemetry, request.headers) as trace,
        ClientStream(request, policy.limits, keep_alive=True) as stream,
    ):
        try:
            briefed = await brief(runtime, policy, request, body, dialect, trace)
            trace.report(actions_of(briefed.plan))
            first = await trace.work(
                len(body), briefed.wire.write, briefed.prepare_history.history, mask_of(briefed.plan)
            )
        except ProxyError:
            raise
        except Exception as fault:
            trace.gave_up(fault)
            return await relay(request, body, runtime.upstream, policy)
        if policy.mode == "shadow":
            return await shadow(runtime, policy, request, body, briefed, trace)
        return await Exchange(runtime, policy, request, briefed, trace, stream).answer(first)


class Exchange:
    def __init__(
        self,
        runtime: Runtime,
        policy: Policy,
        request: web.BaseRequest,
        briefed: PreparedRequest,
        trace: RequestTrace,
        stream: ClientStream,
    ) -> None:
        self._runtime, self._policy, self._request = runtime, policy, request
        self._brief, self._trace, self._outlet = briefed, trace, stream
        self._wire, self._ask = briefed.wire, briefed.wire.ask
        self._history, self._mask = briefed.prepare_history.history, mask_of(briefed.plan)
        self._case = briefed.case(policy)
        self._reply = self._wire.reply(policy.repair)
        self._corrections: list[Entry] = []
        self._reprompts = 0
        self._complaint: str | None = None  # the provider's 400, once the history has been mended for it

    async def answer(self, body: bytes) -> web.StreamResponse:
        try:
            match self._brief.plan:
                case Replay(calls, wait):
                    await asyncio.sleep(wait)
                    self._history = self._ask.history
                    return await self._deliver([Accept(calls, tuple(actions_of(self._brief.plan)))], CIMultiDict())
                case ForcedToolMasked(tool):
                    why = f"tool_choice forces {tool!r}, which is unavailable because it keeps failing"
                    raise ProxyError(422, "tool_unavailable", why)
            while (response := await self._attempt(body)) is None:
                body = await self._trace.work(len(body), self._next_body)
            return response
        except ProxyError as error:
            if self._outlet.is_open:
                return await self._outlet.finish(self._reply.fail(error_body(error)["error"]))
            error.headers |= self._trace.headers()
            raise

    async def _attempt(self, body: bytes) -> web.StreamResponse | None:
        """Ask the model once. None means that it must be asked again."""
        with await self._send(body) as answer:
            expected = (answer.content_type == EVENT_STREAM) == self._ask.stream
            if answer.status >= 400:
                heard = await receive.hear_error(answer, self._policy)
            elif answer.status != 200 or not expected or not (self._ask.toolset.tools or self._wire.linked):
                return await self._pass_unjudged(answer)
            elif self._ask.stream:
                if not self._outlet.is_open:
                    await self._outlet.open(200, self._with_actions(receive.plain_headers(answer)))
                heard = await receive.hear_stream(answer, self._reply, self._outlet, self._policy, self._trace)
            else:
                heard = await receive.hear_whole(answer, self._reply, self._policy, self._trace)
        if heard.fault:
            return await self._abandon(heard, heard.fault)
        drafts = heard.drafts
        if heard.error is not None:
            drafts = drafts_behind(heard.error, drafts, self._ask, self._policy.repair)
        if drafts:
            return await self._judge(drafts, heard)
        if heard.status == 400 and self._mend(text_of((heard.error or {}).get("message"))):
            return None
        return await self._pass_error(heard)

    async def _judge(self, drafts: list[ModelReply], heard: UpstreamReply) -> web.StreamResponse | None:
        try:
            # The request counts too, since its schemas are compiled on first use.
            ruling = await self._trace.work(
                heard.weight + self._brief.size, rule, drafts, self._ask, self._case, self._reprompts
            )
        except Exception as fault:
            return await self._abandon(heard, fault)
        self._trace.report(ruling.actions)
        match ruling:
            case AskAgain(rejected):
                out, turn = self._reply.reject(rejected.calls)
                if out:
                    await self._outlet.send(out)
                self._corrections += await self._trace.work(heard.weight, feedback, rejected, turn)
                self._reprompts += 1
                return None
            case GiveUp(actions):
                await self._remember(())
                rules = ", ".join(sorted({action.rule for action in actions}))
                raise ProxyError(422, "invalid_tool_call", f"the model did not produce a valid tool call ({rules})")
            case Deliver(verdicts) if heard.error is not None and None in verdicts:
                return await self._pass_error(heard)
            case Deliver(verdicts):
                if heard.broken and not any(verdict and (verdict.calls or verdict.text) for verdict in verdicts):
                    await self._outlet.send(self._reply.deliver(verdicts))
                    return self._outlet.cut()
                return await self._deliver(
                    verdicts, heard.headers if heard.status == 200 else CIMultiDict(), heard.weight
                )

    def _mend(self, complaint: str) -> bool:
        """After a first 400, apply the rules that only some providers have. True if that changes the request."""
        if self._complaint is not None or not self._policy.repair.heal:
            return False
        self._complaint = complaint[:2000]
        rules = self._wire.mend(self._complaint)
        if self._ask.whole:
            rules += heal_for(self._complaint, self._history)[1]
        if self._mask.hidden and "toolConfig" in self._complaint:
            # Bedrock wants tools whenever the history has calls. Calls to the masked ones are still rejected.
            self._mask = self._mask._replace(hidden=frozenset())
            rules.append("tools_kept")
        self._trace.report([Action("heal", one) for one in rules])
        return bool(rules)

    def _next_body(self) -> bytes:
        history = [*self._history, *self._corrections]
        if self._complaint is not None and self._ask.whole:
            history = heal_for(self._complaint, history)[0]
        return self._wire.write(history, self._mask)

    async def _send(self, body: bytes) -> Incoming:
        headers = upstream.passed_on(self._request.headers)
        headers.popall("Content-Encoding", None)
        headers["Accept-Encoding"] = "gzip"  # the client may take codings that we can't read
        if (self._reprompts or self._complaint is not None) and "Idempotency-Key" in headers:
            # A provider that honours it would answer with the reply that we have just rejected.
            headers["Idempotency-Key"] += f"-{self._reprompts}{'' if self._complaint is None else 'm'}"
        self._trace.propagate(headers)
        path = self._request.raw_path
        return await self._runtime.upstream.send(self._policy.upstream, "POST", path, headers, body, inflate=True)

    async def _deliver(
        self, verdicts: Sequence[Accept | None], headers: CIMultiDict[str], weight: int = 0
    ) -> web.StreamResponse:
        body = await self._trace.work(weight, self._reply.deliver, verdicts)
        await self._remember(verdicts[0].calls if verdicts[0] else ())
        headers.setdefault("Content-Type", EVENT_STREAM if self._ask.stream else "application/json")
        return await self._finish(200, headers, body)

    async def _remember(self, calls: tuple[ToolCall, ...]) -> None:
        try:
            await note_calls(self._runtime, self._policy, self._brief, calls)
            if self._wire.linked:
                await note_link(self._runtime, self._policy, self._brief, self._reply, self._history, calls)
        except Exception as fault:
            self._trace.gave_up(fault)

    async def _pass_unjudged(self, answer: Incoming) -> web.StreamResponse:
        if self._outlet.is_open:
            raise ProxyError(
                502, "upstream_failed", f"the upstream answered a re-prompt with {answer.status} and no stream"
            )
        return await pass_on(self._request, answer, self._with_actions(receive.plain_headers(answer)), self._policy)

    async def _pass_error(self, heard: UpstreamReply) -> web.StreamResponse:
        if heard.status == 200:
            return await self._finish(200, heard.headers, self._reply.fail(None))
        error = heard.error or {"message": f"the upstream answered {heard.status}"}
        return await self._finish(
            heard.status, heard.headers, self._reply.fail(error) if self._outlet.is_open else heard.body
        )

    async def _abandon(self, heard: UpstreamReply, fault: Exception) -> web.StreamResponse:
        self._trace.gave_up(fault)
        if heard.status != 200:
            return await self._pass_error(heard)
        return await self._finish(200, heard.headers, self._reply.abandon())

    async def _finish(self, status: int, headers: CIMultiDict[str], body: bytes) -> web.StreamResponse:
        if self._outlet.is_open:
            return await self._outlet.finish(body)
        return await respond(self._request, status, self._with_actions(headers), body, self._policy.limits)

    def _with_actions(self, headers: CIMultiDict[str]) -> CIMultiDict[str]:
        headers.update(self._trace.headers())
        return headers
