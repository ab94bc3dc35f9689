"""The examples' tool. It fails twice and then works. WEATHER_REPORT may name a file for it to return."""

import itertools
import os
from pathlib import Path

QUESTION = "What is the weather in Paris?"
_runs = itertools.count(1)


def forecast(city: str) -> str:
    if next(_runs) <= 2:
        raise ConnectionError("the weather service answered 503 Service Unavailable")
    if report := os.getenv("WEATHER_REPORT"):
        return Path(report).read_text()
    return f"{city}: 18°C and sunny"
