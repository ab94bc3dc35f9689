"""A token bucket."""

from proxy.core.policy.units import Rate
from proxy.core.value import Value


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
