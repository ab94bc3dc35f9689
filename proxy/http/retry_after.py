"""How long a response asks to be left alone."""

import contextlib
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime


def retry_after(headers: Mapping[str, str]) -> float:
    """In seconds, or 0 if it doesn't say."""
    written = headers.get("Retry-After", "")
    with contextlib.suppress(ValueError, OverflowError):
        if headers.get("Retry-After-Ms", "")[:1].isdigit():
            return float(headers["Retry-After-Ms"]) / 1000
        seconds = float(written) if written[:1].isdigit() else parsedate_to_datetime(written).timestamp() - time.time()
        return max(seconds, 0)
    return 0
