"""A Responses request, and how it goes on from a reply that the provider stores."""

from itertools import pairwise
from typing import Any

from proxy.core import exact_json
from proxy.core.exact_json import Verbatim
from proxy.core.history.review import HistorySummary
from proxy.core.policy.settings import Repair
from proxy.core.request.mask import Mask
from proxy.core.request.plan import ModelRequest
from proxy.core.values import Entry, Message, ToolResult, ToolSet, Turn
from proxy.dialects.base import ConversationRecord, Json, NotInspected, Reply, object_of, objects_in, text_of
from proxy.dialects.document import Document
from proxy.dialects.openai import tools
from proxy.dialects.openai.responses.items import MORE_TOOLS, Unpaired, merged, read_item, without_own_id, write_items
from proxy.dialects.openai.responses.reply import Attempts, WholeReply
from proxy.dialects.openai.responses.stream import StreamedReply

WITHHELD = "Not run: the call was not valid."
_EACH, _WHOLE = {"input": read_item}, {"tools": tools.read_tools}


class ResponsesRequest:
    def __init__(self, body: bytes) -> None:
        self._body, self._document = body, Document(body, _EACH, _WHOLE)
        fields = self._document.fields
        self._background = bool(fields.get("background"))
        given = fields.get("input", [])
        if isinstance(given, str):
            given = [_entry(exact_json.dumps({"role": "user", "content": given}))]
        if not isinstance(given, list):
            raise NotInspected("unreadable_body")
        conversation = fields.get("conversation")
        self._conversation = text_of(object_of(conversation).get("id") or conversation) or None
        self._parent = text_of(fields.get("previous_response_id")) or None
        self._given: list[Entry] = given
        self._lone_reasoning = self._resumed = False
        self.linked = not self._background and (bool(self._conversation) or fields.get("store") is not False)
        self.follows = self._conversation or self._parent
        self.ask = self._ask()

    def resume(self, link: ConversationRecord) -> None:
        if link.items:
            self._given = [*map(_entry, link.items), *self._given]
            self._parent, self._resumed = link.parent, True
            self.ask = self._ask()

    def write(self, history: list[Entry], mask: Mask) -> bytes:
        if self._background:
            relinked = {"input": write_items(merged(self._given)), "previous_response_id": self._parent}
            return self._document.write(relinked) if self._resumed else self._body
        changes = tools.masked(self._document, mask, nested=False)
        edited = history is not self.ask.history or self._resumed or self._own_ids or self._lone_reasoning
        if edited or (mask.notice and mask.narrow):
            items = write_items(history)
            changes["input"] = _without_lone_reasoning(items) if self._lone_reasoning else items
        if self._resumed:
            changes["previous_response_id"] = self._parent
        if mask.notice and mask.narrow:
            changes["input"].append({"role": "developer", "content": mask.notice})
        elif mask.notice:
            changes["instructions"] = f"{text_of(self._document.fields.get('instructions'))}\n\n{mask.notice}".lstrip()
        return self._document.write(changes) if changes else self._body

    def mend(self, complaint: str) -> list[str]:
        # Reasoning that had streamed before its call was rejected is in the client's history without that call.
        items = write_items(self.ask.history) if "required following item" in complaint else []
        self._lone_reasoning = len(_without_lone_reasoning(items)) < len(items)
        return ["lone_reasoning"] if self._lone_reasoning else []

    def reply(self, repair: Repair) -> Reply:
        kind = StreamedReply if self.ask.stream else WholeReply
        return kind(self.ask.toolset, repair, self._document.fields)

    def link(
        self, reply: Reply, history: list[Entry], before: HistorySummary, after: HistorySummary
    ) -> tuple[str, ConversationRecord] | None:
        assert isinstance(reply, Attempts)
        if self._conversation:
            # Its copy of a withheld call still wants an output, so the next request brings one.
            delivered = {item.get("call_id") for item in objects_in(reply.delivered.get("output"))}
            outputs = write_items(ToolResult(one, WITHHELD) for one in reply.drafted if one not in delivered)
            return self._conversation, ConversationRecord(after, None, tuple(map(exact_json.dumps, outputs)))
        name = text_of(reply.delivered.get("id"))
        if not name:
            return None
        if reply.rewritten:
            items = [*write_items(history), *map(without_own_id, objects_in(reply.delivered.get("output")))]
            return name, ConversationRecord(before, self._parent, tuple(map(exact_json.dumps, items)))
        return (name, ConversationRecord(after)) if after.waiting or after.streaks or after.keys else None

    def _ask(self) -> ModelRequest:
        fields, history = self._document.fields, merged(self._given)
        if self._background:
            return ModelRequest([], ToolSet({}, partial=True), fields.get("stream") is True, whole=False, stored=True)
        turns = [entry for entry in self._given if isinstance(entry, Turn)]
        self._own_ids = any(turn.edited for turn in turns)
        stored = bool(self._conversation or self._parent)
        whole = not stored and not any(isinstance(turn.source[0][0], Unpaired) for turn in turns)
        wants_format = object_of(object_of(fields.get("text")).get("format")).get("type", "text") != "text"
        more = any(isinstance(entry, Message) and entry.role == MORE_TOOLS for entry in history)
        toolset = tools.read_toolset(
            fields, wants_format, more or bool(fields.get("prompt")) or not fields.get("tools")
        )
        return ModelRequest(
            history, toolset, fields.get("stream") is True, True, whole, stored, False, bool(self._conversation)
        )


def _entry(text: str) -> Entry:
    return read_item(exact_json.loads(text), Verbatim(text))


def _without_lone_reasoning(items: list[Any]) -> list[Any]:
    def kind(item: Json | str | None) -> str:
        item = object_of(exact_json.loads(item) if isinstance(item, str) else item)
        if text_of(item.get("id")).startswith("rs_"):
            return "reasoning"
        return text_of(item.get("role") or item.get("type")) or "user"

    following = pairwise([*map(kind, items), "user"])
    lone = [own == "reasoning" and after in ("reasoning", "user", "developer") for own, after in following]
    return [item for item, drop in zip(items, lone, strict=True) if not drop]
