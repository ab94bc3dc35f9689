"""The server as its client knows it: one session, however many processes that takes."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from proxy.core.errors import CommandError
from proxy.dialects.base import Json
from proxy.gateway.mcp.attempts import own_id
from proxy.gateway.stdio.pipes import Line, Writer
from proxy.gateway.stdio.process import ServerProcess
from proxy.gateway.stdio.session import Session
from proxy.runtime import Runtime

MAX_FAILED_STARTS = 5
FIRST_PAUSE, LONGEST_PAUSE = 0.05, 2.0  # seconds before a restart, doubled for each short life in a row
HANDSHAKE_WITHIN, PING_WITHIN, SHORT_LIFE = 60, 3, 10
EXIT_WITHIN, DIE_WITHIN = 3, 1.2  # once its input has closed, and once it is killed


class Server:
    def __init__(
        self,
        command: Sequence[str],
        first: ServerProcess,
        runtime: Runtime,
        client: Writer,
        take: Callable[[Line], None],
    ) -> None:
        self._command, self._process, self._runtime, self._client, self._take = command, first, runtime, client, take
        self.session, self.restarts = Session(), 0
        self.lives_with_calls = 0  # that have ended, each with whatever state those calls had left
        self.was_called = self._has_spoken = False  # in this life
        self.is_restarting = False
        self._ready = asyncio.Event()  # clear during a restart, and while a ping waits for a sign of life
        self._awaited: dict[Any, asyncio.Future[Line | None]] = {}
        self._heard = asyncio.Event()
        self._connect()
        self._ready.set()

    async def keep_alive(self, on_death: Callable[[list[Any]], None]) -> None:
        """`on_death` gets the ids of the client's requests that are given up. Raises CommandError."""
        failed_starts = short_lives = 0
        while True:
            began, status = time.monotonic(), await self._process.ended()
            self._ready.clear()
            self.is_restarting = True
            short_lives = short_lives + 1 if time.monotonic() - began < SHORT_LIFE else 0
            failed_starts = 0 if self._has_spoken and (self.was_called or not short_lives) else failed_starts + 1
            self.lives_with_calls += self.was_called
            self._lose_awaited()
            how = f"signal {-status}" if status < 0 else f"status {status}"
            if failed_starts == MAX_FAILED_STARTS:
                raise CommandError(f"{self._command[0]} has died at {failed_starts} starts in a row, lastly with {how}")
            on_death(self.session.lost(counts=self._has_spoken))
            if self._has_spoken:
                self._runtime.telemetry.log.say(f"the server has ended with {how}, and is started again", "warning")
            await asyncio.sleep(min(FIRST_PAUSE * 2 ** min(short_lives, 9), LONGEST_PAUSE))
            self._process, self.restarts = ServerProcess(self._command), self.restarts + 1
            self.was_called = self._has_spoken = False
            self._connect()
            self._runtime.spawn(self._resume(self._process))

    @property
    def is_ready(self) -> bool:
        return self._ready.is_set() and not self._process.is_gone

    async def ready(self) -> None:
        while not self.is_ready:
            self._ready.clear()
            await self._ready.wait()

    def send(self, message: bytes | Json) -> None:
        self._process.input.send(message)

    def send_open_requests(self) -> None:
        for one in self.session.open.values() if self.is_ready else ():
            if not one.is_sent:
                one.is_sent = True
                self.send(one.raw)

    async def ask(self, request_id: Any, request: bytes | Json) -> Line | None:
        """The response, or None if the server dies first."""
        awaited = self._awaited[request_id] = asyncio.Future[Line | None]()
        try:
            self.send(request)
            return await awaited
        finally:
            if self._awaited.get(request_id) is awaited:
                del self._awaited[request_id]

    def answered(self, request_id: Any, response: Line) -> bool:
        """Whether `ask` was waiting for it."""
        if (awaited := self._awaited.get(request_id)) and not awaited.done():
            awaited.set_result(response)
        return awaited is not None

    def check_for_life(self) -> None:
        """After a timeout. No further call is sent until the server has said something, or has been replaced.

        A server that still holds another call may only be busy with that, and is left alone.
        """
        if self.is_ready and not self._awaited:
            self._ready.clear()
            self._heard.clear()
            self.send(self.session.ping | {"id": own_id()})
            self._runtime.spawn(self._await_word(self._process))

    async def stop(self, hurry: asyncio.Event) -> None:
        self._process.input.close()
        ended, told = self._runtime.spawn(self._process.ended()), self._runtime.spawn(hurry.wait())
        await asyncio.wait((ended, told), timeout=EXIT_WITHIN, return_when=asyncio.FIRST_COMPLETED)
        self._process.kill()
        await asyncio.wait((ended,), timeout=DIE_WITHIN)
        self._lose_awaited()

    def _lose_awaited(self) -> None:
        for awaited in self._awaited.values():
            if not awaited.done():
                awaited.set_result(None)

    def _connect(self) -> None:
        self._process.connect(self._runtime.policy.limits.max_body, partial(self._said, self._process), self._client)

    def _said(self, process: ServerProcess, line: Line) -> None:
        if process is self._process:
            if line.is_protocol:
                self._has_spoken = True
                self._heard.set()
            self._take(line)

    async def _await_word(self, process: ServerProcess) -> None:
        try:
            await asyncio.wait_for(self._heard.wait(), PING_WITHIN)
        except TimeoutError:
            process.kill()
        else:
            self._go_on(process)

    async def _resume(self, process: ServerProcess) -> None:
        """The client has had its answers to all this, so it gets none of the new ones."""
        if handshake := self.session.handshake:
            answer = None
            with contextlib.suppress(TimeoutError):
                answer = await asyncio.wait_for(self.ask(name := own_id(), handshake | {"id": name}), HANDSHAKE_WITHIN)
            if not answer or (handshake["method"] == "initialize" and "error" in answer.message):
                process.kill()
                return
            if self.session.initialized:
                self.send(self.session.initialized)
            for request in self.session.settings:
                self.send(request | {"id": own_id()})
        self._go_on(process)

    def _go_on(self, process: ServerProcess) -> None:
        if process is self._process and not process.is_gone:
            self.is_restarting = False
            self._ready.set()
            self.send_open_requests()
