"""Shortening the long arguments of an old call, such as the text of a file that it wrote."""

from proxy.core import exact_json
from proxy.core.memo import bytes_of, for_each_turn

LONGEST_KEPT = 200  # characters of one value
_HEAD = 60


@for_each_turn(lambda short, arguments, _with_head: bytes_of(short, arguments))
def shortened_arguments(arguments: str, with_head: bool) -> str:
    """They stay a JSON object, whose short values still say what the call did."""
    if (fields := exact_json.as_object(arguments)) is None:
        return _short(arguments, with_head)
    return exact_json.dumps({key: _short_value(value, with_head, 2) for key, value in fields.items()})


def _short_value(value: object, with_head: bool, depth: int) -> object:
    said = value if isinstance(value, str) else exact_json.dumps(value)
    if len(said) <= LONGEST_KEPT:
        return value
    if isinstance(value, dict) and depth and len(value) <= 8:
        return {key: _short_value(inner, with_head, depth - 1) for key, inner in value.items()}
    return _short(said, with_head)


def _short(text: str, with_head: bool) -> str:
    """The head stands inside the marker, so a model that copies it copies the marker too, which the gate knows."""
    head = " ".join(text[:_HEAD].split())
    return f"[…{len(text)} characters cut{f', which began: {head}' if with_head else ''}…]"
