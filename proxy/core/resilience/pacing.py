"""How long a call waits: before another attempt, or for room under its rate."""

from proxy.core.frozen import Value
from proxy.core.policy.settings import Retry
from proxy.core.policy.units import Rate


def backoff(retry: Retry, failed: int, jitter: float, asked: float = 0) -> float:
    """Seconds after `failed` attempts. `jitter` is from 0 to 1, and `asked` is the tool's own retry-after."""
    full = min(retry.wait * retry.multiplier ** (failed - 1), retry.max_wait)
    return max(full * (1 + jitter) / 2, min(asked, retry.max_wait))


class Bucket(Value, frozen=True):
    used: float = 0
    at: float = 0


def take(bucket: Bucket, rate: Rate, now: float) -> tuple[Bucket, float]:
    """The bucket after one call, and how long to wait if there is no room for it."""
    per_second = rate.calls / rate.seconds
    used = max(bucket.used - (now - bucket.at) * per_second, 0)
    if used + 1 > rate.calls:
        return bucket, (used + 1 - rate.calls) / per_second
    return Bucket(used + 1, now), 0
