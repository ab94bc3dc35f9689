"""A response: what streamed and whole ones share, and the whole kind."""

import time
from collections.abc import Sequence

from proxy.core import exact_json, ids
from proxy.core.policy.settings import Repair
from proxy.core.text_calls.scanner import read_reasoning, read_text, without_text_calls
from proxy.core.values import Accept, ModelReply, StopReason, TextCalls, ToolCall, ToolSet, Turn
from proxy.dialects import content
from proxy.dialects.base import Json, NotInspected, object_of, objects_in, summed, text_of
from proxy.dialects.document import read_json
from proxy.dialects.intake import Whole
from proxy.dialects.openai.responses.items import CALLS, CLIENT_RUN, own_message, read_call, write_call

NO_USAGE = {
    "input_tokens": 0,
    "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
    "output_tokens": 0,
    "output_tokens_details": {"reasoning_tokens": 0},
    "total_tokens": 0,
}


class Attempts:
    """What lasts from one attempt to the next."""

    def __init__(self, toolset: ToolSet, repair: Repair, request: Json) -> None:
        self._toolset, self._repair, self._request = toolset, repair, request
        self._spent: Json | None = None
        self.delivered: Json = {}  # the response as the client got it
        self.rewritten = False  # it differs from the provider's copy
        self.drafted: list[str] = []  # the ids of the calls in the provider's copy

    def _own(self) -> Json:
        """A response that no provider wrote."""
        head = {"id": f"resp_tm1{ids.fresh()}{ids.fresh()}", "object": "response", "created_at": int(time.time())}
        settings: Json = {
            "model": self._request.get("model"),
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
        }
        return head | settings | {"status": "completed", "error": None, "incomplete_details": None, "usage": NO_USAGE}

    def _draft(self, items: list[Json], stop: StopReason, text_calls: TextCalls | None) -> ModelReply:
        written = [item for item in items if item.get("type") in CALLS]
        if not written and items and items[-1].get("type") == "reasoning" and not said(items).strip():
            text_calls = read_reasoning(
                content.joined(items[-1].get("content")), stop, self._toolset, self._repair.lift
            )
        self.drafted = [text_of(item.get("call_id")) for item in written]
        regular = all(isinstance(item.get("arguments", item.get("input")), str) for item in written)
        return ModelReply(
            tuple(map(read_call, written)), stop, bool(written), text_calls, () if regular else ("envelope",)
        )

    def _rejected(self, response: Json, items: list[Json], calls: tuple[ToolCall, ...]) -> Turn:
        if self._repair.usage == "sum":
            self._spent = summed(self._spent, response.get("usage"))
        self.rewritten = True
        if all(call.source is None for call in calls):
            return Turn(text=said(items), source=tuple((item, False) for item in already_run(items)))
        kept = [item for item in items if item.get("type") not in CLIENT_RUN]
        bare = [item for item in kept if item.get("type") == "reasoning" and not item.get("encrypted_content")]
        if self._request.get("store") is False and not all(item.get("content") for item in bare):
            # The provider has neither kept this reasoning nor sent it, and ids would refer to it.
            kept = [_without_id(item) for item in kept if item not in bare]
            calls = tuple(call._replace(source=_without_id(object_of(call.source))) for call in calls)
        return Turn(calls, source=tuple((item, item.get("type") in CALLS) for item in kept))

    def _closed(self, response: Json, output: list[Json], verdict: Accept | None) -> Json:
        response = (response or self._own()) | {"output": output}
        if verdict and (verdict.calls or verdict.text):
            response |= {"status": "completed", "incomplete_details": None, "error": None}
        if self._spent:
            response["usage"] = summed(self._spent, response.get("usage"))
        self.rewritten |= bool(verdict and verdict.actions)
        self.delivered = response
        return response

    def _output(self, items: list[Json], verdict: Accept | None) -> list[tuple[Json | None, Json]]:
        """The items to deliver, each with the provider's item that it stands for."""
        if verdict is None or not verdict.actions:
            return [(item, item) for item in items]
        if verdict.text:
            return [*((item, item) for item in already_run(items)), (None, own_message(verdict.text))]
        groups: dict[int | None, list[Json]] = {}  # a call with no source follows the one before it
        owner = None
        for call in verdict.calls:
            owner = owner if call.source is None else id(call.source)
            groups.setdefault(owner, []).append(write_call(call))
        output: list[tuple[Json | None, Json]] = []
        for item in items:
            output += [(None, one) for one in groups.get(id(item), ())] if item.get("type") in CALLS else [(item, item)]
        return output + [(None, one) for one in groups.get(None, ())]


class WholeReply(Attempts, Whole):
    def __init__(self, toolset: ToolSet, repair: Repair, request: Json) -> None:
        super().__init__(toolset, repair, request)
        self._earlier: list[Json] = []
        self._begin()

    def _begin(self) -> None:
        self._begin_body()
        self._response: Json = {}
        self._items: list[Json] = []
        self._text_calls: TextCalls | None = None

    def end(self) -> tuple[bytes, list[ModelReply]]:
        body = object_of(read_json(self.abandon()))
        if body.get("error"):
            self.error = body
            return b"", []
        if not isinstance(body.get("output"), list):
            raise NotInspected("unreadable_reply")
        self._response, self._items = body, objects_in(body["output"])
        stop, part = stop_reason_of(body, self._items), self._last_text()
        if part:
            self._text_calls = read_text(part["text"], stop, self._toolset, self._repair.lift)
        return b"", [self._draft(self._items, stop, self._text_calls)]

    def reject(self, calls: tuple[ToolCall, ...]) -> tuple[bytes, Turn]:
        turn = self._rejected(self._response, self._items, calls)
        self._earlier += already_run(self._items)
        self._begin()
        return b"", turn

    def deliver(self, verdicts: Sequence[Accept | None]) -> bytes:
        (verdict,) = verdicts
        if verdict and verdict.lifted and self._text_calls and (part := self._last_text()):
            part["text"] = without_text_calls(part["text"], self._text_calls)
            if not said(self._items[-1:]):
                self._items.pop()
        response = self._closed(
            self._response, self._earlier + [item for _, item in self._output(self._items, verdict)], verdict
        )
        return exact_json.encode(exact_json.dumps(response)) if self.rewritten else self.abandon()

    def _last_text(self) -> Json | None:
        last = self._items[-1] if self._items else {}
        parts = objects_in(last.get("content")) if last.get("type") == "message" else []
        return parts[-1] if parts and text_of(parts[-1].get("text")) else None


def already_run(items: list[Json]) -> list[Json]:
    """What the provider has done by itself, such as MCP calls, with its reasoning. No rejection undoes that."""
    ours = ("message", "reasoning", *CALLS, *CLIENT_RUN)
    kinds = [item.get("type") for item in items] + ["message"]
    return [item for at, item in enumerate(items) if kinds[at + (kinds[at] == "reasoning")] not in ours]


def said(items: list[Json]) -> str:
    return "".join(content.joined(item.get("content")) for item in items if item.get("type") == "message")


def stop_reason_of(response: Json, items: list[Json]) -> StopReason:
    parts = (part for item in items if item.get("type") == "message" for part in objects_in(item.get("content")))
    filtered = object_of(response.get("incomplete_details")).get("reason") == "content_filter"
    if filtered or any(part.get("type") == "refusal" for part in parts):
        return StopReason.REFUSED
    return StopReason.COMPLETE if response and response.get("status") != "incomplete" else StopReason.CUT


def _without_id(item: Json) -> Json:
    return {key: value for key, value in item.items() if key != "id"}
