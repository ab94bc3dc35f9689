"""What the loop asks its driver to do, what it is told in return, and the ways in which it can end."""

from collections.abc import Callable, Generator, Mapping, Sequence
from enum import Enum, StrEnum
from typing import Any, TypeVar

from proxy.core.errors import ProxyError
from proxy.core.frozen import Value
from proxy.core.hidden_tools.table import Declaration
from proxy.core.resilience.mask import Mask
from proxy.core.shortening.window import Window
from proxy.core.values import Accept, Action, Entry, ModelReply, ProviderError, Rewrite, ToolCall
from proxy.core.writes.key_choice import KeyUse
from proxy.core.writes.once import OnceLock, WantedLock


class Lesson(Value, frozen=True):
    """What a provider's refusals have taught of one conversation."""

    window: Window = Window()
    rewrites: frozenset[Rewrite] = frozenset()
    max_tools: int = 0  # 0 if it is not known


class ConstraintMethod(StrEnum):
    """How a reply is held to a schema."""

    TOOL_CHOICE = "tool_choice"
    JSON_SCHEMA = "json_schema"  # the reply's text is then the call, or an answer, in JSON


class ProviderSupport(Enum):
    """What a provider does with a constraint that it takes. A refusal may be about anything, so it is not kept."""

    OBEYED = "obeyed"
    IGNORED = "ignored"


class Constraint(Value, frozen=True):
    method: ConstraintMethod
    tools: tuple[str, ...]  # that the model may call
    chooses: bool = False  # the model had named none of them
    second_sample: bool = False  # it has chosen once, and must now choose the same again


class OfferedTools(Value, frozen=True):
    """How the tools that the model gets differ from the agent's."""

    mask: Mask = Mask()
    hidden: tuple[Declaration, ...] = ()
    left_out: frozenset[str] = frozenset()  # of a shortlist
    matches: tuple[str, ...] = ()  # those on it for the user's words


AS_DECLARED = OfferedTools()


class Prompt(Value, frozen=True):
    """With the agent's own body this says all that is sent, so no attempt sees another's edits."""

    history: list[Entry]  # hidden turns included
    tools: OfferedTools = AS_DECLARED
    rewrites: frozenset[Rewrite] = frozenset()
    constraint: Constraint | None = None
    sample: int = 0  # changes the request's seed, if it has one
    is_shortened: bool = False  # it has only a part of something that the agent sent

    @property
    def in_json(self) -> bool:
        return self.constraint is not None and self.constraint.method is ConstraintMethod.JSON_SCHEMA


class Attempt(Value, frozen=True):
    """One request to the model, and what came of it."""

    prompt: Prompt
    replies: tuple[ModelReply, ...]  # one for each choice; with an error, the malformed reply that it stands for
    error: ProviderError | None = None
    usage: Any = None
    source: Any = None
    prompt_tokens: int = 0  # as the provider counted them; 0 if it didn't, or if the prompt is too short to matter
    may_drop: bool = False  # the server is of a kind that drops messages in silence

    @property
    def failure(self) -> ProviderError | None:
        """Its error, unless that stands for a reply."""
        return None if self.replies else self.error


class Ask(Value, frozen=True):
    """Send the prompt to the model. The answer is an Attempt."""

    prompt: Prompt
    actions: tuple[Action, ...] = ()
    live: bool = True  # its text may stream to the client before it is judged
    wait: float = 0  # seconds, before it is sent
    saved: int | None = None  # characters that fitting keeps out of the prompt, if it is fitted


class Report(Value, frozen=True):
    """Log and count something that leads to no request."""

    actions: tuple[Action, ...]


class NoteSupport(Value, frozen=True):
    """Remember what the provider did with a constraint."""

    constraint: Constraint
    support: ProviderSupport


class NoteLesson(Value, frozen=True):
    """Remember this for the requests that continue this one."""

    lesson: Lesson
    is_new: bool = True  # a refusal has just taught it, so its time starts now


class AskWindow(Value, frozen=True):
    """Ask the server for the window of the model that it has loaded. The answer is in tokens, or None."""


class UseKey(Value, frozen=True):
    """Choose a UUID for a key of the model's, in the light of its earlier uses. The answer is the chosen use, and
    whether it is one of those."""

    name: str
    choose: Callable[[Sequence[KeyUse]], KeyUse]


class NoteFinished(Value, frozen=True):
    """Remember that the conversation which used these UUIDs saw them succeed, and then ended in an answer."""

    names: tuple[str, ...]


class WhenFinished(Value, frozen=True):
    """The answer is the time at which that was noted of this UUID, or None."""

    name: str


class TakeLocks(Value, frozen=True):
    """Take all these locks or none. The answer is a LockRefusal, or None if they were taken."""

    locks: Mapping[str, WantedLock]  # by id


class LockRefusal(Value, frozen=True):
    in_the_way: Mapping[str, OnceLock] = {}  # none: the store can't say


class AnswerLocally(Value, frozen=True):
    """After a wait, give the agent these calls without asking the model."""

    calls: tuple[ToolCall, ...]
    wait: float
    actions: tuple[Action, ...]


class Deliver(Value, frozen=True):
    """Give the agent an attempt's reply."""

    attempt: Attempt
    verdicts: tuple[Accept, ...]  # one for each choice
    actions: tuple[Action, ...] = ()
    given_up: bool = False  # the reply is not sound, and asking again has failed or can't be done
    is_apology: bool = False  # the agent gets nothing of the reply, so its tokens were spent in vain


class Fail(Value, frozen=True):
    """Give the agent the proxy's own error, or else the provider's from the attempt."""

    attempt: Attempt
    error: ProxyError | None = None
    actions: tuple[Action, ...] = ()


StateCommand = Report | NoteSupport | NoteLesson | AskWindow | UseKey | NoteFinished | WhenFinished | TakeLocks
Command = Ask | StateCommand
Answer = AnswerLocally | Deliver | Fail
Step = Attempt | Deliver | Fail  # the model's next attempt, or what the agent is to get
T = TypeVar("T")
Steps = Generator[Command, Any, T]


def advance(loop: Steps[Answer], told: object = None) -> Command | Answer:
    """Tell the loop what came of its last command, and get its next one, or its answer."""
    try:
        return loop.send(told)
    except StopIteration as stop:
        answer: Answer = stop.value
        return answer
