"""The ids that the proxy puts into histories. docs/formats.md states their released forms."""

import hashlib
import os
import re

from proxy.core.exact_json import encode

REPLAY_PREFIX = "tmr1_"
_REPLAY = re.compile(r"tmr1_(\d\d)_([0-9a-f]{12})_[0-9a-f]{8}")


def digest(*parts: str) -> str:
    return hashlib.blake2b(encode("\0".join(parts)), digest_size=16).hexdigest()


def fresh() -> str:
    """Nine letters or digits, the one form that every provider takes."""
    return os.urandom(5).hex()[:9]


def derived(*parts: str) -> str:
    """Like `fresh`, but the same in every request, so that a healed history keeps its prompt cache."""
    return digest(*parts)[:9]


def origin(call_id: str) -> str:
    """What a call and all its replays have in common."""
    found = _REPLAY.fullmatch(call_id)
    return found[2] if found else digest(call_id)[:12]


def attempt(call_id: str) -> int:
    """1 for a call of the model's, and from 2 up for a replay."""
    found = _REPLAY.fullmatch(call_id)
    return int(found[1]) if found else 1


def replay_id(origin: str, attempt: int, seed: str) -> str:
    return f"tmr1_{attempt:02}_{origin}_{digest(seed, origin)[:8]}"
