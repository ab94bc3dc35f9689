"""The values that dialects and decisions exchange.

A `source` is the wire form that a value was read from. Only its dialect looks inside, and a value that
the proxy made up has none.
"""

from collections.abc import Collection, Mapping, Sequence
from enum import Enum, StrEnum
from operator import attrgetter
from typing import Any

from proxy.core.errors import ProxyError
from proxy.core.frozen import Value
from proxy.core.schemas.schema import Schema

_CHANGED = attrgetter("changed")


class Outcome(StrEnum):
    OK = "ok"
    TOOL_FAILURE = "tool_failure"
    BAD_ARGUMENTS = "bad_arguments"


class ResultReading(Value, frozen=True):
    """What a result's text says, whichever tool gave it."""

    outcome: Outcome
    about_tool: bool = False  # it speaks of the tool itself, so it can't be the output of the user's code
    flagged: bool = False  # the agent or its library marked it as an error, as with `is_error`


class ToolCall(Value, frozen=True):
    id: str
    name: str
    arguments: str
    source: Any = None
    opaque: bool = False  # to a custom tool or one that we can't see, so its arguments are never judged
    namespace: str = ""
    model_key: str = ""  # a digest of the model's own idempotency key, which has been replaced
    digest: str = ""  # stands for the arguments, which a stored conversation doesn't keep
    reads: tuple[str, ...] = ()  # stands for what it reads, as `digest` does for all its arguments
    lock: str = ""  # the id of the lock that it took under `once`


class ToolResult(Value, frozen=True):
    call_id: str
    text: str
    reading: ResultReading = ResultReading(Outcome.OK)
    source: Any = None
    checksum: int = 0
    edited: bool = False
    for_program: bool = False  # code reads it, not the model, so it is neither cut nor replayed
    orphan: bool = False  # it answers no call, so it is written as a user's message
    whole: str = ""  # the agent's own text, if the model gets only a part of it


class Turn(Value, frozen=True):
    """One reply of the model in a history."""

    calls: tuple[ToolCall, ...] = ()
    has_content: bool = False  # beside its calls
    text: str = ""  # set only on turns that the proxy writes
    source: Any = None
    checksum: int = 0
    edited: bool = False
    malformed: bool = False  # an empty call list, or arguments that are not a JSON object in a string
    signed: bool = False  # it holds reasoning whose signature is bound to all that came before
    continues: bool = False  # the provider joins it to the turn directly before it
    whole: tuple[ToolCall, ...] = ()  # the agent's own calls, if the model gets their long arguments shortened


class Message(Value, frozen=True):
    role: str
    text: str = ""  # set only on messages that the proxy writes
    source: Any = None
    checksum: int = 0
    edited: bool = False
    user_text: str = ""  # empty unless its role is the user's


Entry = Message | Turn | ToolResult


class ToolSet(Value, frozen=True):
    """The tools that a request declares, and what its caller allows the model to do with them."""

    tools: Mapping[str, Schema | None]  # None for a tool that takes free text
    allowed: frozenset[str] | None = None  # None: any declared tool
    required: bool = False
    forced: str | None = None
    partial: bool = False  # the model may also have tools that the request doesn't show
    wants_format: bool = False  # a reply that is all JSON is the answer, not a call
    namespaces: Mapping[str, str] = {}  # of the tools that are in one
    one_call: bool = False  # for each reply
    output: Schema | None = None  # that a reply without calls must fit, as JSON
    hidden: frozenset[str] = frozenset()  # those of the tools that are the proxy's own
    holds_output: bool = False  # such a reply must pass the gate before any of it streams

    def may_have(self, name: str) -> bool:
        """An agent may take all its tools away for a last turn, so a request with none rules out no name."""
        return name in self.tools or self.partial or not self.tools


class ModelRequest(Value, frozen=True):
    """A request, whichever API it came by."""

    history: list[Entry]
    toolset: ToolSet
    stream: bool = False
    one_choice: bool = True
    self_contained: bool = True  # every call and result that it builds on is in it
    stored: bool = False  # its earlier turns are with the provider
    results_adjacent: bool = True  # its API wants each result directly after its call
    provider_appends: bool = False  # the provider adds every reply to a conversation, so no turn can be hidden
    signed_thinking: bool = False  # the model signs its reasoning, bound to all that came before
    acts: bool = False  # the provider does more than answer it, so it is never sent twice
    silence_ends_turn: bool = False  # in its API an empty reply to a result is a finished turn
    hidden_stop_sequences: bool = False  # it has stop sequences, and its API doesn't say when one was met

    @property
    def can_be_asked_again(self) -> bool:
        return self.one_choice and not self.provider_appends


def signs_thinking(request: ModelRequest) -> bool:
    return request.signed_thinking or any(isinstance(entry, Turn) and entry.signed for entry in request.history)


class StopReason(Enum):
    COMPLETE = "complete"
    CUT = "cut"  # by the token limit or a dead connection
    MALFORMED = "malformed"  # the provider dropped a call that it could not read
    REFUSED = "refused"  # by the model or a content filter


class TextCalls(Value, frozen=True):
    """The end of a text, which holds calls in a model's own syntax."""

    text: str
    family: str
    calls: tuple[ToolCall, ...]
    fault: str | None = None
    marked: bool = True  # false for bare JSON or Python, which may be only an example
    after_prose: bool = False  # it has no marker, and is not the whole reply


class ModelReply(Value, frozen=True):
    """A reply as the model gave it."""

    calls: tuple[ToolCall, ...] = ()
    stop: StopReason = StopReason.COMPLETE
    announced: bool = False  # the provider says that it holds calls
    text_calls: TextCalls | None = None
    mended: tuple[str, ...] = ()  # rules that reading it took
    text: str = ""
    reasoning: str = ""  # only if the reply ends in it
    source: Any = None
    holds_more: bool = False  # such as audio, or the work of the provider's own tools
    signed: bool = False  # its reasoning carries a signature
    at_stop_sequence: bool = False
    client_actions: str = ""  # what it asks the client to do other than by a call, as JSON
    commentary: str = ""  # the start of its text, if that is no part of an answer in a response format


class Rewrite(Value, frozen=True):
    """Another form of a request, for a provider that refuses the agent's. `dialects/rewrites` has the table."""

    name: str
    kind: str  # of its action: `heal` for the history, and `adapt` for the rest
    blind: int = 0  # the request in which it is tried after an error that names no cause; 0 for never
    frees_choice: bool = False  # under it no `tool_choice` can hold a reply to a tool
    key: str = ""  # the field that it changes, if it could be any of several
    amount: int = 0  # how far it goes, if that depends on the refusal


REPLY_LIMIT = "reply_limit"  # the rewrite whose amount is a lower limit on the reply, in tokens


def with_rewrites(made: frozenset[Rewrite], new: Collection[Rewrite]) -> frozenset[Rewrite]:
    """A rewrite with a new amount takes the place of the one with the old."""
    replaced = {one.name for one in new if one.amount}
    return frozenset(one for one in made if one.name not in replaced).union(new)


class Overflow(Value, frozen=True):
    """A provider's word that the prompt is too long, with the tokens that it names, or 0 where it names none."""

    limit: int = 0
    prompt: int = 0
    counts_reply: bool = False  # the request's limit on the reply counts towards `limit`


class ProviderError(Value, frozen=True):
    status: int  # 200 if it came in place of a reply, or inside a stream
    source: Any = None
    retry_after: float = 0
    unanswered: ProxyError | None = None  # the provider could not be reached, or went silent
    overflow: Overflow | None = None
    named: frozenset[Rewrite] = frozenset()  # the rewrites that its words call for, and that would change the request
    blind: frozenset[Rewrite] = frozenset()  # those that may be tried since it names no cause
    too_many_tools: tuple[int, ...] | None = None  # the numbers that it names, if it refuses so many tools
    is_overload: bool = False  # it came inside a 200 before anything was said, so no client would try again

    @property
    def is_refusal(self) -> bool:
        """Whether it may be about the form of the request. Some servers answer 500 to a schema they can't compile."""
        plausible = self.status in (200, 400, 422, 500, 501) or bool(self.named)
        return plausible and not (self.unanswered or self.overflow or self.is_overload)

    @property
    def blames_request(self) -> bool:
        """Whether the provider puts the fault on the request, as it does not in an outage."""
        return self.status in (400, 413, 422) and not self.unanswered

    @property
    def agent_can_recover(self) -> bool:
        """Whether the agent can do something about it: send the request again, or shorten it."""
        return (
            bool(self.unanswered or self.overflow or self.is_overload) or self.status in (408, 429) or self.status > 501
        )


class Action(Value, frozen=True):
    """Something the proxy did. It holds no content, so it may be logged."""

    kind: str
    rule: str
    tool: str = ""
    detail: str = ""  # in the schema's own words, such as `days: type`


class Accept(Value, frozen=True):
    calls: tuple[ToolCall, ...]
    actions: tuple[Action, ...] = ()
    changed: bool = False  # if not, the reply goes out as it came
    lifted: bool = False  # the calls were in the text, and are taken out of it
    text: str = ""  # what the proxy says in the model's place
    replaces_text: bool = False  # the model's own text was only the wrapping of its answer
    keeps_stop: bool = False  # the reply is broken, and must still say so

    @property
    def ends_reply(self) -> bool:
        """Whether the reply is complete with this, however the provider's own ended."""
        return bool(self.calls or self.text) and not self.keeps_stop

    def edited(self, action: Action, **changes: Any) -> "Accept":
        return self.replace(actions=(*self.actions, action), changed=True, **changes)


def changes_anything(verdicts: Sequence[Accept]) -> bool:
    return any(map(_CHANGED, verdicts))


class Problem(Value, frozen=True):
    rule: str
    tool: str
    detail: str  # for the model alone, since it may quote arguments
    place: str = ""  # the path and the rule that it breaks, with nothing that the model wrote


class Reject(Value, frozen=True):
    calls: tuple[ToolCall, ...]
    problems: tuple[Problem | None, ...]  # one for each call, or a single one if there is no call


Verdict = Accept | Reject
