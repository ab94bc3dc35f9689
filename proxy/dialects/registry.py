"""The APIs that are inspected."""

from proxy.dialects.anthropic import errors as anthropic_errors
from proxy.dialects.anthropic.request import MessagesRequest, is_messages_request
from proxy.dialects.anthropic.stream_reader import MessageStreamReader
from proxy.dialects.anthropic.stream_writer import MessageStreamWriter
from proxy.dialects.anthropic.whole import MessageReader, WholeMessageWriter
from proxy.dialects.dialect import Dialect, ReplyFormat
from proxy.dialects.openai.chat.request import ChatRequest
from proxy.dialects.openai.chat.stream_reader import ChatStreamReader
from proxy.dialects.openai.chat.stream_writer import ChatStreamWriter
from proxy.dialects.openai.chat.whole import ChatReader, ChatWriter
from proxy.dialects.openai.errors import error_body
from proxy.dialects.openai.responses.request import ResponsesRequest
from proxy.dialects.openai.responses.stream_reader import ResponseStreamReader
from proxy.dialects.openai.responses.stream_writer import ResponseStreamWriter
from proxy.dialects.openai.responses.whole import ResponseReader, ResponseWriter

CHAT = Dialect(
    path="chat/completions",
    error_body=error_body,
    read_request=ChatRequest,
    whole=ReplyFormat(ChatReader, ChatWriter),
    streamed=ReplyFormat(ChatStreamReader, ChatStreamWriter),
    owns=lambda saved: "messages" in saved,
    history_field="messages",
    reply_field="choices",
    event_sign=b'"chat.completion',
)
RESPONSES = Dialect(
    path="responses",
    error_body=error_body,
    read_request=ResponsesRequest,
    whole=ReplyFormat(ResponseReader, ResponseWriter),
    streamed=ReplyFormat(ResponseStreamReader, ResponseStreamWriter),
    owns=lambda saved: "input" in saved and "output" not in saved,
    history_field="input",
    reply_field="output",
    event_sign=b'"response.',
)
MESSAGES = Dialect(
    path="messages",
    error_body=anthropic_errors.error_body,
    read_request=MessagesRequest,
    whole=ReplyFormat(MessageReader, WholeMessageWriter),
    streamed=ReplyFormat(MessageStreamReader, MessageStreamWriter),
    owns=is_messages_request,
    history_field="messages",
    reply_field="stop_reason",
    event_sign=b'"message_start"',
    key_header="X-Api-Key",
)
DIALECTS = {dialect.path: dialect for dialect in (MESSAGES, CHAT, RESPONSES)}
