"""The loop with no socket, for a reply that has already come: shadow mode, `explain` and tests."""

from collections.abc import Iterable

from proxy.core.history.prepare import PreparedHistory, prepare_history
from proxy.core.history.review import HistorySummary
from proxy.core.loop.context import LoopContext, loop_context
from proxy.core.loop.rules import next_step
from proxy.core.loop.steps import Attempt, NextStep, Send
from proxy.core.policy.settings import Policy
from proxy.core.request.plan import plan
from proxy.core.value import Value
from proxy.dialects.attempts import attempt_of
from proxy.dialects.dialect import Dialect, ReplyWriter, WireRequest
from proxy.dialects.readers import ErrorReader


class JudgedReply(Value, frozen=True):
    live: bytes  # what the client would have got before the verdict
    attempt: Attempt
    step: NextStep
    writer: ReplyWriter


def prepare_offline(wire: WireRequest, policy: Policy) -> tuple[PreparedHistory, LoopContext]:
    """With every breaker closed and nothing stored."""
    history = prepare_history(wire.request, policy, HistorySummary())
    chosen = plan(wire.request, history.review, {}, policy, now=0, jitter=1)
    return history, loop_context(wire.request, history, chosen, policy)


def judge_offline(
    dialect: Dialect, wire: WireRequest, context: LoopContext, status: int, chunks: Iterable[bytes]
) -> JudgedReply:
    """What would follow, had these bytes been the first attempt's reply."""
    form, lift = dialect.reply_format(wire.request), context.judging.policy.repair.lift
    writer = form.writer(wire.fields)
    reader = form.reader(writer, context.judging.toolset, lift) if status == 200 else ErrorReader()
    live = b"".join(map(reader.feed, chunks))
    last, received = reader.end()
    attempt = attempt_of(wire, Send(context.history), status, received, lift)
    return JudgedReply(live + last, attempt, next_step(context, [attempt]), writer)
