"""`once`: a write runs at most once for the values of its key arguments.

The first call takes a lock, and any later one with the same values is a repeat. The one exception is a correction:
the first call was refused for an argument, and that argument has changed. Other refusals can follow a payment.
"""

import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from enum import StrEnum
from typing import Any

from proxy.core import ids
from proxy.core.calls.sameness import canonical
from proxy.core.frozen import Value
from proxy.core.policy.settings import Once, Policy, ToolRules
from proxy.core.results import error_patterns
from proxy.core.results.outcomes import EDGE

ANY_ARGUMENT = "*"
MAX_ARGUMENTS = 64  # of one call, that a correction is recognised in
_REFUSING_STATUSES = {"400", "422"}
# The keys of an error's own JSON name no argument, even if the tool has one of that name.
_ERROR_KEYS = re.compile(r"""["'](?:message|errors?|code|status|detail|details|type|title|reason|id)\\?["']\s*:""")
_FRACTION = re.compile(r"-?(?:0|[1-9][0-9]{0,99})\.[0-9]{1,100}")
_WORD = re.compile(r"\w+(?:-\w+)*")


class FirstOutcome(StrEnum):
    UNSEEN = "unseen"
    SUCCEEDED = "succeeded"
    REFUSED = "refused"  # for its arguments
    UNKNOWN = "unknown"


class Correctable(Value, frozen=True, omit_defaults=True):
    """What shows whether a later call is a correction. It holds only digests."""

    arguments: Mapping[str, str] = {}  # of each value, by that of its name
    blamed: tuple[str, ...] = ()  # the names that the result gave as the cause of its refusal

    def is_corrected_by(self, later: "Correctable") -> bool:
        changed = {name for name, value in self.arguments.items() if later.arguments.get(name) != value}
        return self.arguments != later.arguments if ANY_ARGUMENT in self.blamed else not changed.isdisjoint(self.blamed)


class OnceLock(Value, frozen=True):
    """The record of a call that was delivered to an agent."""

    call: str  # a digest of all its arguments
    correctable: Correctable
    holder: str = ""
    at: float = 0
    until: float = 0
    outcome: FirstOutcome = FirstOutcome.UNSEEN

    def blocks(self, later: "OnceLock", now: float) -> bool:
        return now < self.until and not self.correctable.is_corrected_by(later.correctable)


def tenant_of(scope: str, policy: Policy) -> str:
    """From the digest of a caller's scope. API keys never keep writes apart, since a retry may use another."""
    return scope if policy.scope.startswith("header:") else ""


def lacking(once: Once, arguments: Mapping[str, Any]) -> list[str]:
    return [name for name in once.by if arguments.get(name) in (None, "")]


def key_of(once: Once, arguments: Mapping[str, Any], tenant: str) -> str:
    chosen = {name: arguments[name] for name in once.by} if once.by else dict(arguments)
    return ids.digest("once", tenant, canonical(_as_text(chosen, reads_fractions=True)))


def correctable(arguments: Mapping[str, Any], declared: Iterable[str] = ()) -> Correctable:
    """An argument that is declared and left out can be corrected too."""
    names = list(dict.fromkeys((*sorted(declared), *arguments)))[:MAX_ARGUMENTS]
    values = (canonical(_as_text({name: arguments.get(name)})) for name in names)
    return Correctable({_short(name): _short(value) for name, value in zip(names, values, strict=True)})


def blamed_in(text: str, status: int | None, rules: ToolRules, first: Correctable) -> tuple[str, ...]:
    """For the text of a result that blames its caller. Without a `status`, the text must state one."""
    head = text[:EDGE]
    if rules.patterns and any(pattern.search(head) for pattern in rules.patterns.bad_arguments):
        return (ANY_ARGUMENT,)
    stated = {found[found.lastindex or 0] for found in error_patterns.STATUS.finditer(head)}
    statuses = {str(status)} if status else stated
    if not statuses or not statuses <= _REFUSING_STATUSES or error_patterns.MAY_HAVE_RUN.search(head):
        return ()
    named = set(map(_short, _WORD.findall(_ERROR_KEYS.sub("", head))))
    return tuple(sorted(named.intersection(first.arguments)))


def _short(text: str) -> str:
    return ids.digest(text)[:12]


def _as_text(value: Any, reads_fractions: bool = False) -> Any:
    """An id is the same whether it is written as a number or as a string, which is all that a form can hold.

    With `reads_fractions`, "4.50" is 4.5. That suits a key, but not a correction, which may be of the spelling alone.
    """
    if isinstance(value, dict):
        return {key: _as_text(inner, reads_fractions) for key, inner in value.items()}
    if isinstance(value, list):
        return [_as_text(inner, reads_fractions) for inner in value]
    if reads_fractions and isinstance(value, str) and _FRACTION.fullmatch(value):
        value = Decimal(value)
    if isinstance(value, Decimal) and abs(value.adjusted()) < 1000:
        return str(int(value)) if value == value.to_integral_value() else f"{value:f}".rstrip("0")
    return str(value) if type(value) is int else value
