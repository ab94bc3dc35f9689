"""What became of a request's calls. Each has one fate, so the sums agree.

The calls that count are those of the reply that is delivered, and those of the model's first try that have no
successor in it. A call that the model wrote again when it was asked to is therefore one call.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest
from operator import attrgetter

from proxy.core.calls import names
from proxy.core.calls.lifting import UNCONFIRMED
from proxy.core.calls.output import OUTPUT
from proxy.core.calls.sameness import Meaning, meaning
from proxy.core.frozen import Value
from proxy.core.hidden_tools.table import is_hidden
from proxy.core.loop import stalls
from proxy.core.loop.commands import Deliver, Fail
from proxy.core.loop.context import LoopContext
from proxy.core.loop.verdicts import JudgedReply, Transcript
from proxy.core.resilience.plan import Forward
from proxy.core.values import Accept, Action, Problem, ToolCall

FATES = AS_THEY_WERE, RESCUED, GIVEN_UP, WITHHELD = "as_they_were", "rescued", "given_up", "withheld"
_NO_CALL = (stalls.EMPTY, stalls.SILENCE, UNCONFIRMED, OUTPUT)  # faults of a reply that holds no call
_NOT_BROKEN = ("masked_tool", stalls.SEVERAL)  # a sound call is turned back for these
_UNPACKED = {"parallel_wrapper", "call_in_name"}  # repairs that name no tool, and yet make a call usable
_AS_WRITTEN = attrgetter("name", "arguments")


class _Written(Value, frozen=True):
    call: ToolCall | None  # None if it could not be read
    tool: str  # empty if a broken call names no declared tool
    broken: bool = False


def as_they_were(calls: Sequence[ToolCall]) -> list[tuple[str, str]]:
    return [(call.name, AS_THEY_WERE) for call in calls]


def fates_of(transcript: Transcript, sent: Deliver | Fail, context: LoopContext) -> list[tuple[str, str]]:
    """Each tool and fate, once the loop has ended. The count starts anew after a withheld write."""
    first = transcript[0] if transcript else None
    if isinstance(sent, Deliver) and isinstance(first, JudgedReply) and sent.verdicts[0] is first.verdict:
        return _fates_of_delivered(first, first.verdict)  # the usual case: one reply, delivered as it was judged
    found: list[tuple[str, str]] = []
    replies: list[JudgedReply] = []
    for entry in transcript:
        if isinstance(entry, JudgedReply):
            replies.append(entry)
        else:
            found += _fates(replies, entry.answer, context, sent if entry is transcript[-1] else None)
            replies = []
    return found + _fates(replies, sent, context, sent)


def never_written(actions: Sequence[Action], context: LoopContext) -> list[tuple[str, str]]:
    """For shadow mode: the fates of calls to tools that enforce mode would have hidden from the model."""
    is_hidden = isinstance(context.plan, Forward) and not context.plan.mask.unsaid
    return list(dict.fromkeys((one.tool, WITHHELD) for one in actions if is_hidden and one.rule == "masked_tool"))


def _fates(
    replies: Sequence[JudgedReply], answer: Deliver | Fail, context: LoopContext, sent: Deliver | Fail | None
) -> list[tuple[str, str]]:
    """`answer` is the reply before the guards of writes, and `sent` is the reply after them."""
    last = next((one for one in replies if one.attempt is answer.attempt), None)
    written = _written(last, context) if last else []
    found = _in_own_reply(last, written, answer, sent) if last else []
    first = next((one for one in replies if (written if one is last else _written(one, context))), None)
    if first and first is not last:
        found = _after(_written(first, context), written, found, context)
    # If the first reply held no readable call, each call is owed to asking again.
    if last and last is not replies[0] and replies[0].rules and not any(o.call for o in _written(replies[0], context)):
        return [(tool, RESCUED if fate == AS_THEY_WERE else fate) for tool, fate in found]
    return found


def _written(judged: JudgedReply, context: LoopContext) -> list[_Written]:
    verdict, tools = judged.verdict, context.request.toolset.tools
    problems: Sequence[Problem | None] = () if isinstance(verdict, Accept) else verdict.problems
    found = []
    for call, problem in zip_longest(verdict.calls, problems):
        if (problem and problem.rule in _NO_CALL) or (call and is_hidden(call.name, context.request.toolset)):
            continue
        if problem and problem.rule not in _NOT_BROKEN:
            found.append(_Written(call, problem.tool, broken=True))
        elif call:
            found.append(_Written(call, names.resolve(call.name, tools) or call.name))
    return found


def _in_own_reply(
    judged: JudgedReply, written: Sequence[_Written], answer: Deliver | Fail, sent: Deliver | Fail | None
) -> list[tuple[str, str]]:
    """The fate of each written call, as if there had been no other reply."""
    verdict, kept = _verdict(answer), {call.id for call in _verdict(sent).calls}
    found = []
    delivered = [fate for _, fate in _fates_of_delivered(judged, verdict)]
    for one, call, fate in zip_longest(written, verdict.calls, delivered):
        if one:
            found.append((one.tool, GIVEN_UP if one.broken else fate if call and call.id in kept else WITHHELD))
    return found


def _fates_of_delivered(judged: JudgedReply, verdict: Accept) -> list[tuple[str, str]]:
    if not verdict.changed:
        return as_they_were(verdict.calls)
    repaired, unpacked = set(), verdict.lifted
    for action in verdict.actions:
        if action.kind == "repair":
            repaired.add(action.tool)
            unpacked = unpacked or action.rule in _UNPACKED
    as_given, found = set(map(_AS_WRITTEN, judged.reply.calls)), []
    for call in verdict.calls:
        is_rescued = (unpacked or call.name in repaired) and _AS_WRITTEN(call) not in as_given
        found.append((call.name, RESCUED if is_rescued else AS_THEY_WERE))
    return found


def _after(
    first: Sequence[_Written], last: Sequence[_Written], own: Sequence[tuple[str, str]], context: LoopContext
) -> list[tuple[str, str]]:
    """Each call of the last reply succeeds one of the first: the same call, or else the likeliest that is left."""
    left = Counter((one.tool, one.broken) for one in first)
    sound: Counter[Meaning] = Counter(meaning(one.call, context.policy) for one in first if one.call and not one.broken)
    found, changed = [], []
    for one, (tool, fate) in zip(last, own, strict=True):
        if one.call and not one.broken and sound and sound[same := meaning(one.call, context.policy)] > 0:
            sound[same] -= 1
            left[tool, False] -= 1
            found.append((tool, fate))
        else:
            changed.append((tool, fate))
    for tool, fate in changed:
        likeliest = ((tool, True), (tool, False), *(key for key in left if key[1]))
        before = next((key for key in likeliest if left[key] > 0), (tool, False))
        left[before] -= 1
        found.append((tool, RESCUED if before[1] and fate == AS_THEY_WERE else fate))
    return found + [(tool, GIVEN_UP if broken else WITHHELD) for tool, broken in left.elements()]


def _verdict(answer: Deliver | Fail | None) -> Accept:
    return answer.verdicts[0] if isinstance(answer, Deliver) else Accept(())
