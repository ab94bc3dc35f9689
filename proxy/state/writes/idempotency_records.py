"""An idempotency record in the store: a line of JSON, then the answer's body."""

import json

import msgspec
from msgspec.structs import asdict

from proxy.core.writes.idempotency import IdempotencyRecord, KeyStage, StoredAnswer
from proxy.core.writes.ledger import LedgerEntry
from proxy.core.writes.refusals import Correctable

VERSION = 2


def write_record(record: IdempotencyRecord) -> bytes:
    head = asdict(record)
    answer, _, _ = head.pop("answer"), head.pop("correctable"), head.pop("entry")
    head |= msgspec.to_builtins(record.correctable)
    head |= {"version": VERSION, "entry": msgspec.to_builtins(record.entry)} if record.entry else {}
    head |= {"status": answer.code, "headers": answer.metadata, "body": answer.body is not None}
    return json.dumps(head, separators=(",", ":")).encode() + b"\n" + (answer.body or b"")


def read_record(written: bytes) -> IdempotencyRecord:
    line, _, body = written.partition(b"\n")
    head = json.loads(line)
    metadata = tuple((name, value) for name, value in head["headers"])
    answer = StoredAnswer(head["status"], metadata, body if head["body"] else None)
    claim = KeyStage(head["stage"]), head["payload"], head["credential"], head["holder"], head["until"]
    entry = msgspec.convert(head["entry"], LedgerEntry) if head.get("entry") else None
    return IdempotencyRecord(*claim, answer, msgspec.convert(head, Correctable), entry)
