"""Whether and how a re-prompt is held to a schema.

The reply named a declared tool   The retry is held to that tool's schema. A batch or a cut-off call is not.
It named none                     The retry is free. On the last one, a grammar may choose among the `read` tools.
"""

from collections.abc import Collection, Sequence

from proxy.core.calls import names
from proxy.core.calls.arguments import read_arguments
from proxy.core.calls.grammar import lacks_value, read_grammar
from proxy.core.calls.lifting import REPEATED, UNCONFIRMED
from proxy.core.calls.syntax import Unreadable
from proxy.core.loop.commands import Constraint, ConstraintMethod, ProviderSupport
from proxy.core.loop.context import LoopContext
from proxy.core.loop.verdicts import JudgedReply
from proxy.core.values import Accept, Reject, StopReason, ToolCall, signs_thinking

MAX_CHOICES = 32  # tools in a grammar that chooses
_FAULTS_OF_ARGUMENTS = {"schema", "syntax", "markup"}
_NEVER_CONSTRAINED = {"cut_off", "too_large", "too_many_calls", REPEATED, UNCONFIRMED}


def constraint_for(
    judged: JudgedReply, context: LoopContext, failed: Collection[ConstraintMethod], is_last: bool
) -> Constraint | None:
    """`failed` has the methods that the provider has refused or ignored in this exchange."""
    toolset, policy, rejected, rules = context.request.toolset, context.policy, judged.verdict, judged.rules
    assert isinstance(rejected, Reject)
    if len(rejected.calls) > 1 or rules & _NEVER_CONSTRAINED or judged.reply.signed or signs_thinking(context.request):
        return None
    methods = [method for method in _methods(context) if method not in failed]
    problem = rejected.problems[0]
    if tool := (problem.tool if problem and rules <= _FAULTS_OF_ARGUMENTS else "") or toolset.forced:
        if toolset.tools.get(tool) is None or tool in toolset.namespaces:
            return None
        # If a write is missing a required value, the retry allows a text reply, so the model can ask the user.
        if policy.upstream.constrain == "auto" and not toolset.required and _may_invent(rejected.calls, context):
            methods = [method for method in methods if method is ConstraintMethod.JSON_SCHEMA]
        return Constraint(methods[0], (tool,)) if methods else None
    if not is_last or ConstraintMethod.JSON_SCHEMA not in methods or rules & {"masked_tool", "not_allowed"}:
        return None
    reads = tuple(
        name
        for name, schema in toolset.tools.items()
        if schema and policy.rules(name).effect == "read" and name not in context.judging.masked
        if toolset.allowed is None or name in toolset.allowed
    )
    return Constraint(ConstraintMethod.JSON_SCHEMA, reads, chooses=True) if 0 < len(reads) <= MAX_CHOICES else None


def support_shown_by(judged: JudgedReply) -> ProviderSupport | None:
    """None if the reply says nothing of its constraint."""
    prompt, written, verdict = judged.attempt.prompt, judged.attempt.replies[0], judged.verdict
    if prompt.constraint is None or written.stop in (StopReason.CUT, StopReason.REFUSED):
        return None
    if prompt.in_json and read_grammar(written)[1]:
        return ProviderSupport.OBEYED  # even if the call is bad, since a server's grammar need not cover every keyword
    if (
        isinstance(verdict, Accept)
        and verdict.calls
        and all(one.name in prompt.constraint.tools for one in verdict.calls)
    ):
        return None if prompt.in_json else ProviderSupport.OBEYED
    return ProviderSupport.IGNORED


def _methods(context: LoopContext) -> list[ConstraintMethod]:
    """Those that may be tried, with any that is known to be obeyed first."""
    setting, known = context.policy.upstream.constrain, context.support
    methods = [method for method in ConstraintMethod if setting in ("auto", method.value)]
    if setting == "auto":
        methods = [one for one in methods if known.get(one) is not ProviderSupport.IGNORED]
    if context.request.toolset.wants_format:
        methods = [method for method in methods if method is not ConstraintMethod.JSON_SCHEMA]
    return sorted(methods, key=lambda method: method not in known)


def _may_invent(calls: Sequence[ToolCall], context: LoopContext) -> bool:
    """Whether forcing the call could make the model invent a value for a tool that writes."""
    tools = context.request.toolset.tools
    name = names.resolve(calls[0].name, tools) or ""
    schema = tools.get(name)
    if not schema or context.policy.rules(name).effect == "read":
        return False
    try:
        return lacks_value(read_arguments(calls[0].arguments), schema.shape)
    except Unreadable:
        return not all(key in calls[0].arguments for key in schema.shape.required)
