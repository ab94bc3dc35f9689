"""The idempotency record, which lets a keyed call run at most once.

(none)   The first call with a key claims it, and becomes `running`.
running  A repeat waits. If the claim lapses, its holder has died: a write stays unknown for good, and
         any other call may claim it again.
done     A repeat gets the stored answer, or is told that it was too large to store.
unknown  A write was sent and no answer came. It is never run again.

A call that certainly took no effect frees the key.
"""

from enum import Enum, StrEnum

from proxy.core.frozen import Value
from proxy.core.writes.ledger import LedgerEntry
from proxy.core.writes.refusals import Correctable


class KeyStage(StrEnum):
    RUNNING = "running"
    DONE = "done"
    UNKNOWN = "unknown"


class StoredAnswer(Value, frozen=True):
    """Only the transport that stored it knows what its parts mean."""

    code: int = 0
    metadata: tuple[tuple[str, str], ...] = ()
    body: bytes | None = None  # None if it was too large to keep

    @property
    def size(self) -> int:
        return len(self.body or b"") + sum(len(value) for _, value in self.metadata)


class IdempotencyRecord(Value, frozen=True):
    stage: KeyStage
    payload: str  # digests
    credential: str
    holder: str
    until: float  # when a running claim lapses
    answer: StoredAnswer = StoredAnswer()
    correctable: Correctable = Correctable()  # only under `once`
    entry: LedgerEntry | None = None  # None in a record of version 1


class OnRepeat(Enum):
    CLAIM = "claim"
    WAIT = "wait"
    STORED = "stored"
    OTHER_PAYLOAD = "other_payload"
    OTHER_CALLER = "other_caller"
    UNKNOWN = "outcome_unknown"
    NOT_STORED = "response_not_stored"


def on_repeat(record: IdempotencyRecord | None, later: IdempotencyRecord, writes: bool, now: float) -> OnRepeat:
    """`later` is the record that the new call would claim the key with."""
    if record is None:
        return OnRepeat.CLAIM
    if record.payload != later.payload and record.correctable.is_corrected_by(later.correctable):
        return OnRepeat.CLAIM
    if record.credential != later.credential:
        return OnRepeat.OTHER_CALLER
    if record.payload != later.payload:
        return OnRepeat.OTHER_PAYLOAD
    if record.stage is KeyStage.DONE:
        return OnRepeat.STORED if record.answer.body is not None else OnRepeat.NOT_STORED
    if record.stage is KeyStage.RUNNING and now < record.until:
        return OnRepeat.WAIT
    return OnRepeat.UNKNOWN if writes or record.stage is KeyStage.UNKNOWN else OnRepeat.CLAIM


def after_call(writes: bool, may_have_run: bool, answered: bool, failed: bool) -> KeyStage | None:
    """The stage that a call leaves its key in, or None to free it."""
    if not may_have_run or (failed and not writes):
        return None
    return KeyStage.DONE if answered else KeyStage.UNKNOWN
