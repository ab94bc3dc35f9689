"""A refused request, as the rows of the table see it."""

from collections.abc import Callable, Iterable

from proxy.core.frozen import Value
from proxy.core.values import Overflow, Rewrite
from proxy.dialects.base import Json, objects_in
from proxy.dialects.dialect import WireRequest
from proxy.dialects.rewrites.blame import Blame


class Refusal(Value, frozen=True):
    status: int
    blame: Blame
    overflow: Overflow | None
    wire: WireRequest
    body: Json  # before any rewrite
    made: frozenset[Rewrite]

    @property
    def history(self) -> list[Json]:
        return objects_in(self.body.get(self.wire.layout.history_field))

    def amount_of(self, name: str) -> int:
        """Of the rewrite with this name that has been made already, or 0."""
        return next((one.amount for one in self.made if one.name == name), 0)


Variant = tuple[str, int]  # a rewrite's key and its amount
FindVariants = Callable[[Refusal], Iterable[Variant]]
