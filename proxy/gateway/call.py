"""A call on its way through the gateway, and the four ways that it can end."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from multidict import CIMultiDict
from yarl import URL

from proxy.core.errors import ProxyError
from proxy.core.policy.settings import Policy, ToolRules


class Call(NamedTuple):
    tool: str
    rules: ToolRules
    policy: Policy
    method: str
    url: URL
    headers: CIMultiDict[str]
    body: bytes
    credential: str
    key: str | None  # the caller's own, which takes a lock
    payload: str  # a digest that is the same for a repeat of the same request
    sent: asyncio.Event  # set once any attempt may have reached the service
    report: Callable[[str], None]

    @property
    def writes(self) -> bool:
        return self.rules.effect == "write"


class Answer(NamedTuple):
    status: int
    headers: CIMultiDict[str]
    body: bytes

    @property
    def failed(self) -> bool:
        return self.status >= 500 or self.status in (408, 429)


class NeverSent(NamedTuple):
    error: ProxyError


class Unknown(NamedTuple):
    """It was sent, or may have been, and no whole answer came."""

    error: ProxyError


class Declined(NamedTuple):
    """The gateway itself said no."""

    error: ProxyError


Ending = Answer | NeverSent | Unknown | Declined
Next = Callable[[Call], Awaitable[Ending]]


def failed(ending: Ending) -> bool:
    return not isinstance(ending, Answer) or ending.failed
