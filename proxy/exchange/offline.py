"""The loop with no socket and no store, for a reply that has already come: shadow mode, `explain` and tests."""

from collections.abc import Iterable

from proxy.core import ids
from proxy.core.frozen import Value
from proxy.core.history.prepare import prepare_history
from proxy.core.history.review import HistorySummary
from proxy.core.loop.commands import Answer, Ask, Attempt, Lesson, Prompt, StateCommand, Steps, UseKey, advance
from proxy.core.loop.context import LoopContext, judge_context
from proxy.core.loop.loop import loop
from proxy.core.loop.verdicts import Transcript
from proxy.core.policy.settings import Policy
from proxy.core.resilience.mask import Mask
from proxy.core.resilience.plan import Forward, plan
from proxy.dialects.attempts import attempt_of, read_received
from proxy.dialects.dialect import Dialect, ReplyWriter, WireRequest
from proxy.dialects.rewrites.table import stated_by
from proxy.dialects.sizes import RequestSizing
from proxy.dialects.stream.buffer import StreamBuffer
from proxy.dialects.stream.writer import StreamWriter


class OfflineExchange(Value, frozen=True):
    live: bytes  # what the client would have got before the verdict
    attempt: Attempt
    writer: ReplyWriter
    steps: Steps[Answer]  # the loop, which waits to be told of the attempt
    transcript: Transcript

    def next_step(self) -> Ask | Answer:
        """What would follow, with nothing in the store. This can be asked only once."""
        return _next_step(self.steps, self.attempt)


def prepare_offline(wire: WireRequest, policy: Policy) -> LoopContext:
    """With every breaker closed and nothing stored."""
    history = prepare_history(wire.request, policy, HistorySummary())
    chosen = plan(wire.request, history.review, {}, policy, now=0, jitter=1)
    judging = judge_context(wire.request, history, chosen, policy, ids.fresh(), "")
    lesson = Lesson(rewrites=stated_by(policy, wire.request))
    return LoopContext(wire.request, policy, history, chosen, judging, RequestSizing(wire, {}), lesson=lesson)


def first_step(context: LoopContext) -> Ask | Answer:
    return _next_step(loop(context, []), None)


def read_offline(
    dialect: Dialect, wire: WireRequest, context: LoopContext, status: int, chunks: Iterable[bytes]
) -> OfflineExchange:
    """Take these bytes for the first attempt's reply."""
    if not isinstance(context.plan, Forward):  # the model was asked, though a replay was due
        context = context.replace(plan=Forward(Mask(), []))
    transcript: Transcript = []
    steps, lift = loop(context, transcript), context.policy.repair.lift
    advance(steps)
    body: StreamBuffer | bytes
    writer: ReplyWriter
    if wire.request.stream and status == 200:
        buffer = body = StreamBuffer(dialect.decoder(wire.fields, context.judging.toolset), lift, live=True)
        events = writer = StreamWriter(dialect.encoder(wire.fields))
        live = b"".join([events.relay(buffer, buffer.feed(chunk)) for chunk in chunks])
    else:
        live, body, writer = b"", b"".join(chunks), dialect.whole_writer(wire.fields)
    received = read_received(dialect, wire, context.judging.toolset, lift, status, body)
    attempt = attempt_of(dialect.path, wire, Prompt(context.history.shown.history), status, received, context.policy)
    return OfflineExchange(live, attempt, writer, steps, transcript)


def _next_step(steps: Steps[Answer], told: object) -> Ask | Answer:
    while isinstance(step := advance(steps, told), StateCommand):
        told = (step.choose(()), False) if isinstance(step, UseKey) else None
    return step
