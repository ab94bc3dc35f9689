"""What an MCP server's answer means to the layers."""

import re
from dataclasses import dataclass, field
from functools import cached_property

from multidict import CIMultiDict

from proxy.core import exact_json
from proxy.core.errors import is_server_trouble
from proxy.core.policy.settings import ToolRules
from proxy.core.results.outcomes import EDGE, outcome_of, read_error, retry_after
from proxy.core.values import Outcome, ToolResult, ToolSet
from proxy.core.writes.idempotency import StoredAnswer
from proxy.dialects import content
from proxy.dialects.base import Json, object_of, text_of
from proxy.gateway.call import CallResult, NoAnswer, ToolAnswer
from proxy.gateway.http.answer import http_error
from proxy.gateway.mcp.messages import is_unfinished
from proxy.http.retry_after import retry_after as asked_wait

_INTERNAL_ERROR, _INVALID_PARAMS = -32603, -32602
_REFUSED_CODES = (-32700, -32600, -32601, -32020, -32021, -32022, -32042)  # before the tool ran
# The TypeScript SDK also answers -32602 when a handler has run and its result is invalid. So the message must open with
# its blame of the input or the name, and any tool that it names must be the one that was called.
_BLAMES_CALL = re.compile(
    r"(?:MCP error -32602: ){0,2}(?:Error: )?"
    r"(?:(?:invalid|missing|unknown|bad)(?: \w{1,20}){0,2}? (?:input|argument|param)"
    r"|input validation|unknown tool|tool (?:\S{1,200} )?(?:not found|disabled))",
    re.IGNORECASE,
)
_NAMED_TOOL = re.compile(
    r"\b(?:for tool|unknown tool:?|tool(?= \S{1,200} (?:not found|disabled))) \W?([\w./-]*\w)", re.IGNORECASE
)


@dataclass(frozen=True)
class McpAnswer(ToolAnswer):
    message: Json  # the response; empty if none came in this exchange, or the status came with no JSON-RPC
    tool: str = ""
    rules: ToolRules | None = None
    status: int = 200
    headers: CIMultiDict[str] = field(default_factory=CIMultiDict)
    raw: bytes | None = None  # the body or the events, if they can go to the client as they came
    streamed: bool = False
    is_fallback: bool = False

    @cached_property
    def outcome(self) -> Outcome | None:
        """None for one that says nothing of the tool yet, such as a task's handle."""
        result, error = object_of(self.message.get("result")), self.message.get("error")
        if self.status != 200 or error:
            code = object_of(error).get("code")
            broken = is_server_trouble(self.status) or (self.status == 200 and code == _INTERNAL_ERROR)
            return (
                Outcome.TOOL_FAILURE
                if broken and code not in (*_REFUSED_CODES, _INVALID_PARAMS)
                else Outcome.BAD_ARGUMENTS
            )
        if not self.message or is_unfinished(result):
            return None
        if result.get("isError") is not True or self.rules is None:
            return Outcome.OK
        text = content.joined(result.get("content"))
        outcome = outcome_of(ToolResult("", text, read_error(text)), self.tool, self.rules, ToolSet({}))
        return Outcome.BAD_ARGUMENTS if outcome is Outcome.OK else outcome

    @property
    def failed(self) -> bool:
        return self.outcome is Outcome.TOOL_FAILURE

    @property
    def succeeded(self) -> bool:
        return self.outcome is Outcome.OK

    @property
    def may_have_run(self) -> bool:
        """A call that asks for input is made again, as the next round."""
        asks = object_of(self.message.get("result")).get("resultType") == "input_required"
        if (code := object_of(self.message.get("error")).get("code")) == _INVALID_PARAMS:
            named = _NAMED_TOOL.search(self.opening)
            return not _BLAMES_CALL.match(self.opening) or bool(named and not f"/{self.tool}".endswith(f"/{named[1]}"))
        return not (asks or code in _REFUSED_CODES or (300 <= self.status < 500 and self.status != 408))

    @property
    def opening(self) -> str:
        said = text_of(object_of(self.message.get("error")).get("message"))
        return (said or content.joined(object_of(self.message.get("result")).get("content")))[:EDGE]

    @property
    def retry_after(self) -> float:
        return asked_wait(self.headers) or retry_after(
            content.joined(object_of(self.message.get("result")).get("content"))
        )

    def stored(self) -> StoredAnswer | None:
        return StoredAnswer(200, (), exact_json.as_bytes(self.message)) if self.message else None


def status_of(result: CallResult) -> int:
    """For the metrics: the status that an HTTP tool would have given."""
    if isinstance(result, NoAnswer):
        return http_error(result).status
    assert isinstance(result, McpAnswer)
    return 500 if result.failed else 400 if result.outcome is Outcome.BAD_ARGUMENTS else 200
