"""The APIs that are inspected."""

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
    history_field="input",
    reply_field="output",
    event_sign=b'"response.',
)
DIALECTS = {dialect.path: dialect for dialect in (CHAT, RESPONSES)}
