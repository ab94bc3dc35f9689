"""How long to wait before another attempt."""

from proxy.core.policy.settings import Retry


def backoff(retry: Retry, failed: int, jitter: float, asked: float = 0) -> float:
    """Seconds after `failed` attempts. `jitter` is from 0 to 1, and `asked` is the tool's own retry-after."""
    full = min(retry.wait * retry.multiplier ** (failed - 1), retry.max_wait)
    return max(full * (1 + jitter) / 2, min(asked, retry.max_wait))
