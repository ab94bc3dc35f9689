"""The base of every immutable value. A struct is built four times faster than a named tuple or a dataclass."""

from typing import TYPE_CHECKING, Any, Self

import msgspec


class Value(msgspec.Struct, frozen=True):
    if TYPE_CHECKING:

        def replace(self, **changes: Any) -> Self: ...

    else:
        replace = msgspec.Struct.__replace__  # the method behind `copy.replace`
