"""Carrying out the loop's commands that read or change what requests share."""

from proxy.core.loop.commands import (
    AskWindow,
    NoteFinished,
    NoteLesson,
    NoteSupport,
    Report,
    StateCommand,
    TakeLocks,
    UseKey,
    WhenFinished,
)
from proxy.exchange.prepare import PreparedRequest
from proxy.exchange.server_facts import window_of_loaded_model


async def carry_out(command: StateCommand, prepared: PreparedRequest) -> object:
    """Gives what the loop is to be told."""
    runtime = prepared.inbound.runtime
    match command:
        case NoteSupport():
            runtime.providers.note_support(prepared.provider, command)
        case NoteLesson(lesson, is_new):
            lineage = await prepared.inbound.trace.in_thread_if_large(prepared.size, prepared.wire.lineage)
            runtime.providers.note_lesson(prepared.provider, lineage, lesson, is_new)
            if is_new and lesson.window.is_named:
                runtime.telemetry.window_learnt(
                    prepared.provider.base_url, prepared.provider.model, lesson.window.tokens
                )
        case Report():
            prepared.inbound.trace.report(command.actions)
        case AskWindow():
            runtime.providers.note_served(
                prepared.provider, tokens := await window_of_loaded_model(prepared.inbound, prepared.provider)
            )
            if tokens:
                runtime.telemetry.window_learnt(prepared.provider.base_url, prepared.provider.model, tokens)
            return tokens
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
