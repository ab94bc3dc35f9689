"""Inspecting a request while a copy is taken. The copy is written in a thread, and no request waits for that."""

import asyncio
import errno
import json
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from aiohttp import web

from proxy.core.errors import ProxyError
from proxy.core.policy.settings import Policy
from proxy.dialects.dialect import Dialect
from proxy.exchange.exchange import inspect
from proxy.exchange.recording.capture import Capture
from proxy.exchange.recording.folder import Folder
from proxy.exchange.recording.format import encode, recording_of
from proxy.http.copies import REPLY_COPY
from proxy.ops import logs
from proxy.runtime import Runtime

MAX_WAITING = 32_000_000  # bytes of copies that wait for the disk
_OVERHEAD = 10_000  # what a copy counts for beside its bodies


class Recorder:
    def __init__(self, path: Path, log: logs.Log) -> None:
        """Raises OSError if the folder can't be used."""
        self._folder, self._log = Folder(path), log
        if not os.access(path, os.W_OK | os.X_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        self._thread = ThreadPoolExecutor(1)
        self._waiting, self._trouble = 0, ""

    async def inspect(
        self, runtime: Runtime, policy: Policy, request: web.BaseRequest, body: bytes, dialect: Dialect
    ) -> web.StreamResponse:
        if policy.mode == "shadow":  # nothing is changed
            return await inspect(runtime, policy, request, body, dialect)
        capture = Capture(policy, request, body, dialect.path)
        reply = request[REPLY_COPY] = capture.reply
        try:
            response = await inspect(runtime, policy, request, body, dialect, capture)
            if isinstance(response, web.Response) and isinstance(response.body, bytes):
                reply.status, reply.headers = response.status, dict(response.headers)
                reply.add(response.body)
            capture.ended = True
            return response
        except ProxyError as error:
            reply.status, reply.headers = error.status, error.headers
            reply.add(json.dumps(dialect.error_body(error)).encode())
            raise
        finally:
            del request[REPLY_COPY]
            self._write_soon(capture)

    async def close(self) -> None:
        await asyncio.to_thread(self._thread.shutdown)

    def _write_soon(self, capture: Capture) -> None:
        if self._waiting + (size := capture.size + _OVERHEAD) > MAX_WAITING:
            self._warn("they come faster than they can be written")
            return
        self._waiting += size
        written = asyncio.get_running_loop().run_in_executor(self._thread, self._write, capture)
        written.add_done_callback(partial(self._note_end, size))

    def _write(self, capture: Capture) -> bool:
        capture.inflate()
        if changed := capture.was_changed:
            self._folder.add(encode(recording_of(capture)))
        return changed

    def _note_end(self, size: int, written: asyncio.Future[bool]) -> None:
        self._waiting -= size
        if fault := written.exception():
            self._warn((isinstance(fault, OSError) and fault.strerror) or logs.where(fault))
        elif written.result() and not self._waiting:
            self._trouble = ""

    def _warn(self, trouble: str) -> None:
        if trouble != self._trouble:
            self._log.say(f"recordings are being dropped: {trouble}", "warning")
        self._trouble = trouble
