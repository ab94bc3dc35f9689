"""A Chat Completions request."""

from typing import Any

from proxy.core import exact_json
from proxy.core.loop.commands import AS_DECLARED, Prompt
from proxy.core.values import Message, ModelRequest
from proxy.dialects.base import NotInspected, text_of
from proxy.dialects.dialect import WireRequest
from proxy.dialects.document import Document
from proxy.dialects.layout import CHAT
from proxy.dialects.openai import tools
from proxy.dialects.openai.chat.messages import read_message, write_message
from proxy.dialects.openai.constraints import constraint_changes

_EACH, _WHOLE = {"messages": read_message}, {"tools": tools.read_tools}


class ChatRequest(WireRequest):
    layout = CHAT

    def __init__(self, body: bytes) -> None:
        self._body, self._document = body, Document(body, _EACH, _WHOLE)
        self.fields = fields = self._document.fields
        if not isinstance(fields.get("messages"), list):
            raise NotInspected("unreadable_body")
        if fields.get("functions"):
            raise NotInspected("legacy_functions")
        toolset = tools.read_toolset(fields, fields.get("response_format"))
        self.request = ModelRequest(
            fields["messages"],
            toolset,
            fields.get("stream") is True,
            fields.get("n") in (None, 1),
            hidden_stop_sequences=bool(fields.get("stop")),
        )

    def write(self, prompt: Prompt) -> bytes:
        history, mask = prompt.history, prompt.tools.mask
        if history is self.request.history and prompt.tools is AS_DECLARED and not prompt.sample:
            return self._body
        messages = list(map(write_message, history))
        if mask.notice and mask.narrow:
            messages.append({"role": "developer", "content": mask.notice})
        elif mask.notice and history and isinstance(history[0], Message) and history[0].role in ("system", "developer"):
            messages[0] = _with_notice(exact_json.loads(history[0].source), mask.notice)
        elif mask.notice:
            messages.insert(0, {"role": "system", "content": mask.notice})
        changes = {"messages": messages} | tools.tool_changes(self._document, prompt.tools, nested=True)
        return self._document.write(
            changes | constraint_changes(self.fields, prompt, self.request.toolset, nested=True)
        )


def _with_notice(message: Any, notice: str) -> Any:
    said = message.get("content")
    if isinstance(said, list):
        return message | {"content": [*said, {"type": "text", "text": notice}]}
    return message | {"content": f"{text_of(said)}\n\n{notice}"}
