"""A reply's verdict in the light of its whole request, and of the replies that were rejected before it."""

from collections.abc import Sequence

from proxy.core.calls import lifting, names, prose, tolerance
from proxy.core.calls.grammar import read_grammar
from proxy.core.calls.judge import JudgeContext, judge
from proxy.core.calls.output import judge_output
from proxy.core.frozen import Value
from proxy.core.gate.gate import CUT_MARKER, OVERWRITE
from proxy.core.gate.overwrites import named_by
from proxy.core.gate.repeats import FirstReply
from proxy.core.hidden_tools.table import is_hidden
from proxy.core.loop import stalls
from proxy.core.loop.commands import Attempt, Deliver
from proxy.core.loop.context import LoopContext
from proxy.core.text_calls.scanner import starts_as_json
from proxy.core.values import Accept, Action, ModelReply, Problem, Reject, StopReason, ToolCall, ToolSet, Turn, Verdict
from proxy.core.writes.once import arguments_of
from proxy.core.writes.once_keys import lacking


class JudgedReply(Value, frozen=True):
    attempt: Attempt
    reply: ModelReply  # as its constraint has it read
    verdict: Verdict
    judging: JudgeContext

    @property
    def rules(self) -> set[str]:
        """Those that it breaks."""
        problems = self.verdict.problems if isinstance(self.verdict, Reject) else ()
        return {problem.rule for problem in problems if problem}

    def as_first_reply(self) -> FirstReply:
        assert isinstance(self.verdict, Reject)
        toolset, calls, problems = self.judging.toolset, self.verdict.calls, self.verdict.problems
        if not calls:
            if self.rules <= stalls.HARMLESS - {lifting.UNCONFIRMED}:
                return FirstReply()
            unread = lifting.tools_named(self.reply.text_calls, toolset) if self.reply.text_calls else self.reply.calls
            return FirstReply(broken=frozenset(call.name for call in unread) or frozenset({""}))
        named = [call.replace(name=names.resolve(call.name, toolset.tools) or "") for call in calls]
        broken = [call for call, one in zip(named, problems, strict=True) if one and one.rule != stalls.SEVERAL]
        targets = (named_by(call) for call in broken if not self.rules.isdisjoint((CUT_MARKER, OVERWRITE)))
        sound = tuple(call for call in named if call not in broken)
        return FirstReply(sound, frozenset(call.name for call in broken), frozenset().union(*targets))


class Chosen(Value, frozen=True):
    """An answer as it came through the gate, before the guards of writes."""

    answer: Deliver


Transcript = list[JudgedReply | Chosen]  # oldest first, with only the first of several choices


def judge_attempt(attempt: Attempt, context: LoopContext, rejected: Sequence[JudgedReply]) -> JudgedReply:
    written, constraint = attempt.replies[0], attempt.prompt.constraint
    if not (constraint and attempt.prompt.in_json):
        return judge_reply(attempt, written, context, rejected)
    judged = judge_reply(attempt, read_grammar(written)[0], context, rejected)
    reply, verdict = judged.reply, judged.verdict
    if isinstance(verdict, Reject) or (reply is written and not (reply.calls and reply.text)):
        return judged
    if not reply.calls and any(call.name not in constraint.tools for call in verdict.calls):
        problem = Problem("not_allowed", "", "that tool may not be called in this turn")
        return judged.replace(verdict=Reject((), (problem,)))
    actions = verdict.actions or (Action("repair", "answer"),)
    text = "" if verdict.calls else reply.text
    return judged.replace(verdict=Accept(verdict.calls, actions, True, text=text, replaces_text=True))


def judge_reply(
    attempt: Attempt, reply: ModelReply, context: LoopContext, rejected: Sequence[JudgedReply]
) -> JudgedReply:
    judging = context.judging_for(attempt.prompt)
    if attempt.prompt.sample:
        # A model that has been told of a mask, or asked about a call, and makes that call again, means it.
        insists = any("masked_tool" in one.rules for one in rejected)
        judging = judging.replace(
            seed=f"{judging.seed}:{attempt.prompt.sample}",
            masked=frozenset() if insists else judging.masked,
            intent=_intent_of(rejected),
        )
    verdict = verdict_under(reply, judging, context)
    if isinstance(verdict, Reject) and tolerance.agent_may_accept(reply, verdict, context.request.toolset):
        proven = tolerance.as_proven(judging.toolset, context.request.history, context.policy)
        verdict = verdict_under(reply, judging.replace(toolset=proven), context) if proven else verdict
    if isinstance(verdict, Accept):
        verdict = stalls.unless_stalled(reply, verdict, context)
    is_live = not rejected and not context.may_copy_markers(attempt.prompt)
    if judging.toolset.output and isinstance(verdict, Accept) and _is_output(reply, verdict, context, is_live):
        verdict = judge_output(reply, judging.toolset.output, verdict)
    return JudgedReply(attempt, reply, verdict, judging)


def verdict_under(reply: ModelReply, judging: JudgeContext, context: LoopContext) -> Verdict:
    verdict, toolset, request = judge(reply, judging), judging.toolset, context.request
    if isinstance(verdict, Reject):
        return verdict
    if toolset.partial and any(gone := [is_hidden(call.name, toolset) for call in verdict.calls]):
        unknown = Problem("unknown_tool", "", "that tool is no longer on offer")
        return Reject(verdict.calls, tuple(unknown if is_gone else None for is_gone in gone))
    if context.policy.has_once and any(problems := tuple(_lacks_key(call, context) for call in verdict.calls)):
        return Reject(verdict.calls, problems)
    # In a conversation that the provider keeps, a result can only answer a call that it has too.
    if request.provider_appends and [one.id for one in verdict.calls] != [one.id for one in reply.calls]:
        return Reject((), (Problem("not_in_conversation", "", ""),))
    return _in_namespaces(verdict, request.toolset) if toolset.namespaces else verdict


def faults(kind: str, rejected: Reject) -> tuple[Action, ...]:
    return tuple(dict.fromkeys(Action(kind, one.rule, one.tool, one.place) for one in rejected.problems if one))


def _intent_of(rejected: Sequence[JudgedReply]) -> lifting.Intent:
    called: set[str] = set()
    asked_about: dict[str, str] = {}
    for one in rejected:
        held = one.as_first_reply()
        called.update(held.broken if one.verdict.calls else (), (call.name for call in held.sound))
        if one.rules == {lifting.UNCONFIRMED} and one.reply.text_calls:
            asked_about |= dict.fromkeys(held.broken, prose.before(one.reply.text, one.reply.text_calls))
    return lifting.Intent(frozenset(called), asked_about)


def _lacks_key(call: ToolCall, context: LoopContext) -> Problem | None:
    """An argument that `once` goes by is required, whatever the schema says."""
    rule, schema = context.policy.rules(call.name).once, context.request.toolset.tools.get(call.name)
    missing = lacking(rule, arguments_of(call) or {}) if rule else []
    if not missing or (schema and missing[0] not in schema.shape.declared):
        return None
    return Problem("no_key", call.name, f"{call.name} needs a value for {missing[0]}", f"{missing[0]}: required")


def _is_output(reply: ModelReply, verdict: Accept, context: LoopContext, is_live: bool) -> bool:
    """Whether the reply is a whole answer in the response format, and none of it has gone out."""
    request = context.request
    has_streamed = request.stream and is_live and starts_as_json(reply.text)
    is_prefilled = request.history and isinstance(request.history[-1], Turn)
    is_whole = reply.stop is StopReason.COMPLETE and not (reply.holds_more or reply.at_stop_sequence or is_prefilled)
    return is_whole and bool(reply.text.strip()) and not (verdict.calls or has_streamed or request.provider_appends)


def _in_namespaces(verdict: Accept, toolset: ToolSet) -> Accept:
    calls = []
    for call in verdict.calls:
        namespace = toolset.namespaces.get(call.name, "")
        if call.name in toolset.tools and not (call.opaque and call.namespace) and call.namespace != namespace:
            call, verdict = call.replace(namespace=namespace), verdict.edited(Action("repair", "namespace", call.name))
        calls.append(call)
    return verdict.replace(calls=tuple(calls))
