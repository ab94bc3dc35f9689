"""The steps that the loop can choose, and the attempts that they lead to."""

from enum import Enum, StrEnum
from typing import Any

from proxy.core.errors import ProxyError
from proxy.core.request.mask import Mask
from proxy.core.value import Value
from proxy.core.values import Accept, Action, Entry, ModelReply, ProviderError, Remedy, ToolCall


class Purpose(Enum):
    FIRST = "first"
    REPROMPT = "reprompt"
    HEAL = "heal"
    CONFIRM = "confirm"  # a second sample of a call that a grammar chose
    PAGE = "page"  # with what the pager was asked for
    RESEND = "resend"  # the same again, after a passing error


class Way(StrEnum):
    """Of holding a reply to a schema."""

    TOOL_CHOICE = "tool_choice"
    JSON_SCHEMA = "json_schema"  # the reply's text is then the call, or an answer, in JSON


class Constraint(Value, frozen=True):
    way: Way
    tools: tuple[str, ...]  # that the model may call
    chooses: bool = False  # the model had named none of them


class Send(Value, frozen=True):
    """Ask the model. With the original body this says all that is sent, so no attempt sees another's edits."""

    history: list[Entry]  # hidden turns included
    mask: Mask = Mask()
    purpose: Purpose = Purpose.FIRST
    hidden: tuple[Entry, ...] = ()  # the turns at its end that the agent never sees
    remedies: frozenset[Remedy] = frozenset()
    wait: float = 0  # before it is sent
    constraint: Constraint | None = None
    muted: bool = False  # none of its text streams to the client before it is judged
    sample: int = 0  # changes the seed of the request, if it has one
    pager: bool = False  # is offered beside the agent's tools
    waiting: tuple[ToolCall, ...] = ()  # calls for the agent that came beside the pager's
    reprompts_before: int = 0  # that were used before the latest page
    actions: tuple[Action, ...] = ()

    @property
    def in_json(self) -> bool:
        return self.constraint is not None and self.constraint.way is Way.JSON_SCHEMA


class AnswerLocally(Value, frozen=True):
    """After a wait, give the agent these calls without asking the model."""

    calls: tuple[ToolCall, ...]
    wait: float
    actions: tuple[Action, ...]


class Deliver(Value, frozen=True):
    """Give the agent an attempt's reply."""

    verdicts: tuple[Accept | None, ...]  # one for each choice; None leaves it as the model gave it
    actions: tuple[Action, ...] = ()
    attempt: int = -1  # the last, unless asking again failed


class Fail(Value, frozen=True):
    error: ProxyError | None  # None: the provider's own, from the last attempt
    actions: tuple[Action, ...] = ()


NextStep = Send | AnswerLocally | Deliver | Fail


class Attempt(Value, frozen=True):
    """One request to the model, and what came of it."""

    sent: Send
    replies: tuple[ModelReply, ...]  # one for each choice; with an error, the malformed reply that it stands for
    error: ProviderError | None = None
    usage: Any = None
    source: Any = None
