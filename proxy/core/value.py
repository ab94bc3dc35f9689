"""The base of every immutable value. A struct is built four times faster than a named tuple or a dataclass."""

from typing import Any, Self

import msgspec


class Value(msgspec.Struct, frozen=True):
    def replace(self, **changes: Any) -> Self:
        return msgspec.structs.replace(self, **changes)
