"""What one request leaves behind: its actions, its cost and its span."""

import asyncio
import random
import re
import time
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Self, TypeVar, TypeVarTuple

from multidict import istr

from proxy.core.values import Action
from proxy.dialects.base import NotInspected
from proxy.ops import logs
from proxy.ops.telemetry import Telemetry

LARGE = 256_000  # bytes of input from which work leaves the event loop, so that other callers don't wait for it
HUGE = 2_000_000
# More threads would work no faster, and each would keep the event loop from the interpreter's lock. Huge work has
# its own, so that nothing else waits for it.
_THREADS = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
_REQUEST_ID = re.compile(r"[\w.:-]{1,64}", re.ASCII)
_GIVEN_ID, OWN_ID, _ACTIONS = istr("X-Request-Id"), istr("x-toolmend-request-id"), istr("x-toolmend-actions")
T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


def request_id(headers: Mapping[str, str]) -> str:
    given = headers.get(_GIVEN_ID)
    return given if given and _REQUEST_ID.fullmatch(given) else f"{random.getrandbits(40):010x}"


@lru_cache(maxsize=64)
def _listed(actions: tuple[Action, ...]) -> str:
    return ", ".join(dict.fromkeys(f"{action.kind}:{action.rule}" for action in actions))


class RequestTrace:
    in_thread = False  # while it is, nothing else may touch what the job works on

    def __init__(self, telemetry: Telemetry, headers: Mapping[str, str]) -> None:
        self._telemetry, self._headers = telemetry, headers
        self._span = telemetry.tracer.span("toolmend inspect", headers) if telemetry.tracer else None
        self.actions: list[Action] = []
        self._id = ""
        self._unfinished: asyncio.Task[None] | None = None
        self.busy, self.saved = 0.0, 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, failure: BaseException | None, _traceback: object) -> None:
        if self._unfinished:
            self._unfinished.add_done_callback(lambda _: self._end(failure))
        else:
            self._end(failure)

    def end_after(self, task: asyncio.Task[None]) -> None:
        """Stay open for work on the request that goes on after its response."""
        self._unfinished = task

    def _end(self, failure: BaseException | None) -> None:
        self._telemetry.finished(self.busy, self.saved)
        if self._span:
            self._span.end(failure)

    async def in_thread_if_large(self, size: int, job: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        """Run the job, and count its time as the request's."""
        began = time.perf_counter()
        if size < LARGE:
            result = job(*arguments)
        else:
            self.in_thread = True
            try:
                result = await asyncio.get_running_loop().run_in_executor(_THREADS[size >= HUGE], job, *arguments)
            finally:
                self.in_thread = False
        self.busy += time.perf_counter() - began
        return result

    def given_id(self) -> str:
        """The request's id. From now on its reply carries it."""
        self._id = self._id or request_id(self._headers)
        return self._id

    def report(self, actions: Sequence[Action]) -> None:
        if not actions:
            return
        self.actions += actions
        self._telemetry.report_all(tuple(actions), self.given_id())
        if self._span:
            for action in actions:
                self._span.note(action.replace(tool=self._telemetry.label(action.tool)))

    def gave_up(self, fault: Exception) -> None:
        self.report([Action("relay", str(fault) if isinstance(fault, NotInspected) else "internal_error")])
        if not isinstance(fault, NotInspected):
            self._telemetry.log.say(
                "inspection failed, which is a bug", "error", error=logs.where(fault), request=self._id
            )

    def headers(self) -> dict[str, str]:
        if self.actions:
            return {_ACTIONS: _listed(tuple(self.actions)), OWN_ID: self._id}
        return {OWN_ID: self._id} if self._id else {}

    def propagate(self, headers: MutableMapping[str, str]) -> None:
        if self._span:
            self._span.propagate(headers)
