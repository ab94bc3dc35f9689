"""What a store offers: values that expire, compare-and-set on one key, and the rows of the ledger."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

Kind = Literal["breakers", "seen", "link", "keys", "finished", "write", "once", "ledger"]


def key(kind: Kind, name: str) -> str:
    """docs/formats.md states what each kind holds. `name` is a digest, so no key holds a secret."""
    return f"toolmend:v1:{kind}:{name}"


def kind_of(key: str) -> str:
    return key.split(":", 3)[2]


class StoreUnavailable(Exception):
    """The store can't say or can't take more. `unsure` is set if the operation may yet take effect."""

    def __init__(self, why: str, unsure: bool = False) -> None:
        super().__init__(why)
        self.unsure = unsure


class LedgerRow(NamedTuple):
    id: str
    group: str
    until: float
    value: bytes | None  # a line of JSON that has this `id`; None deletes the row


class Store(Protocol):
    remote: bool

    async def get(self, keys: Sequence[str]) -> list[bytes | None]:
        """The values of these keys, in one round trip."""

    async def put(self, key: str, value: bytes, ttl: float) -> None: ...

    async def swap(self, key: str, old: bytes | None, new: bytes | None, ttl: float) -> bool:
        """Set the key to `new` if it holds `old`, atomically. None stands for no value."""


class LockStore(Store, Protocol):
    """A store that can be trusted with the records that keep a write from running twice."""

    async def open(self) -> None:
        """At start. Raises StoreUnavailable if the proxy had better not start."""

    async def lock(self, key: str, old: bytes | None, new: bytes, ttl: float) -> bool:
        """Like `swap`, but it returns only once neither a crash nor eviction can undo it."""

    async def put_row(self, row: LedgerRow) -> None:
        """It is as safe as the next lock that is taken, and is swept `ledger.KEPT` after its `until`."""

    async def get_row(self, row_id: str) -> bytes | None: ...

    async def list_rows(self, group: str, after: float, most: int) -> tuple[int, list[bytes]]:
        """How many rows of the group have an `until` after this time, and the latest of those.

        One text may hold several lines, and a row may come twice if another was added meanwhile.
        """

    async def sweep(self) -> None:
        """Delete what has expired."""

    async def close(self) -> None: ...
