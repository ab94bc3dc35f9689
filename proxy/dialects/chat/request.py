"""A Chat Completions request."""

from typing import Any

from proxy.core import exact
from proxy.core.history.review import Past
from proxy.core.mask import Mask
from proxy.core.model import Entry, Message
from proxy.core.plan import Ask
from proxy.core.settings import Repair
from proxy.dialects import tools
from proxy.dialects.base import Link, NotInspected, Reply, object_of, text_of
from proxy.dialects.chat.messages import read_message, write_message
from proxy.dialects.chat.reply import WholeReply
from proxy.dialects.chat.stream import StreamedReply
from proxy.dialects.document import Document

_EACH, _WHOLE = {"messages": read_message}, {"tools": tools.read_tools}


class ChatRequest:
    linked = False
    follows: str | None = None

    def __init__(self, body: bytes) -> None:
        self._body, self._document = body, Document(body, _EACH, _WHOLE)
        fields = self._document.fields
        if not isinstance(fields.get("messages"), list):
            raise NotInspected("unreadable_body")
        if fields.get("functions"):
            raise NotInspected("legacy_functions")
        wants_format = object_of(fields.get("response_format")).get("type", "text") != "text"
        offer = tools.read_offer(fields, wants_format)
        self.ask = Ask(fields["messages"], offer, fields.get("stream") is True, fields.get("n") in (None, 1))

    def write(self, history: list[Entry], mask: Mask) -> bytes:
        if history is self.ask.history and not mask.notice:
            return self._body
        messages = list(map(write_message, history))
        if mask.notice and mask.narrow:
            messages.append({"role": "developer", "content": mask.notice})
        elif mask.notice and history and isinstance(history[0], Message) and history[0].role in ("system", "developer"):
            messages[0] = _with_notice(exact.loads(history[0].source), mask.notice)
        elif mask.notice:
            messages.insert(0, {"role": "system", "content": mask.notice})
        return self._document.write({"messages": messages} | tools.masked(self._document, mask, nested=True))

    def reply(self, repair: Repair) -> Reply:
        kind = StreamedReply if self.ask.stream else WholeReply
        return kind(self.ask.offer, repair, self._document.fields)

    def resume(self, link: Link) -> None:
        """Every request holds its whole history."""

    def mend(self, complaint: str) -> list[str]:
        return []

    def link(self, reply: Reply, history: list[Entry], before: Past, after: Past) -> None:
        return None


def _with_notice(message: Any, notice: str) -> Any:
    said = message.get("content")
    if isinstance(said, list):
        return message | {"content": [*said, {"type": "text", "text": notice}]}
    return message | {"content": f"{text_of(said)}\n\n{notice}"}
