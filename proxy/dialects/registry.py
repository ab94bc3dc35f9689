"""The APIs that are inspected."""

import posixpath
import re
from functools import lru_cache
from urllib.parse import unquote

from proxy.dialects.anthropic.decoder import MessageDecoder
from proxy.dialects.anthropic.encoder import MessageEncoder
from proxy.dialects.anthropic.request import MessagesRequest, is_messages_request
from proxy.dialects.anthropic.whole import WholeMessageWriter, read_whole_message
from proxy.dialects.dialect import Dialect
from proxy.dialects.errors import anthropic_error, openai_error
from proxy.dialects.openai.chat.decoder import ChatDecoder
from proxy.dialects.openai.chat.encoder import ChatEncoder
from proxy.dialects.openai.chat.request import ChatRequest
from proxy.dialects.openai.chat.whole import ChatWriter, read_completion
from proxy.dialects.openai.responses.decoder import ResponseDecoder
from proxy.dialects.openai.responses.encoder import ResponseEncoder
from proxy.dialects.openai.responses.request import ResponsesRequest
from proxy.dialects.openai.responses.whole import ResponseWriter, read_response

CHAT = Dialect(
    path="chat/completions",
    error_body=openai_error,
    read_request=ChatRequest,
    read_reply=read_completion,
    whole_writer=ChatWriter,
    decoder=ChatDecoder,
    encoder=ChatEncoder,
    last_event=re.compile(rb"\ndata: ?\[DONE\]"),
    owns=lambda saved: "messages" in saved,
    reply_field="choices",
    event_sign=b'"chat.completion',
)
RESPONSES = Dialect(
    path="responses",
    error_body=openai_error,
    read_request=ResponsesRequest,
    read_reply=read_response,
    whole_writer=ResponseWriter,
    decoder=ResponseDecoder,
    encoder=ResponseEncoder,
    last_event=re.compile(rb'"type": ?"response\.(?:completed|incomplete|failed)"'),
    owns=lambda saved: "input" in saved and "output" not in saved,
    reply_field="output",
    event_sign=b'"response.',
)
MESSAGES = Dialect(
    path="messages",
    error_body=anthropic_error,
    read_request=MessagesRequest,
    read_reply=read_whole_message,
    whole_writer=WholeMessageWriter,
    decoder=MessageDecoder,
    encoder=MessageEncoder,
    last_event=re.compile(rb'"type": ?"message_stop"'),
    owns=is_messages_request,
    reply_field="stop_reason",
    event_sign=b'"message_start"',
    key_header="X-Api-Key",
)
DIALECTS = {dialect.path: dialect for dialect in (MESSAGES, CHAT, RESPONSES)}


@lru_cache(maxsize=64)
def dialect_at(raw_path: str) -> Dialect | None:
    """Servers differ in what they take for one path, so every spelling and every prefix of an API's path counts."""
    path = posixpath.normpath(unquote(raw_path.partition("?")[0]).lower().replace("\\", "/"))
    path = "/".join(step.partition(";")[0].strip() for step in path.split("/")).rstrip("/")
    if "/threads/" in path:  # the Assistants API has messages of its own
        return None
    return next((dialect for ending, dialect in DIALECTS.items() if path.endswith(f"/{ending}")), None)
