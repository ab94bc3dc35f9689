"""Carrying out the loop's commands that read or change what requests share."""

import asyncio
from contextlib import suppress

from multidict import CIMultiDict

from proxy.core.loop.commands import (
    AskWindow,
    NoteAdapted,
    NoteFinished,
    NoteSupport,
    NoteWindow,
    Report,
    StateCommand,
    TakeLocks,
    UseKey,
    WhenFinished,
)
from proxy.dialects.document import read_json
from proxy.dialects.quirks import LOADED_MODELS_PATH
from proxy.dialects.sizes import window_of_loaded
from proxy.exchange.prepare import PreparedRequest
from proxy.http import upstream
from proxy.http.bodies import read_answer
from proxy.http.memory import SHARE, SMALL

_ASK_WITHIN = 2  # seconds


async def carry_out(command: StateCommand, prepared: PreparedRequest) -> object:
    """Gives what the loop is to be told."""
    runtime = prepared.inbound.runtime
    match command:
        case NoteSupport():
            runtime.providers.note(prepared.provider, command)
        case NoteAdapted():
            for one in command.adaptations:
                cause = await prepared.inbound.trace.in_thread_if_large(prepared.size, prepared.wire.cause_for, one)
                runtime.providers.note_refusal(prepared.provider, one, cause)
        case Report():
            prepared.inbound.trace.report(command.actions)
        case NoteWindow():
            runtime.telemetry.window_learnt(prepared.provider.base_url, prepared.provider.model, command.window.tokens)
            await runtime.state.keep_window(prepared.provider.digest, command.window)
        case AskWindow():
            return await _window_of_loaded_model(prepared)
        case TakeLocks():
            assert prepared.locks
            return await prepared.locks.take(command.locks)
        case UseKey():
            return await runtime.keys.use(command.name, command.choose)
        case NoteFinished():
            await runtime.keys.note_finished(command.names)
        case WhenFinished():
            return await runtime.keys.finished_at(command.name)
    return None


async def carry_out_in_shadow(command: StateCommand, prepared: PreparedRequest) -> object:
    """No call gets a key in shadow mode, so nothing is kept of keys."""
    if isinstance(command, UseKey):
        return command.choose(()), False
    return None if isinstance(command, NoteFinished | WhenFinished) else await carry_out(command, prepared)


async def _window_of_loaded_model(prepared: PreparedRequest) -> int | None:
    inbound, base_url = prepared.inbound, prepared.provider.base_url
    url = upstream.joined(base_url.partition("?")[0].rstrip("/").removesuffix("/v1"), LOADED_MODELS_PATH)
    headers = CIMultiDict(
        {name: inbound.http.headers[name] for name in ["Authorization"] if name in inbound.http.headers}
    )
    with suppress(*upstream.FAILURES):
        async with asyncio.timeout(_ASK_WITHIN):
            with await inbound.runtime.upstream.client.request("GET", url, headers, b"") as answer:
                listed = await read_answer(answer.content, SMALL, inbound.http[SHARE].for_reply)
                return window_of_loaded(read_json(listed or b""), prepared.provider.model)
    return None
