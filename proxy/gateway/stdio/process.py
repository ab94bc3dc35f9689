"""One life of a server: its process, its children and its pipes."""

import asyncio
import contextlib
import os
import subprocess
import threading
from collections.abc import Callable, Sequence

from proxy.core.errors import CommandError
from proxy.gateway.stdio.pipes import Line, Writer, read_lines, tell_loop

# The keeper leads the server's process group, and ends that when its input closes, which even `kill -9` of the wrapper
# does. It is told the server's id too, since some commands make a group of their own.
_END = "kill -s {} -- ${{id:+-$id}} 0"
_KEEPER = (
    "/bin/sh",
    "-c",
    f"trap '' TERM INT HUP; read id; read _; {_END.format('TERM')}; sleep 1; {_END.format('KILL')}",
)
_LAST_WORDS = 0.5  # seconds, for a dead server's output to end, which a child may hold open


class ServerProcess:
    def __init__(self, command: Sequence[str]) -> None:
        pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
        self._keeper = subprocess.Popen(_KEEPER, stdin=pipe, stdout=nowhere, stderr=nowhere, process_group=0)
        try:
            self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, process_group=self._keeper.pid)
        except OSError as error:
            self.kill()
            raise CommandError(f"cannot start {command[0]}: {error.strerror}") from None
        assert self._keeper.stdin
        os.write(self._keeper.stdin.fileno(), b"%d\n" % self._process.pid)

    def connect(self, limit: int, take: Callable[[Line], None], client: Writer) -> None:
        loop, process = asyncio.get_running_loop(), self._process
        assert process.stdin and process.stdout
        self.input, self._silent, self._exited = Writer(process.stdin), asyncio.Event(), asyncio.Event()

        def output_ended() -> None:
            self._silent.set()
            loop.call_later(_LAST_WORDS, self.kill)

        def wait() -> None:
            process.wait()
            tell_loop(loop, self._exited.set)
            self._keeper.wait()

        read_lines(process.stdout, limit, take, output_ended, client)
        threading.Thread(target=wait, daemon=True).start()

    async def ended(self) -> int:
        """Its status, once all that it said has been taken."""
        await self._exited.wait()
        self.kill()
        self.input.close()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._silent.wait(), _LAST_WORDS)
        return self._process.returncode

    @property
    def is_gone(self) -> bool:
        return self._silent.is_set() or self._exited.is_set()

    def kill(self) -> None:
        assert self._keeper.stdin
        self._keeper.stdin.close()
