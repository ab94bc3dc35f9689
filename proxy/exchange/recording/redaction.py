"""Keeping credentials out of a recording.

They are found by where they stand: in a header, in a URL, or under a key with a telling name. Each one that is found
is also removed wherever else it appears, as when a provider quotes a key in its error.
"""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from proxy.core import exact_json

REDACTED = "[redacted]"
_SHORTEST = 8  # a shorter value, such as the key "none", would match ordinary words
_MOST_SECRETS = 200
_PUBLIC_HEADER = re.compile(
    r"accept|content-type|user-agent|retry-after|(x-)?request-id|(anthropic|openai)-(version|beta)|x-toolmend-actions",
    re.IGNORECASE,
)
_SECRET_HEADER = re.compile(r"auth|key|token|secret|cookie|password|credential", re.IGNORECASE)
_SECRET_KEY = re.compile(
    r"(authorization|headers|(api|access|private|secret)[-_]?key|[-_]token|[a-z](?-i:Token)|secret|password|cookie"
    r"|credentials?|connection_string)$",
    re.IGNORECASE,
)
_SERVER_URL = re.compile(r"(?P<scheme>https?://)(?:[^/?#]*@)?(?P<host>[^/?#]*)(?P<rest>.*)", re.DOTALL)
_URL_PARTS = re.compile(r"(?<=://)[^/?#@\s]+(?=@)|(?<=\?).+")
_EVENT_DATA = re.compile(r"(?<![^\r\n])(data: ?)([^\r\n]+)")


class Redactor:
    """Give it every part of a recording, and then pass each text through `without_known`."""

    def __init__(self) -> None:
        self._known: dict[str, None] = {}
        self._removed = 0

    def headers(self, headers: Mapping[str, str]) -> dict[str, str]:
        for name, value in headers.items():
            if _SECRET_HEADER.search(name) and name.lower() != "idempotency-key":
                self._remove(value)
        return {name.lower(): value if _PUBLIC_HEADER.fullmatch(name) else REDACTED for name, value in headers.items()}

    def url(self, url: str, everywhere: bool = True) -> str:
        """Without its login and query."""
        return _URL_PARTS.sub(lambda found: self._remove(found[0], everywhere), url)

    def body(self, text: str) -> str:
        """JSON or an event stream. What holds no credential stays as it was written."""
        if text.lstrip("\ufeff \t\r\n").startswith(("{", "[")):
            return self._json(text)
        return _EVENT_DATA.sub(lambda found: found[1] + self._json(found[2]), text)

    def without_known(self, text: str) -> str:
        for secret in sorted(self._known, key=len, reverse=True):
            text = text.replace(secret, REDACTED).replace(secret.replace("/", "\\/"), REDACTED)
        return text

    def _json(self, text: str) -> str:
        try:
            value = exact_json.loads(text.removeprefix("\ufeff"))
        except exact_json.UNREADABLE:
            return text
        before, value = self._removed, self._value(value, "", False)
        return text if self._removed == before else exact_json.dumps(value)

    def _value(self, value: Any, key: str, is_secret: bool) -> Any:
        if isinstance(value, list):
            return [self._value(one, key, is_secret) for one in value]
        if isinstance(value, dict):
            named = key != "properties"  # a schema's parameter that is called `password` is no password
            as_server = {"url": "server_url"} if key == "mcp_servers" else {}
            return {
                name: self._value(one, as_server.get(name) or name, is_secret or (named and _is_secret(name)))
                for name, one in value.items()
            }
        if not isinstance(value, str) or not value:
            return value
        if is_secret:
            return self._remove(value, everywhere=bool(_SECRET_HEADER.search(key)))
        if key.lower().endswith(("url", "endpoint")) and (found := _SERVER_URL.fullmatch(value)):
            url = self.url(value, everywhere=key == "server_url")  # another URL's query may hold ordinary words
            if key == "server_url" and found["rest"]:  # hosted servers put a key in the path
                return f"{found['scheme']}{found['host']}/{self._remove(found['rest'], len(found['rest']) > 20)}"
            return url
        return self._json(value) if key == "arguments" else value

    def _remove(self, value: str, everywhere: bool = True) -> str:
        self._removed += 1
        pairs = (part for part in re.split(r"[&;]", value) if not part.startswith("api-version="))
        for part in pairs if everywhere else ():
            for one in (part, unquote(part)):
                word = re.sub(r"^\s*(\w+ +|[\w.-]+=(?=[^=]))", "", one)  # after `Bearer ` or `key=`
                if len(word) >= _SHORTEST and len(self._known) < _MOST_SECRETS:
                    self._known[word] = None
        return REDACTED


def _is_secret(key: str) -> bool:
    return bool(_SECRET_KEY.search(key))
