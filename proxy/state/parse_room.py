"""How much of the large requests may be in parsed form, which takes three to twelve times their bytes."""

import asyncio
import ctypes
import gc
import platform

from proxy.ops.request_trace import HUGE

AT_ONCE = 16  # large requests that are being prepared, which includes waits for the store; of huge ones, only one
MAX_KEPT = 32_000_000  # bytes of text, in the requests that wait for the model in parsed form


class ParseRoom:
    def __init__(self) -> None:
        self._large, self._huge = asyncio.Semaphore(AT_ONCE), asyncio.Semaphore(1)
        self._kept = self._freed = 0

    def queue_for(self, size: int) -> asyncio.Semaphore:
        return self._huge if size >= HUGE else self._large

    def keep(self, weight: int) -> bool:
        """Whether a request may stay parsed. If so, it must `leave`."""
        fits = self._kept + weight <= MAX_KEPT
        self._kept += weight if fits else 0
        return fits

    def leave(self, kept: int, freed: int) -> None:
        self._kept -= kept
        self._freed += freed

    def sweep(self) -> None:
        """After a burst, give memory back. glibc keeps what was freed in the middle of its heap until it is asked."""
        if self._freed >= MAX_KEPT and not (self._large.locked() or self._huge.locked()):
            self._freed = 0
            gc.collect()
            if platform.libc_ver()[0] == "glibc":
                ctypes.CDLL(None).malloc_trim(0)
