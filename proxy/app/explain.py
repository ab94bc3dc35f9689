"""`toolmend explain`: what the proxy would do with a saved request or reply. It uses no network and no state."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from proxy.app.terminal import printable
from proxy.core import exact_json
from proxy.core.errors import CommandError
from proxy.core.loop.commands import AnswerLocally, Ask, Deliver, Fail
from proxy.core.policy.settings import Policy
from proxy.core.text_calls.scanner import read_reasoning
from proxy.core.values import Accept, Action, Message, ModelReply, Outcome, ToolCall, ToolResult, ToolSet
from proxy.dialects.base import Json, NotInspected, object_of, objects_in
from proxy.dialects.dialect import Dialect, WireRequest
from proxy.dialects.registry import CHAT, DIALECTS
from proxy.exchange.offline import OfflineExchange, first_step, prepare_offline, read_offline
from proxy.ops.wording import in_words

SHOWN = 600
_UNCHANGED = "Nothing would change: the same bytes would be relayed."
_UNNAMED = {"name": "(any)"}


def explain(path: Path, request_path: Path | None, policy: Policy) -> str:
    content = _read(path, policy)
    streamed = content.lstrip().startswith((b"data:", b"event:", b":"))
    saved = {} if streamed else _object(content, path)
    request = _object(_read(request_path, policy), request_path) if request_path else None
    if request is not None and not _is_request(request):
        raise CommandError(f"{request_path}: expected a request (messages or input) after --request")
    try:
        if _is_request(saved):
            lines = list(_request(saved, policy))
        elif streamed or saved.keys() & {"error", *(dialect.reply_field for dialect in DIALECTS.values())}:
            lines = list(_reply(content, saved, streamed, request, policy))
        else:
            raise CommandError(
                f"{path}: expected a request (messages or input) or a reply (choices, output, stop_reason or error)"
            )
    except NotInspected as why:
        lines = [f"It would be relayed as it is, without inspection ({why})."]
    if policy.mode == "shadow":
        lines.insert(0, "The policy's mode is shadow, so all of this would only be reported.")
    return "\n".join(map(printable, lines))


def _read(path: Path, policy: Policy) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(policy.limits.max_body + 1)
    except OSError as error:
        raise CommandError(f"{path}: {error.strerror}") from None
    if len(content) > policy.limits.max_body:
        raise CommandError(f"{path}: over limits.max_body ({policy.limits.max_body} bytes)")
    return content.removeprefix(b"\xef\xbb\xbf")


def _object(content: bytes, path: Path) -> Json:
    try:
        return object_of(exact_json.loads(content.decode()))
    except exact_json.UNREADABLE as error:
        raise CommandError(f"{path}: not JSON in UTF-8: {error}") from None


def _is_request(saved: Json) -> bool:
    return any(dialect.owns(saved) for dialect in DIALECTS.values())


def _dialect_of(request: Json) -> Dialect:
    return next(dialect for dialect in DIALECTS.values() if dialect.owns(request))


def _wire(dialect: Dialect, request: Json) -> WireRequest:
    return dialect.read_request(exact_json.as_bytes(request))


def _request(saved: Json, policy: Policy) -> Iterator[str]:
    wire = _wire(_dialect_of(saved), saved)
    context = prepare_offline(wire, policy)
    history, step = context.history, first_step(context)
    yield f"A request that declares {len(wire.request.toolset.tools)} tool(s). Breakers are taken to be closed."
    for run in history.review.fresh:
        call, outcome = run.call, run.outcome
        yield f"result: {call.name} ({call.id}) counts as {outcome}"
        if outcome is Outcome.TOOL_FAILURE and policy.rules(call.name).effect == "write":
            yield "  no replay: the policy does not give it effect: read or idempotent"
    yield from map(action_line, [*history.actions, *step.actions])
    if history.review.rounds.replays:
        yield "fold: replayed rounds are hidden from the model"
    match step:
        case AnswerLocally(calls, wait):
            yield f"The model would not be asked. After up to {wait:g}s the agent would get:"
            yield from map(_call, calls)
        case Ask(prompt):
            for entry in prompt.history:
                if isinstance(entry, ToolResult) and (entry.edited or entry.source is None):
                    yield f"  the model would see for {entry.call_id or 'a stray result'}: {_short(entry.text)}"
            if prompt.tools.mask.notice:
                yield f"  the model would be told: {prompt.tools.mask.notice}"
            elif prompt.history is wire.request.history and not step.actions:
                yield _UNCHANGED


def _reply(content: bytes, saved: Json, streamed: bool, request: Json | None, policy: Policy) -> Iterator[str]:
    signed = (
        dialect
        for dialect in DIALECTS.values()
        if dialect.reply_field in saved or (streamed and dialect.event_sign in content)
    )
    dialect = _dialect_of(request) if request else next(signed, CHAT)
    tools = request.get("tools") if request else objects_in(saved.get("tools")) or [_UNNAMED]
    if not tools:
        yield "The request declares no tools, so the reply would be relayed as it is."
        return

    def judged_with(tools: list[Json]) -> OfflineExchange:
        wire = _wire(dialect, (request or {"messages": [], "input": []}) | {"tools": tools, "stream": streamed})
        return read_offline(dialect, wire, prepare_offline(wire, policy), 200, [content])

    judged = judged_with(tools)
    if not judged.attempt.replies:
        yield "An error that is not about a call: it would be relayed."
        return
    if tools == [_UNNAMED]:
        yield "Without --request, each call is taken to name a tool that accepts any arguments."
        judged = judged_with([*_any_tools(judged.attempt.replies), _UNNAMED])
    step = judged.next_step()
    yield from map(action_line, step.actions)
    match step:
        case Ask(prompt):
            hidden = prompt.history[len(judged.attempt.prompt.history) :]
            told = (entry.text for entry in hidden if isinstance(entry, Message | ToolResult))
            yield from (f"  the model would be told: {text}" for text in told)
        case Fail(_, error):
            yield f"The agent would get a {error.status}." if error else "The agent would get the provider's error."
        case Deliver(_, verdicts, actions):
            yield "The agent would get:" if actions else _UNCHANGED
            yield from (line for verdict in verdicts if actions for line in _delivered(verdict))


def _delivered(verdict: Accept) -> list[str]:
    return list(map(_call, verdict.calls)) or [f"  {verdict.text or 'the reply as it is'}"]


def _any_tools(replies: Sequence[ModelReply]) -> list[Json]:
    any_tool = ToolSet({_UNNAMED["name"]: None})
    found = [one.text_calls or read_reasoning(one.reasoning, one.stop, any_tool, lift=True) for one in replies]
    calls = [call for one in replies for call in one.calls] + [call for one in found if one for call in one.calls]
    return [{"name": call.name} | ({"type": "custom"} if call.opaque else {}) for call in calls]


def action_line(action: Action) -> str:
    return f"{action.kind}:{action.rule}{f' ({action.tool})' if action.tool else ''}: {in_words(action)}"


def _call(call: ToolCall) -> str:
    return f"  {call.name} {call.arguments[:SHOWN]}{'…' if len(call.arguments) > SHOWN else ''}"


def _short(text: str) -> str:
    return json.dumps(text[:SHOWN], ensure_ascii=False) + (f"… ({len(text)} characters)" if len(text) > SHOWN else "")
