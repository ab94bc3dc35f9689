"""The ledger, which tells an operator of each taking of a lock: which write it was, and what became of it.

The ledger stops nothing. The lock itself is another record, and only that decides whether a write may run.
"""

from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import Any

from proxy.core import exact_json
from proxy.core.frozen import Value

KEPT = 30 * 86_400  # seconds for which a lock is remembered after it has ended
MAX_VALUE = 100  # characters
RELEASED = "released"


class WriteOutcome(StrEnum):
    """In the order in which they need an operator."""

    UNKNOWN = "unknown"
    UNSEEN = "unseen"  # no result has come yet
    REFUSED = "refused"
    SUCCEEDED = "succeeded"


class LedgerEntry(Value, frozen=True, gc=False):
    id: str
    tool: str
    by: Mapping[str, str]
    at: float
    until: float
    request_id: str = ""
    outcome: WriteOutcome = WriteOutcome.UNSEEN
    released_at: float | None = None

    @property
    def group(self) -> str:
        """A store lists and counts the entries of one group at a time."""
        return RELEASED if self.released_at else self.outcome.value


GROUPS = (*(outcome.value for outcome in WriteOutcome), RELEASED)


def lock_id(name: str, unique: str) -> str:
    """The id of one taking of the lock that has this name. A lock of version 1 has its name for its id."""
    return f"{name}-{unique[:8]}"


def name_in(id_of_lock: str) -> str:
    return id_of_lock.partition("-")[0]


def kept_values(names: Iterable[str], arguments: Mapping[str, Any]) -> dict[str, str]:
    texts = {name: value if isinstance(value := arguments[name], str) else exact_json.dumps(value) for name in names}
    return {name: exact_json.without_half_surrogates(text[:MAX_VALUE]) for name, text in texts.items()}


def in_words(by: Mapping[str, str]) -> str:
    """For a model, which is told of a lock."""
    said = " and ".join(f"{name} {exact_json.dumps(value)}" for name, value in by.items())
    return f"for {said}" if by else "with these arguments"
