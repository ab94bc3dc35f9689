"""`toolmend explain`: what the proxy would do with a saved request or reply. It uses no network and no state."""

import json
from collections.abc import Iterator
from pathlib import Path

from proxy.core import exact_json
from proxy.core.calls.feedback import feedback
from proxy.core.calls.judge import JudgeContext
from proxy.core.calls.ruling import AskAgain, Deliver, GiveUp, rule
from proxy.core.history.replay import Replay
from proxy.core.history.review import HistorySummary
from proxy.core.policy.settings import Policy
from proxy.core.request.plan import actions_of, mask_of, plan, prepare_history
from proxy.core.values import Action, Message, ModelReply, Outcome, ToolCall, ToolResult
from proxy.dialects.base import Json, NotInspected, Request, object_of, objects_in
from proxy.dialects.document import read_json
from proxy.dialects.openai.chat.request import ChatRequest
from proxy.dialects.openai.responses.request import ResponsesRequest
from proxy.dialects.provider_errors import drafts_behind, error_in
from proxy.ops.wording import in_words

SHOWN = 600
_UNNAMED = {"type": "function", "name": "(any)"}


class CannotExplain(Exception):
    pass


def explain(path: Path, request_path: Path | None, policy: Policy) -> str:
    content = _read(path, policy)
    streamed = content.lstrip().startswith((b"data:", b"event:", b":"))
    saved = {} if streamed else _object(content, path)
    request = _object(_read(request_path, policy), request_path) if request_path else None
    if request is not None and not _is_request(request):
        raise CannotExplain(f"{request_path}: expected a request (messages or input) after --request")
    try:
        if _is_request(saved):
            lines = list(_request(_wire(saved), policy))
        elif streamed or saved.keys() & {"choices", "output", "error"}:
            lines = list(_reply(content, saved, streamed, request, policy))
        else:
            raise CannotExplain(f"{path}: expected a request (messages or input) or a reply (choices, output or error)")
    except NotInspected as why:
        lines = [f"It would be relayed as it is, without inspection ({why})."]
    if policy.mode == "shadow":
        lines.insert(0, "The policy's mode is shadow, so all of this would only be reported.")
    return "\n".join("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line) for line in lines)


def _read(path: Path, policy: Policy) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(policy.limits.max_body + 1)
    except OSError as error:
        raise CannotExplain(f"{path}: {error.strerror}") from None
    if len(content) > policy.limits.max_body:
        raise CannotExplain(f"{path}: over limits.max_body ({policy.limits.max_body} bytes)")
    return content.removeprefix(b"\xef\xbb\xbf")


def _object(content: bytes, path: Path) -> Json:
    try:
        return object_of(exact_json.loads(content.decode()))
    except exact_json.UNREADABLE as error:
        raise CannotExplain(f"{path}: not JSON in UTF-8: {error}") from None


def _is_request(saved: Json) -> bool:
    return "messages" in saved or ("input" in saved and "output" not in saved)


def _wire(request: Json) -> Request:
    dialect = ChatRequest if "messages" in request else ResponsesRequest
    return dialect(exact_json.encode(exact_json.dumps(request)))


def _request(wire: Request, policy: Policy) -> Iterator[str]:
    studied = prepare_history(wire.ask, policy, HistorySummary())
    chosen = plan(wire.ask, studied.review, {}, policy, 0, jitter=1)
    yield f"A request that declares {len(wire.ask.toolset.tools)} tool(s). Breakers are taken to be closed."
    for call, _, outcome, _ in studied.review.fresh:
        yield f"result: {call.name} ({call.id}) counts as {outcome}"
        if outcome is Outcome.TOOL_FAILURE and policy.rules(call.name).effect == "write":
            yield "  no replay: the policy does not give it effect: read or idempotent"
    yield from map(_action, [*studied.actions, *actions_of(chosen)])
    if studied.review.replayed:
        yield "fold: replayed rounds are hidden from the model"
    if isinstance(chosen, Replay):
        yield f"The model would not be asked. After up to {chosen.wait:g}s the agent would get:"
        yield from map(_call, chosen.calls)
        return
    for entry in studied.history:
        if isinstance(entry, ToolResult) and (entry.edited or entry.source is None):
            yield f"  the model would see for {entry.call_id or 'a stray result'}: {_short(entry.text)}"
    if notice := mask_of(chosen).notice:
        yield f"  the model would be told: {notice}"
    elif studied.history is wire.ask.history and not actions_of(chosen):
        yield "Nothing would change: the same bytes would be relayed."


def _reply(content: bytes, saved: Json, streamed: bool, request: Json | None, policy: Policy) -> Iterator[str]:
    responses = "output" in saved or (streamed and b'"response.' in content)
    asked = request or {"input" if responses else "messages": [], "tools": objects_in(saved.get("tools")) or [_UNNAMED]}
    wire = _wire(asked | {"stream": streamed})
    reply, toolset = wire.reply(policy.repair), wire.ask.toolset
    reply.feed(content)
    drafts = reply.end()[1]
    if reply.error:
        drafts = drafts_behind(error_in(read_json(content) or reply.error), drafts, wire.ask, policy.repair)
        if not drafts:
            yield "An error that is not about a call: it would be relayed."
            return
    if not toolset.tools:
        yield "The request declares no tools, so the reply would be relayed as it is."
        return
    if _UNNAMED["name"] in toolset.tools:
        yield "Without --request, each call is taken to name a tool that accepts any arguments."
        wire = _wire(asked | {"tools": _any_tools(drafts)})
    case = JudgeContext(
        wire.ask.toolset, policy, keys=prepare_history(wire.ask, policy, HistorySummary()).review.summary.keys
    )
    ruling = rule(drafts, wire.ask, case, 0)
    yield from map(_action, ruling.actions)
    match ruling:
        case AskAgain(rejected):
            said = feedback(rejected, reply.reject(rejected.calls)[1])
            yield from (
                f"  the model would be told: {one.text}" for one in said if isinstance(one, Message | ToolResult)
            )
        case GiveUp():
            yield "The agent would get a 422."
        case Deliver(verdicts, actions):
            yield "The agent would get:" if actions else "Nothing would change: the same bytes would be relayed."
            for verdict in verdicts if actions else ():
                yield from (
                    map(_call, verdict.calls)
                    if verdict and verdict.calls
                    else [f"  {verdict.text if verdict else 'the reply as it is'}"]
                )


def _any_tools(drafts: list[ModelReply]) -> list[Json]:
    calls = [call for draft in drafts for call in (*draft.calls, *(draft.text_calls.calls if draft.text_calls else ()))]
    return [{"type": "custom" if call.opaque else "function", "name": call.name} for call in calls]


def _action(action: Action) -> str:
    return f"{action.kind}:{action.rule}{f' ({action.tool})' if action.tool else ''}: {in_words(action)}"


def _call(call: ToolCall) -> str:
    return f"  {call.name} {call.arguments[:SHOWN]}{'…' if len(call.arguments) > SHOWN else ''}"


def _short(text: str) -> str:
    return json.dumps(text[:SHOWN], ensure_ascii=False) + (f"… ({len(text)} characters)" if len(text) > SHOWN else "")
