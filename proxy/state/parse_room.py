"""How much of the large requests may be in parsed form, which takes three to twelve times their bytes."""

import asyncio
import ctypes
import gc
import platform

HUGE = 2_000_000  # bytes
MAX_KEPT = 32_000_000  # bytes of text, in the requests that wait for the model in parsed form


class ParseRoom:
    def __init__(self) -> None:
        self._large, self._huge = asyncio.Lock(), asyncio.Lock()
        self._kept = self._freed = 0

    def queue_for(self, size: int) -> asyncio.Lock:
        """More threads would parse no faster, and each would keep the event loop from the interpreter's lock.
        Huge bodies have a queue of their own, so that nothing else waits for them."""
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
