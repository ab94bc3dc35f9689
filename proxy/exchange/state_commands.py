"""Carrying out the loop's commands that read or change what requests share."""

from proxy.core.loop.commands import NoteFinished, NoteSupport, StateCommand, UseKey, WhenFinished
from proxy.exchange.prepare import PreparedRequest


async def carry_out(command: StateCommand, prepared: PreparedRequest) -> object:
    """Gives what the loop is to be told."""
    runtime = prepared.inbound.runtime
    match command:
        case NoteSupport():
            runtime.providers.note(prepared.provider, command)
        case UseKey():
            return await runtime.keys.use(command.name, command.choose)
        case NoteFinished():
            await runtime.keys.note_finished(command.names)
        case WhenFinished():
            return await runtime.keys.finished_at(command.name)
    return None
