"""Sharing out the process's file descriptors, so that the data port can't take them all."""

import contextlib
import sys

_WANTED = 1 << 20
_RESERVED = 96  # for the ops port, the store, the policy file and the event loop


def raise_limit() -> int:
    """Raise the soft limit as far as is allowed, and return it."""
    if sys.platform == "win32":
        return _WANTED
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = min(hard, _WANTED) if hard != resource.RLIM_INFINITY else 10_240  # what macOS takes
    if 0 <= soft < wanted:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            return wanted
    return soft if soft > 0 else _WANTED


def for_data_port(files: int) -> int:
    """A busy connection takes two, its own and the one onwards. A third is for idle ones on either side."""
    return max(8, (files - _RESERVED) // 3)


def for_ops_port(files: int) -> int:
    return max(8, files // 64)
