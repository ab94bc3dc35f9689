"""The verdict on a reply: deliver it, mended where one reading exists, or ask the model again."""

from collections.abc import Sequence
from typing import Any

import orjson

from proxy.core import exact_json
from proxy.core.calls import envelope, grammar, lifting, names, prose
from proxy.core.calls.arguments import guessed, read_arguments, unwrapped
from proxy.core.calls.coerce import coerced, respelt
from proxy.core.calls.earlier_calls import EarlierCalls
from proxy.core.calls.markup import arguments_in_markup, markup_fault, may_hold_markup
from proxy.core.calls.syntax import CutOff, Unreadable
from proxy.core.frozen import Value
from proxy.core.history.review import HistorySummary
from proxy.core.policy.settings import Policy
from proxy.core.schemas.readings import without_defaults
from proxy.core.schemas.schema import Schema
from proxy.core.text_calls.recognise import CUT_OFF, MAX_CALLS
from proxy.core.text_calls.scanner import read_reasoning
from proxy.core.values import (
    Accept,
    Action,
    Entry,
    ModelReply,
    Problem,
    Reject,
    StopReason,
    TextCalls,
    ToolCall,
    ToolSet,
    Verdict,
)
from proxy.core.writes.key_choice import PLACEHOLDER, KeyContext, keyed
from proxy.core.writes.open_keys import OpenKey

MAX_ARGUMENT_CHARS = 8_000_000


class JudgeContext(Value, frozen=True):
    """What a reply is judged against."""

    toolset: ToolSet
    policy: Policy
    masked: frozenset[str] = frozenset()
    seed: str = ""  # from which new ids and keys are derived
    history: Sequence[Entry] = ()  # which a call in the text may only be quoting
    stored: HistorySummary | None = None  # of the earlier turns, if they are with the provider
    keys: KeyContext = KeyContext()
    intent: lifting.Intent = lifting.Intent()

    @property
    def earlier_calls(self) -> EarlierCalls:
        return EarlierCalls(self.history, self.stored, self.policy)


def judge(reply: ModelReply, context: JudgeContext) -> Verdict:
    actions = [Action("repair", rule) for rule in reply.mended] if reply.mended else []
    calls = envelope.unpacked(reply.calls, context.toolset, actions)
    text_calls = None if calls else _meant_as_calls(reply, context)
    if text_calls:
        if text_calls.fault:
            broken = Problem("cut_off" if text_calls.fault == CUT_OFF else "syntax", "", text_calls.fault)
            return Reject((), (_only_shown(reply, text_calls, context) or broken,))
        # Only a tool that we can see is lifted.
        context = context.replace(toolset=context.toolset.replace(partial=False))
        calls = envelope.unpacked(text_calls.calls, context.toolset, actions)
    if not calls:
        if (reply.announced or reply.calls or text_calls) and reply.stop is not StopReason.REFUSED:
            return Reject((), (Problem("no_call", "", "the reply held no readable call"),))
        return Accept((), tuple(actions), changed=bool(reply.mended or reply.calls))
    if len(calls) > MAX_CALLS:
        return Reject((), (Problem("too_many_calls", "", f"a reply may hold at most {MAX_CALLS} calls"),))
    numbered = envelope.with_ids(calls, context.seed)
    doubt = lifting.loop_problem(numbered, reply.stop, bool(text_calls), context.policy)
    if text_calls and not doubt:
        doubt = _only_shown(reply, text_calls, context) or _only_an_example(reply, text_calls, context)
    if doubt:
        return Reject(tuple(numbered), (doubt,) * len(numbered))
    if not text_calls and numbered != calls:
        actions.append(Action("repair", "id"))
    keys = dict(context.keys.open)
    sound: list[ToolCall] = []
    problems: list[Problem | None] = []
    for call in numbered:
        judged = _judge_call(call, reply.stop, context, keys, actions)
        if isinstance(judged, ToolCall):
            sound.append(judged)
        problems.append(judged if isinstance(judged, Problem) else None)
    if len(sound) < len(numbered):
        if reply.stop is StopReason.REFUSED:
            return Accept((), (Action("repair", "filtered_call"),), changed=True)
        return Reject(tuple(numbered), tuple(problems))
    # Where a call is demanded, OpenAI itself gives another finish reason, and clients don't go by it.
    mends_stop = not (reply.announced or reply.stop is StopReason.REFUSED or context.toolset.required)
    if text_calls:
        actions += [Action("lift", text_calls.family, call.name) for call in sound]
    elif mends_stop:
        actions.append(Action("repair", "finish_reason"))
    delivered = tuple(sound)
    changed = mends_stop or bool(reply.mended) or delivered != reply.calls
    return Accept(delivered, tuple(actions), changed, lifted=bool(text_calls))


def with_keys_filled(calls: Sequence[ToolCall], context: JudgeContext) -> Accept:
    """The calls of a broken reply as they came, but with no copies, and with each readable one's idempotency key."""
    keys, actions, filled = dict(context.keys.open), list[Action](), []
    for call in envelope.without_copies(calls, actions):
        name = _key_name(call.name, context)
        value = exact_json.as_object(call.arguments) if name and not call.opaque else None
        filled.append(_with_key(call, value, name, context, keys, actions) if name and value is not None else call)
    return Accept(tuple(filled), tuple(actions), filled != list(calls), keeps_stop=True)


def _meant_as_calls(reply: ModelReply, context: JudgeContext) -> TextCalls | None:
    found = reply.text_calls
    if not found and reply.reasoning and not reply.text.strip():
        found = read_reasoning(reply.reasoning, reply.stop, context.toolset, context.policy.repair.lift)
    # If the provider or a grammar says that it is a call, it is no quotation.
    if (
        found
        and not reply.announced
        and found.family != grammar.FAMILY
        and lifting.is_quotation(found, context.history)
    ):
        return None
    return found


def _only_shown(reply: ModelReply, text_calls: TextCalls, context: JudgeContext) -> Problem | None:
    """This comes before any other fault, since asking for a correction would turn an example into an action."""
    said = prose.before(reply.text, text_calls)
    return lifting.shown_write_problem(text_calls, said, context.toolset, context.earlier_calls, context.intent)


def _only_an_example(reply: ModelReply, text_calls: TextCalls, context: JudgeContext) -> Problem | None:
    if reply.announced or context.intent.covers(lifting.tools_named(text_calls, context.toolset)):
        return None
    after_prose = len(reply.text.strip()) > len(text_calls.text.strip())
    return lifting.example_problem(text_calls, context.toolset, context.policy, bool(context.stored) and after_prose)


def _judge_call(
    call: ToolCall, stop: StopReason, context: JudgeContext, keys: dict[str, OpenKey], actions: list[Action]
) -> ToolCall | Problem:
    toolset = context.toolset
    unseen = call.opaque or (toolset.tools.get(call.name) is None and (toolset.partial or call.name in toolset.tools))
    if unseen and stop is not StopReason.COMPLETE and exact_json.as_object(call.arguments) is None:
        return Problem("cut_off", call.name if call.name in toolset.tools else "", CUT_OFF)
    if call.opaque and call.name not in context.masked:
        return call
    name = names.resolve(call.name, toolset.tools, toolset.partial)
    name = name or (call.name if toolset.partial and call.name else None)
    if name is None:
        return Problem("unknown_tool", "", f"there is no tool named {call.name[:64]!r}")
    if name in context.masked:
        return Problem("masked_tool", name, f"{name} is unavailable for now. {context.policy.rules(name).hint}".strip())
    if toolset.allowed is not None and name in toolset.tools and name not in toolset.allowed:
        return Problem("not_allowed", name, f"{name} may not be called in this turn")
    schema = toolset.tools.get(name)
    if schema is None:
        return call.replace(name=name)
    if len(call.arguments) > MAX_ARGUMENT_CHARS:
        return Problem("too_large", name, f"the arguments are over {MAX_ARGUMENT_CHARS} characters")
    if name != call.name:
        actions.append(Action("repair", "name", name))
        call = call.replace(name=name)
    try:
        return _with_sound_arguments(call, schema, stop, context, keys, actions)
    except Unreadable as fault:
        cut = isinstance(fault, CutOff)
        return Problem("cut_off" if cut else "syntax", name, str(fault))


def _with_sound_arguments(
    call: ToolCall,
    schema: Schema,
    stop: StopReason,
    context: JudgeContext,
    keys: dict[str, OpenKey],
    actions: list[Action],
) -> ToolCall | Problem:
    """The call to deliver, which is the same call if it is valid as sent."""
    text, tool = call.arguments, call.name
    rules = context.policy.rules(tool)
    key_name = rules.idempotency_arg and _key_name(tool, context)
    as_sent = _object_in(text)
    if as_sent is not None and stop is StopReason.COMPLETE and not key_name and _is_sound(as_sent, text, tool, schema):
        return call
    value, done = _read(text, tool, schema, stop, rules.lenient)
    if not value and stop is not StopReason.COMPLETE:
        raise CutOff
    may_hold_half = as_sent is None and ("\\" in text or "&#" in text or not text.isascii())
    if may_hold_half and exact_json.has_half_surrogate(exact_json.dumps(value)):
        raise Unreadable("a string holds half of a surrogate pair; write the whole character")
    if as_sent is None and not done:
        done.append("syntax")
    value = _with_declared_keys(value, schema, done)
    if (inner := _inside_ignored_wrapper(value, tool, schema)) is not None:
        done.append("wrapper")
        value = _with_declared_keys(inner, schema, done)
    written = value.get(key_name) if key_name else None
    value = value | {key_name: PLACEHOLDER} if key_name else value  # the real key is chosen after validation
    if not (fits := schema.accepts(value)):
        value = _fitted(value, tool, schema, done)
        fits = schema.accepts(value) or schema.accepts(without_defaults(value, schema.shape))
    if may_hold_markup(text) and (fault := markup_fault(value, tool, schema.shape.declared)):
        return Problem("markup", tool, fault)
    if not fits:
        value = without_defaults(value, schema.shape)
        return Problem("schema", tool, schema.complaint(value), schema.place_of_fault(value))
    actions += [Action("repair", rule, tool) for rule in done]
    if key_name:
        return _with_key(call, value | {key_name: written}, key_name, context, keys, actions)
    return call.replace(arguments=exact_json.dumps(value)) if done else call


def _key_name(tool: str, context: JudgeContext) -> str | None:
    name, schema = context.policy.rules(tool).idempotency_arg, context.toolset.tools.get(tool)
    return name if name and schema and name in schema.shape.declared else None


def _with_key(
    call: ToolCall,
    value: dict[str, Any],
    name: str,
    context: JudgeContext,
    keys: dict[str, OpenKey],
    actions: list[Action],
) -> ToolCall:
    chosen = keyed(call.name, value, name, value.get(name), context.keys, keys, context.seed)
    actions.append(Action("key", "reused" if chosen.reused else "new", call.name))
    return call.replace(arguments=exact_json.dumps(value | {name: chosen.key}), model_key=chosen.stands_for)


def _inside_ignored_wrapper(value: dict[str, Any], tool: str, schema: Schema) -> dict[str, Any] | None:
    """A schema with no required field accepts a wrapper, and the tool would then run with no arguments at all."""
    if schema.shape.declared.issuperset(value):
        return None
    try:
        inner = unwrapped(value, tool, schema.shape.declared)
    except Unreadable:
        return None
    return inner if inner and not schema.shape.declared.isdisjoint(respelt(inner, schema.shape)) else None


def _is_sound(value: dict[str, Any], text: str, tool: str, schema: Schema) -> bool:
    if not schema.accepts(value) or respelt(value, schema.shape) is not value:
        return False
    if _inside_ignored_wrapper(value, tool, schema) is not None:
        return False
    return not (may_hold_markup(text) and markup_fault(value, tool, schema.shape.declared))


def _read(text: str, tool: str, schema: Schema, stop: StopReason, lenient: bool) -> tuple[dict[str, Any], list[str]]:
    """The arguments, and the rule that it took if they are not JSON at all. Raises Unreadable."""
    try:
        return read_arguments(text), []
    except Unreadable:
        if stop is StopReason.COMPLETE and (inner := arguments_in_markup(text, tool, schema)) is not None:
            return read_arguments(inner), ["markup"]
        if stop is StopReason.COMPLETE and lenient and (guess := guessed(text)):
            return guess, ["lenient"]
        raise


def _with_declared_keys(value: dict[str, Any], schema: Schema, done: list[str]) -> dict[str, Any]:
    renamed: dict[str, Any] = respelt(value, schema.shape)
    if renamed is not value and "key_name" not in done:
        done.append("key_name")
    return renamed


def _object_in(text: str) -> dict[str, Any] | None:
    """Quick but inexact, so it is good for validation and never written back."""
    if text.startswith("{'"):  # the commonest fault, for which an exception would cost as much as the repair
        return None
    try:
        value = orjson.loads(text)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def _fitted(value: dict[str, Any], tool: str, schema: Schema, done: list[str]) -> dict[str, Any]:
    if (inner := unwrapped(value, tool, schema.shape.declared)) is not None:
        done.append("wrapper")
        value = _with_declared_keys(inner, schema, done)
        if schema.accepts(value):
            return value
    typed: dict[str, Any] = coerced(value, schema.shape)
    if typed != value:
        done.append("types")
    if {dict, list}.isdisjoint(map(type, typed.values())):
        return typed
    # A string that was decoded may hold keys, and what is under a renamed one has yet to be typed.
    renamed = _with_declared_keys(typed, schema, done)
    return typed if renamed is typed else dict(coerced(renamed, schema.shape))
