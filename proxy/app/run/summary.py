"""What the proxy did during a run, in a few lines."""

import json
from contextlib import closing
from http.client import HTTPConnection, HTTPException

from yarl import URL

from proxy.dialects.base import Json
from proxy.server.options import TOKEN_HEADER

_COUNTS = {
    "requests": "model requests",
    "as_they_were": "calls unchanged",
    "rescued": "rescued",
    "given_up": "given up",
}
_RARER_COUNTS = {
    "failed_results": "failed tool results",
    "reprompts": "re-prompts",
    "replays": "replays",
    "loops": "calls in a loop",
    "gateway_calls": "gateway calls",
}


def summary(ops_url: str, token: str) -> list[str]:
    try:
        with closing(HTTPConnection(URL(ops_url).host or "", URL(ops_url).port, timeout=5)) as connection:
            connection.request("GET", "/status", headers={TOKEN_HEADER: token.encode()})
            return _in_words(json.load(connection.getresponse()))
    except (OSError, HTTPException):
        return ["the proxy stopped before the command did"]


def _in_words(status: Json) -> list[str]:
    counts, upstreams = status["summary"][status["mode"]], status["upstreams"]
    if not (counts["requests"] or counts["gateway_calls"] or any(one["requests"] for one in upstreams)):
        unused = "no request went through the proxy; a base URL in the command's own code or settings bypasses it"
        if status["totals"].get("error"):
            unused = "the proxy refused every request, for a wrong route or a missing TOOLMEND_TOKEN"
        return [unused, *status["notices"]]
    shown = _COUNTS | {key: words for key, words in _RARER_COUNTS.items() if counts[key]}
    figures = ", ".join(f"{words}: {counts[key]}" for key, words in shown.items())
    lines = [f"in shadow mode nothing was changed; {figures}" if status["mode"] == "shadow" else figures]
    lines += [
        f"{one['url']} failed {one['failures']} of {one['requests']} requests" for one in upstreams if one["failures"]
    ]
    return [*lines, *status["notices"]]
