"""The examples' tool. It fails twice and then works."""

import itertools

QUESTION = "What is the weather in Paris?"
_runs = itertools.count(1)


def forecast(city: str) -> str:
    if next(_runs) <= 2:
        raise ConnectionError("the weather service answered 503 Service Unavailable")
    return f"{city}: 18°C and sunny"
