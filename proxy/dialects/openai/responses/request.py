"""A Responses request, and how it goes on from a reply that the provider stores."""

from functools import lru_cache

from proxy.core import exact_json
from proxy.core.exact_json import Verbatim
from proxy.core.history.review import HistorySummary
from proxy.core.loop.commands import Prompt
from proxy.core.values import Entry, Message, ModelReply, ModelRequest, ToolResult, ToolSet, Turn
from proxy.dialects.base import ConversationRecord, Json, NotInspected, by_program, object_of, objects_in, text_of
from proxy.dialects.dialect import WireRequest
from proxy.dialects.document import Document
from proxy.dialects.layout import RESPONSES
from proxy.dialects.openai import tools
from proxy.dialects.openai.constraints import constraint_changes
from proxy.dialects.openai.responses.items import (
    CALLS,
    MORE_TOOLS,
    Unpaired,
    read_item,
    with_turns_joined,
    without_own_id,
    write_items,
)

WITHHELD = "Not run: the call was not valid, or it repeated an earlier call that may have taken effect."
_NO_TOOLS = tools.Declared()
_EACH, _WHOLE = {"input": read_item}, {"tools": tools.read_tools}


class ResponsesRequest(WireRequest):
    layout = RESPONSES

    def __init__(self, body: bytes) -> None:
        self._body, self._document = body, Document(body, _EACH, _WHOLE)
        self.fields = fields = self._document.fields
        self.deferred = bool(fields.get("background"))
        given = fields.get("input", [])
        if isinstance(given, str):
            given = [_entry(exact_json.dumps({"role": "user", "content": given}))]
        if not isinstance(given, list):
            raise NotInspected("unreadable_body")
        conversation = fields.get("conversation")
        self._conversation = text_of(object_of(conversation).get("id") or conversation) or None
        self._parent = text_of(fields.get("previous_response_id")) or None
        self._given: list[Entry] = given
        self._resumed = False
        self.remembered = not self.deferred and (bool(self._conversation) or fields.get("store") is not False)
        self.follows = self._conversation or self._parent
        refers_back = self.follows or any(
            isinstance(one, Turn) and isinstance(one.source[0][0], Unpaired) for one in given
        )
        self.hides_tools = bool(
            fields.get("prompt") or (refers_back and fields.get("tools", _NO_TOOLS) in (_NO_TOOLS, None))
        )
        hosted = "tools" in fields and '"mcp"' in self._document.raw("tools")
        self._acts = bool(self._conversation or self.deferred or hosted or fields.get("prompt"))
        self.request = self._read()

    def resume(self, record: ConversationRecord) -> None:
        if record.items:
            self._given = [*map(_entry, record.items), *self._given]
            self._parent, self._resumed = record.parent, True
            self.request = self._read()

    def write(self, prompt: Prompt) -> bytes:
        history, mask = prompt.history, prompt.tools.mask
        if self.deferred:
            relinked = {"input": write_items(with_turns_joined(self._given)), "previous_response_id": self._parent}
            return self._document.write(relinked) if self._resumed else self._body
        changes = tools.tool_changes(self._document, prompt.tools, nested=False)
        edited = history is not self.request.history or self._resumed or self._own_ids
        if edited or (mask.notice and mask.narrow):
            changes["input"] = write_items(history)
        changes |= constraint_changes(self.fields, prompt, self.request.toolset, nested=False)
        if self._resumed:
            changes["previous_response_id"] = self._parent
        if mask.notice and mask.narrow:
            changes["input"].append({"role": "developer", "content": mask.notice})
        elif mask.notice:
            changes["instructions"] = f"{text_of(self._document.fields.get('instructions'))}\n\n{mask.notice}".lstrip()
        return self._document.write(changes) if changes else self._body

    def record_of(
        self,
        delivered: Json,
        rewritten: bool,
        reply: ModelReply | None,
        history: list[Entry],
        before: HistorySummary,
        after: HistorySummary,
    ) -> tuple[str, ConversationRecord] | None:
        if self._conversation:
            # Its copy of a withheld call still wants an output, so the next request brings one.
            answerable = {item.get("call_id") for item in objects_in(delivered.get("output"))}
            items = reply.source.items if reply and reply.source else ()
            made = [text_of(item.get("call_id")) for item in items if item.get("type") in CALLS]
            outputs = write_items(ToolResult(call_id, WITHHELD) for call_id in made if call_id not in answerable)
            return self._conversation, ConversationRecord(after, None, tuple(map(exact_json.dumps, outputs)))
        name = text_of(delivered.get("id"))
        if not name:
            return None
        if rewritten:
            items = [*write_items(history), *map(without_own_id, objects_in(delivered.get("output")))]
            return name, ConversationRecord(before, self._parent, tuple(map(exact_json.dumps, items)))
        is_needed = (
            self.request.toolset.tools or after.replace(turns=0, answered=False, called=None) != HistorySummary()
        )
        return (name, ConversationRecord(after)) if is_needed else None

    def _read(self) -> ModelRequest:
        fields, history = self._document.fields, with_turns_joined(self._given)
        if self.deferred:
            return ModelRequest(
                [],
                ToolSet({}, partial=True),
                fields.get("stream") is True,
                self_contained=False,
                stored=True,
                acts=True,
            )
        turns = [entry for entry in self._given if isinstance(entry, Turn)]
        self._own_ids = any(turn.edited for turn in turns)
        stored = bool(self._conversation or self._parent)
        self_contained = not stored and not any(isinstance(turn.source[0][0], Unpaired) for turn in turns)
        more = [_loaded_tools(one.source) for one in history if isinstance(one, Message) and one.role == MORE_TOOLS]
        unseen = bool(more or fields.get("prompt") or not fields.get("tools"))
        toolset = tools.read_toolset(fields, object_of(fields.get("text")).get("format"), unseen)
        for loaded in more:
            added = {name: namespace for name, namespace in loaded.namespaces.items() if name not in toolset.tools}
            toolset = toolset.replace(
                tools={**loaded.tools, **toolset.tools}, namespaces={**added, **toolset.namespaces}
            )
        history = history if self_contained else _with_programs_marked(history)
        return ModelRequest(
            history,
            toolset,
            fields.get("stream") is True,
            self_contained=self_contained,
            stored=stored,
            results_adjacent=False,
            provider_appends=bool(self._conversation),
            acts=self._acts,
        )


def _with_programs_marked(history: list[Entry]) -> list[Entry]:
    """An output need not repeat that a program made its call."""
    calls = (call for entry in history if isinstance(entry, Turn) for call in entry.calls)
    made = {call.id for call in calls if by_program(call.source)}
    return [
        one.replace(for_program=True) if isinstance(one, ToolResult) and one.call_id in made else one for one in history
    ]


@lru_cache(maxsize=32)
def _loaded_tools(raw: Verbatim) -> tools.Declared:
    return tools.read_tools(exact_json.loads(raw).get("tools"), raw)


def _entry(text: str) -> Entry:
    return read_item(exact_json.loads(text), Verbatim(text))
