"""The records of breakers and stored conversations. docs/formats.md states their released forms."""

import json
from collections.abc import Mapping

import msgspec

from proxy.core.calls.sameness import call_digest
from proxy.core.frozen import Value
from proxy.core.gate.overwrites import read_by
from proxy.core.history.review import HistorySummary, Streak
from proxy.core.policy.settings import Policy
from proxy.core.resilience.breaker import Breaker
from proxy.core.values import ToolCall
from proxy.core.writes.open_keys import Opening, OpenKey
from proxy.dialects.base import ConversationRecord

MAX_REMEMBERED = 1024  # calls, streaks and keys of one stored conversation


class _Link(Value, frozen=True):
    turns: int
    answered: bool
    waiting: dict[str, str]  # the tool of each call
    streaks: dict[str, tuple[int, int, int]]
    keys: dict[str, tuple[str, str]]
    parent: str | None
    items: tuple[str, ...]
    arguments: dict[str, str] = {}  # a digest for each waiting call
    last_calls: dict[str, str] = {}  # a digest for each streak
    opening: tuple[str, str] | None = None
    succeeded: tuple[str, ...] = ()
    locks: dict[str, str] = {}  # the id for each waiting call that took one
    reads: dict[str, tuple[str, ...]] = {}  # for each waiting call
    seen_in_part: tuple[tuple[str, ...], ...] | None = None
    called: tuple[str, ...] | None = None
    shortlist: tuple[str, ...] | None = None


def write_breakers(breakers: Mapping[str, Breaker]) -> bytes:
    return json.dumps(msgspec.to_builtins(breakers), separators=(",", ":")).encode()


def read_breakers(record: bytes) -> dict[str, Breaker]:
    return msgspec.convert(json.loads(record), dict[str, Breaker])


def write_conversation(conversation: ConversationRecord, policy: Policy) -> bytes:
    summary = conversation.summary
    waiting, streaks = list(summary.waiting.values())[-MAX_REMEMBERED:], list(summary.streaks.items())[-MAX_REMEMBERED:]
    link = _Link(
        summary.turns,
        summary.answered,
        {call.id: call.name for call in waiting},
        {tool: (one.failures, one.spent, one.last_turn) for tool, one in streaks},
        {same: (one.key, one.call_id) for same, one in list(summary.keys.items())[-MAX_REMEMBERED:]},
        conversation.parent,
        conversation.items,
        {call.id: call_digest(call, policy) for call in waiting},
        {tool: one.calls for tool, one in streaks},
        (summary.opening.first_line, summary.opening.whole) if summary.opening else None,
        summary.succeeded[-MAX_REMEMBERED:],
        {call.id: call.lock for call in waiting if call.lock},
        {call.id: read_by(call) for call in waiting},
        summary.seen_in_part and summary.seen_in_part[-MAX_REMEMBERED:],
        summary.called if len(summary.called or ()) <= MAX_REMEMBERED else None,
        summary.shortlist,
    )
    return json.dumps(msgspec.structs.asdict(link)).encode()


def read_conversation(record: bytes) -> ConversationRecord:
    link = msgspec.convert(json.loads(record), _Link)  # msgspec's own reader refuses half a surrogate pair
    opening = link.keys.pop("opening", link.opening)  # version 1 has it in either place
    summary = HistorySummary(
        link.turns,
        link.answered,
        {
            one: ToolCall(
                one,
                name,
                "",
                digest=link.arguments.get(one, ""),
                lock=link.locks.get(one, ""),
                reads=link.reads.get(one, ()),
            )
            for one, name in link.waiting.items()
        },
        {tool: Streak(*streak, link.last_calls.get(tool, "")) for tool, streak in link.streaks.items()},
        {same: OpenKey(*open_key) for same, open_key in link.keys.items()},
        Opening(*opening) if opening else None,
        link.succeeded,
        link.seen_in_part,
        link.called,
        link.shortlist,
    )
    return ConversationRecord(summary, link.parent, link.items)
