"""`toolmend locks` and `toolmend release`: finding a locked write, and freeing it after a person has checked it."""

import re
import sys
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import cache, partial

import msgspec

from proxy.app.terminal import printable
from proxy.core.errors import CommandError
from proxy.core.policy import mcp_names
from proxy.core.policy.settings import Policy
from proxy.core.writes.ledger import GROUPS, KEPT, MAX_VALUE, RELEASED, LedgerEntry, WriteOutcome
from proxy.core.writes.once_keys import folded, own_name
from proxy.state.stores.base import LockStore, StoreUnavailable
from proxy.state.stores.choice import sqlite_path, store_named_in
from proxy.state.writes import ledger

_ID = re.compile(r"[0-9a-f]{32}(?:-[0-9a-f]{8})?")
_OUTCOMES = {
    WriteOutcome.UNKNOWN: "unknown: the write may have happened",
    WriteOutcome.UNSEEN: "unseen: no result has come, so the write may have happened or may still be running",
    WriteOutcome.REFUSED: "refused: the write did not happen",
    WriteOutcome.SUCCEEDED: "succeeded",
}


async def show_locks(words: Sequence[str], with_ended: bool, as_json: bool, policy: Policy, flags: str) -> None:
    """`flags` lead another command to the same store."""
    lock_id = words[0].strip().lower() if len(words) == 1 else ""
    is_one = bool(_ID.fullmatch(lock_id))
    async with _store_of(policy) as store:
        entries = [await _entry(store, lock_id, policy)] if is_one else await _listed(store, with_ended)
    entries = _matching(entries, words, policy) if words and not is_one else entries
    if as_json:
        sys.stdout.buffer.writelines((msgspec.json.encode(entries), b"\n"))
    elif entries:
        print(_in_full(entries[0], flags) if is_one else _table(entries))
    else:
        ended = "" if with_ended else " --all adds those that have ended."
        print(f"{_where(policy)} has no {'such ' * bool(words)}{'open ' * (not with_ended)}lock.{ended}")


async def release(lock_id: str, force: bool, policy: Policy) -> str:
    from proxy.state.writes import releases

    if not _ID.fullmatch(lock_id := lock_id.strip().lower()):
        raise CommandError("that is not a lock's id; `toolmend locks` lists the ids, and so does the status page")
    async with _store_of(policy) as store:
        if not (entry := await releases.release(store, lock_id, force)):
            raise _no_lock(lock_id, policy)
        twins = []
        with suppress(StoreUnavailable):  # the lock is free, even if the ledger can't be listed
            twins = [one for one in await _listed(store, with_ended=False) if _may_be_twins(entry, one)]
    if not twins:
        return f"Released {_write(entry)}. The next call with that key will run."
    # `once: true` keeps no values, so nothing shows which of the tool's locks is this write's.
    others = _table(twins) if entry.by else "`toolmend locks` lists it, at about the same time."
    advice = "The same write may have a second lock, and then runs only once that is released too."
    return f"Released {_write(entry)}. {advice}\n{others}"


@asynccontextmanager
async def _store_of(policy: Policy) -> AsyncIterator[LockStore]:
    if policy.store_kind == "memory":
        raise CommandError("with store: memory the locks are inside the proxy, and only a restart frees them")
    if policy.store_kind == "sqlite" and not sqlite_path(policy).exists():
        raise CommandError(f"there is no store at {_where(policy)}; give the proxy's --config or --store")
    store = store_named_in(policy, lambda _up, _why: None)
    try:
        yield store
    except StoreUnavailable as why:
        raise CommandError(str(why)) from None
    finally:
        await store.close()


async def _entry(store: LockStore, lock_id: str, policy: Policy) -> LedgerEntry:
    from proxy.state.writes.releases import entry_of  # a listing need not wait for its imports

    if not (entry := await entry_of(store, lock_id)):
        raise _no_lock(lock_id, policy)
    return entry


async def _listed(store: LockStore, with_ended: bool) -> list[LedgerEntry]:
    after = time.time() - (KEPT if with_ended else 0)
    groups = [group for group in GROUPS if with_ended or group != RELEASED]
    return [entry for group in groups for entry in (await ledger.listed(store, group, after))[1]]


def _matching(entries: list[LedgerEntry], words: Sequence[str], policy: Policy) -> list[LedgerEntry]:
    """It finds a write under any spelling that would meet its lock."""
    tool = own_name(words[0], policy) if "=" not in words[0] else ""
    pairs = [word.partition("=") for word in words[bool(tool) :]]
    if stray := next((name for name, equals, _ in pairs if not equals), None):
        raise CommandError(f"expected NAME=VALUE, such as order_id=A1, and found {stray!r}")
    own = cache(partial(own_name, policy=policy))
    entries = [one for one in entries if not tool or own(one.tool) == tool]
    for name, _, value in pairs:
        wanted = folded(value[:MAX_VALUE])
        entries = [one for one in entries if name in one.by and folded(one.by[name]) == wanted]
    return entries


def _may_be_twins(one: LedgerEntry, other: LedgerEntry) -> bool:
    """An MCP tool may be locked both on delivery and at the gateway. They may be two tools, so a person decides."""
    delivered, sent = (other, one) if mcp_names.is_qualified(one.tool) else (one, other)
    if mcp_names.is_qualified(delivered.tool) or not (parts := mcp_names.split(sent.tool)):
        return False
    values = [{name: folded(value) for name, value in entry.by.items()} for entry in (one, other)]
    return mcp_names.cleaned(delivered.tool).endswith(mcp_names.cleaned(parts[1])) and values[0] == values[1]


def _table(entries: Sequence[LedgerEntry]) -> str:
    now = time.time()
    lines = (f"{one.id}  {_state(one, now).ljust(18)} {_minute(one.at // 60)}  {_write(one)}" for one in entries)
    return "\n".join((f"{'ID':<41}  {'OUTCOME':<18} {'TAKEN':<20}  WRITE", *lines))


def _in_full(entry: LedgerEntry, flags: str) -> str:
    is_open = entry.until > time.time()
    end = "released" if entry.released_at else "until" if is_open else "ended"
    facts = {"lock": entry.id, "write": _write(entry), "outcome": _OUTCOMES[entry.outcome], "taken": _time(entry.at)}
    facts |= {"request": entry.request_id, end: _time(entry.until)}
    lines = [f"{name:<9}{fact}" for name, fact in facts.items() if fact]
    if is_open and entry.outcome is not WriteOutcome.SUCCEEDED:
        lines += ["", "Check in your own records whether this write happened. If it did not, and should run again:"]
        lines.append(f"  toolmend release {entry.id} {flags}".rstrip())
    return "\n".join(lines)


def _write(entry: LedgerEntry) -> str:
    said = entry.tool or "a write that toolmend 0.2 locked"
    for name, value in entry.by.items():
        said += f" {name}={value}"
    return printable(said)


def _state(entry: LedgerEntry, now: float) -> str:
    return entry.outcome if entry.until > now else f"{entry.outcome},{'released' if entry.released_at else 'ended'}"


def _time(when: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(when))


@cache
def _minute(since_1970: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(since_1970 * 60))


def _where(policy: Policy) -> str:
    return str(sqlite_path(policy)) if policy.store_kind == "sqlite" else "Redis"


def _no_lock(lock_id: str, policy: Policy) -> CommandError:
    return CommandError(f"{_where(policy)} has no lock {lock_id}; it has expired, or the proxy uses another --store")
