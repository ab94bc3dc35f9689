"""The idempotency record, which lets a keyed call run at most once.

(none)   The first call with a key claims it, and becomes `running`.
running  A repeat waits. If the claim lapses, its holder has died: a write stays unknown for good, and
         any other call may claim it again.
done     A repeat gets the stored response, or is told that it was too large to store.
unknown  A write was sent and no answer came. It is never run again.

A call that certainly took no effect frees the key.
"""

from enum import Enum, StrEnum
from typing import NamedTuple

NO_EFFECT = (401, 403, 429)


class KeyStage(StrEnum):
    RUNNING = "running"
    DONE = "done"
    UNKNOWN = "unknown"


class IdempotencyRecord(NamedTuple):
    stage: KeyStage
    payload: str  # digests
    credential: str
    holder: str
    until: float  # when a running claim lapses
    status: int = 0
    headers: tuple[tuple[str, str], ...] = ()
    body: bytes | None = None


class Repeat(Enum):
    CLAIM = "claim"
    WAIT = "wait"
    STORED = "stored"
    OTHER_PAYLOAD = "other_payload"
    OTHER_CALLER = "other_caller"
    UNKNOWN = "outcome_unknown"
    NOT_STORED = "response_not_stored"


def on_repeat(record: IdempotencyRecord | None, payload: str, credential: str, writes: bool, now: float) -> Repeat:
    if record is None:
        return Repeat.CLAIM
    if record.credential != credential:
        return Repeat.OTHER_CALLER
    if record.payload != payload:
        return Repeat.OTHER_PAYLOAD
    if record.stage is KeyStage.DONE:
        return Repeat.STORED if record.body is not None else Repeat.NOT_STORED
    if record.stage is KeyStage.RUNNING and now < record.until:
        return Repeat.WAIT
    return Repeat.UNKNOWN if writes or record.stage is KeyStage.UNKNOWN else Repeat.CLAIM


def after_call(writes: bool, sent: bool, status: int | None, failed: bool) -> KeyStage | None:
    """The stage that a call leaves its key in, or None to free it. `status` is the tool's, if it answered."""
    if not sent or status in NO_EFFECT or (failed and not writes):
        return None
    return KeyStage.UNKNOWN if status is None else KeyStage.DONE
