"""How the model is asked again.

It named a declared tool   Tell it the fault, and hold the reply to that tool's schema. A batch or a cut-off call
                           is asked for with no constraint.
It named none              Ask freely; after an empty reply, with no word of it. On the last step a grammar may
                           choose among the `read` tools, and its call counts only if a second sample agrees.
Silence after a result     Ask once, for an answer.

An attempt whose constraint was refused or ignored uses up no re-prompt, and that way is not tried again.
"""

from collections.abc import Mapping, Sequence
from enum import Enum

from proxy.core.calls import names
from proxy.core.calls.arguments import read_arguments
from proxy.core.calls.feedback import feedback
from proxy.core.calls.grammar import lacks_value, read_grammar
from proxy.core.calls.syntax import Unreadable
from proxy.core.loop import stalls
from proxy.core.loop.context import LoopContext
from proxy.core.loop.recovery import with_history
from proxy.core.loop.steps import Attempt, Constraint, Purpose, Send, Way
from proxy.core.loop.verdicts import faults, judged_reply
from proxy.core.values import Accept, Action, Reject, StopReason, ToolCall, signs_thinking

MAX_CHOICES = 32  # tools in a grammar that chooses


class Lesson(Enum):
    OBEYED = "obeyed"
    IGNORED = "ignored"
    REFUSED = "refused"


# What this upstream and model did lately with a way: for any tool (""), or with one tool's schema.
Lessons = Mapping[tuple[Way, str], Lesson]
NO_LESSONS: Lessons = {}


def lesson_of(attempt: Attempt, context: LoopContext) -> Lesson | None:
    """None if the attempt had no constraint, or says nothing of it."""
    constraint, error = attempt.sent.constraint, attempt.error
    if constraint is None:
        return None
    if not attempt.replies:
        return Lesson.REFUSED if error and not error.unanswered and error.status in (200, 400, 422, 500, 501) else None
    if attempt.replies[0].stop in (StopReason.CUT, StopReason.REFUSED):
        return None
    verdict = judged_reply(attempt, context)[1]
    sound = isinstance(verdict, Accept) and all(call.name in constraint.tools for call in verdict.calls)
    if attempt.sent.in_json and read_grammar(attempt.replies[0])[1]:
        return Lesson.OBEYED  # a server's grammar need not cover every keyword
    if sound and verdict.calls:
        return None if attempt.sent.in_json else Lesson.OBEYED
    return Lesson.IGNORED


def ask_again(context: LoopContext, attempts: Sequence[Attempt], lessons: Lessons) -> Send | None:
    """After a rejected reply or a refused constraint. None if the re-prompts are used up."""
    last, limit = attempts[-1], context.judging.policy.repair.reprompts
    learnt = {one.sent.constraint.way: lesson_of(one, context) for one in attempts if one.sent.constraint}
    failed = {way for way, lesson in learnt.items() if lesson in (Lesson.IGNORED, Lesson.REFUSED)}
    used = sum(one.sent.purpose is Purpose.REPROMPT for one in attempts) - len(failed) + last.sent.reprompts_before
    # What a grammar gave, or a refused request, adds nothing to what the model is told.
    basis = next(one for one in reversed(attempts) if one.replies and not _wrote_json(one))
    reply, rejected = judged_reply(basis, context)
    assert isinstance(rejected, Reject)
    silent = first_fault(attempts, context) == {stalls.SILENCE}
    # Two attempts' texts, run together, would be in no format.
    spoilt = context.request.stream and context.request.toolset.wants_format and reply.text.strip() and reply.calls
    if spoilt or used >= min(limit, 1 if silent else limit):
        return None
    constraint = None
    if not silent and not reply.signed and not signs_thinking(context.request) and not _wrote_json(last):
        ways = [way for way in _ways(context, lessons) if way not in failed]
        constraint = _constraint(context, rejected, ways, lessons, is_last=used + 1 == limit)
    # Told that its reply was empty, a small model calls some tool, also when none fits. So it is only sampled again.
    untold = _rules(rejected) == {stalls.EMPTY}
    hidden = basis.sent.hidden + (
        () if untold else feedback(reply, rejected, bool(constraint and not constraint.chooses))
    )
    actions = faults("reprompt", rejected)
    actions += (Action("constrain", constraint.way.value, actions[0].tool),) if constraint else ()
    again = last.sent.replace(
        purpose=Purpose.REPROMPT,
        hidden=hidden,
        wait=0,
        actions=actions,
        constraint=constraint,
        sample=last.sent.sample + 1,
    )
    # Text that stands where a call must would only be said again.
    muted = again.in_json or first_fault(attempts, context) == {stalls.TEXT}
    return with_history(again.replace(muted=muted), context)[0]


def first_fault(attempts: Sequence[Attempt], context: LoopContext) -> set[str]:
    return _rules(judged_reply(next(one for one in attempts if one.replies), context)[1])


def second_sample(last: Attempt) -> Send:
    actions = (Action("constrain", "second_sample"),)
    return last.sent.replace(purpose=Purpose.CONFIRM, wait=0, sample=last.sent.sample + 1, actions=actions)


def _wrote_json(attempt: Attempt) -> bool:
    return attempt.sent.in_json and bool(attempt.replies) and read_grammar(attempt.replies[0])[0] != attempt.replies[0]


def _rules(verdict: Accept | Reject) -> set[str]:
    return {problem.rule for problem in verdict.problems if problem} if isinstance(verdict, Reject) else set()


def _ways(context: LoopContext, lessons: Lessons) -> list[Way]:
    """Those that may be tried, with any that is known to be obeyed first."""
    setting = context.judging.policy.upstream.constrain
    ways = [way for way in Way if setting in ("auto", way.value)]
    if setting == "auto":
        ways = [way for way in ways if lessons.get((way, ""), Lesson.OBEYED) is Lesson.OBEYED]
    if context.request.toolset.wants_format:
        ways = [way for way in ways if way is not Way.JSON_SCHEMA]
    return sorted(ways, key=lambda way: (way, "") not in lessons)


def _constraint(
    context: LoopContext, rejected: Reject, ways: list[Way], lessons: Lessons, is_last: bool
) -> Constraint | None:
    toolset, policy, rules = context.request.toolset, context.judging.policy, _rules(rejected)
    problem = rejected.problems[0]
    named = problem.tool if problem and rules <= {"schema", "syntax", "markup"} else ""
    if len(rejected.calls) > 1 or rules & {"cut_off", "too_large", "too_many_calls"}:
        return None
    if tool := named or toolset.forced:
        if toolset.tools.get(tool) is None or tool in toolset.namespaces:
            return None
        if policy.upstream.constrain == "auto" and not toolset.required and _may_invent(rejected.calls, context):
            ways = [way for way in ways if way is Way.JSON_SCHEMA]
        return next((Constraint(way, (tool,)) for way in ways if (way, tool) not in lessons), None)
    if not is_last or Way.JSON_SCHEMA not in ways or rules & {"masked_tool", "not_allowed"}:
        return None
    reads = tuple(
        name
        for name, schema in toolset.tools.items()
        if schema and policy.rules(name).effect == "read" and name not in context.judging.masked
        if toolset.allowed is None or name in toolset.allowed
    )
    return Constraint(Way.JSON_SCHEMA, reads, chooses=True) if 0 < len(reads) <= MAX_CHOICES else None


def _may_invent(calls: Sequence[ToolCall], context: LoopContext) -> bool:
    """Whether forcing the call could make the model invent a value for a tool that writes."""
    tools = context.request.toolset.tools
    name = names.resolve(calls[0].name, tools) or ""
    schema = tools.get(name)
    if not schema or context.judging.policy.rules(name).effect == "read":
        return False
    try:
        return lacks_value(read_arguments(calls[0].arguments), schema.shape)
    except Unreadable:
        return not all(key in calls[0].arguments for key in schema.shape.required)
