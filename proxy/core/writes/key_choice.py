"""The UUID that a call gets for its `idempotency_arg`. The first of these that exists is taken.

1. The key that the model wrote, if it is a copy of one that was delivered.
2. The UUID that the store has for the model's key in this conversation, with these arguments, or more, or fewer.
3. The key of an equal call in the history that has not clearly succeeded.
4. One derived from the model's key, the arguments, the caller and the conversation's first line. It needs no store.
5. A random one.

`keyed` has no I/O, so it leaves out the second, which `settled` adds.
"""

import re
import uuid
from collections.abc import Sequence
from itertools import islice
from typing import Any

from proxy.core import exact_json, ids
from proxy.core.calls.sameness import canonical
from proxy.core.frozen import Value
from proxy.core.history.review import HistorySummary
from proxy.core.policy.settings import Policy
from proxy.core.values import Message, ModelRequest, Turn
from proxy.core.writes.open_keys import Opening, OpenKey, payload_digest

MAX_LINES = 32
PLACEHOLDER = str(uuid.UUID(int=0, version=4))
_CHECK = 10  # hex digits at a UUID's end, by which we know our own


class KeyContext(Value, frozen=True):
    credential: str = ""
    open: dict[str, OpenKey] = {}
    delivered: frozenset[str] = frozenset()  # the keys that the history shows
    first_text: str = ""  # of the user's, if the request holds it
    opening: Opening = Opening()
    succeeded: tuple[str, ...] = ()  # the keys whose calls have done so since the model last answered


class KeyUse(Value, frozen=True, array_like=True):
    """A call for which the model used some key, known by digests of its arguments and of the first user text."""

    key: str
    arguments: tuple[str, ...]
    whole: str  # empty if the text is unknown
    length: int
    lines: tuple[str, ...]  # of the text up to the end of each line


class ChosenKey(Value, frozen=True):
    key: str
    reused: bool
    stands_for: str = ""  # a digest of the caller, the tool and the model's own key


def key_context(request: ModelRequest, summary: HistorySummary, policy: Policy, credential: str) -> KeyContext:
    calls = (call for entry in request.history if isinstance(entry, Turn) for call in entry.calls)
    named = ((call, name) for call in calls if (name := policy.rules(call.name).idempotency_arg))
    keys = ((exact_json.as_object(call.arguments) or {}).get(name) for call, name in named)
    said = (entry.user_text for entry in request.history if isinstance(entry, Message) and entry.role == "user")
    delivered = frozenset(key for key in keys if isinstance(key, str))
    first_text, opening = "" if request.stored else next(said, ""), summary.opening or Opening()
    return KeyContext(credential, dict(summary.keys), delivered, first_text, opening, summary.succeeded)


def keyed(
    tool: str,
    arguments: dict[str, Any],
    name: str,
    written: Any,
    context: KeyContext,
    keys: dict[str, OpenKey],
    random_seed: str,
) -> ChosenKey:
    """`written` is the model's own key, if any. `keys` are the open ones, and a new one is added to them."""
    same = payload_digest(tool, arguments, name)
    if isinstance(written, str) and written and (written in context.delivered or _is_ours(written, context)):
        keys.setdefault(same, OpenKey(written, ""))
        return ChosenKey(written, True)
    stands_for = "" if written in (None, "") else ids.digest(context.credential, tool, canonical({name: written}))
    if same in keys:
        return ChosenKey(keys[same].key, True, stands_for)
    seed = ids.digest(stands_for, same, context.opening.first_line) if stands_for else ids.digest(random_seed, same)
    keys[same] = OpenKey(_uuid(seed, context), "")
    return ChosenKey(keys[same].key, False, stands_for)


def settled(key: str, others: dict[str, Any], earlier: Sequence[KeyUse], context: KeyContext) -> KeyUse:
    """This call's use of a key: one of `earlier`, newest first, or else a new one, with `key` if that is free."""
    text, whole = context.first_text, context.opening.whole
    own = {ids.digest(canonical({name: value}))[:12] for name, value in others.items() if value is not None}
    # A re-prompt may have added or removed an argument in just one of two calls.
    uses = [use for use in earlier if own.issubset(use.arguments) or own.issuperset(use.arguments)]
    for use in uses:
        if use.key in context.delivered or use.whole == whole:
            return use
    for use in uses:
        grown = 0 < use.length < len(text) and ids.digest(text[: use.length]) == use.whole
        if grown or whole[:12] in use.lines or not whole or not use.whole:
            return use
    if any(use.key == key for use in uses):
        key = _uuid(ids.digest(key, whole), context)
    ends = islice(re.finditer("\n", text), MAX_LINES)
    return KeyUse(
        key, tuple(sorted(own)), whole, len(text), tuple(ids.digest(text[: end.start()])[:12] for end in ends)
    )


def successor(key: str, context: KeyContext) -> str:
    """The UUID for a separate action, where `key` belongs to one that is finished. A restart finds the same one."""
    return _uuid(ids.digest("after", key), context)


def _uuid(seed: str, context: KeyContext) -> str:
    start = str(uuid.UUID(seed, version=4))[:-_CHECK]
    return start + ids.digest(context.credential, start)[:_CHECK]


def _is_ours(key: str, context: KeyContext) -> bool:
    return key[-_CHECK:] == ids.digest(context.credential, key[:-_CHECK])[:_CHECK]
