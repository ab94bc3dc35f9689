"""Keeping credentials out of a recording.

They are found by where they stand: in a header, in a URL, or under a key with a telling name. That key may also
be in JSON inside a string, in text that isn't JSON, or split over a stream's events. Each one that is found is also
removed wherever else it appears, as when a provider quotes a key in its error.
"""

import re
from collections.abc import Iterator, Mapping
from itertools import accumulate, pairwise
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
_NAMES = (
    r"(?:authorization|authentication|(?<![a-z])auth|headers|(?:api|access|private|secret|subscription)[-_]?keys?|token"
    r"|secrets?|passwords?|passwd|passphrase|cookies?|credentials?|connection_?string)"
)
_SECRET_KEY = re.compile(f"{_NAMES}$", re.IGNORECASE)
_ASSIGNED = r"""\\*+["']?(?:: ?\w{1,20}(?= =))?[ \t]{0,80}+(?::=|=>|[:=])\s{0,80}+"""
_IN_MARKUP = r"""(?:["']?>|</arg_key>\s{0,9}<arg_value>)\s{0,9}"""
# A value in JSON, code, YAML, a header, a query or a call's markup. Its closing quote or bracket may be missing.
_KEY_AND_VALUE = re.compile(
    rf"""{_NAMES}(?:{_IN_MARKUP}([^<\n]++)|{_ASSIGNED}"""
    r"""(?:\\++"([^\n]*?)(?:\\"|$)|"((?:[^"\\\n]|\\.)*+)|'((?:[^'\\\n]|\\.)*+)|[{\[]([^}\]]*+)|([^\r\n]++)))""",
    re.IGNORECASE | re.MULTILINE,
)
# A secret may equal a word of the JSON around it, which must stay readable.
_AS_DATA = r"""(?<!":)(?<!": )(?<!"type":")(?<!"type": ")(?<!"role":")(?<!"role": ")%s(?!"\s?:)"""
_STREAMED = ("arguments", "partial_json", "delta", "content", "text", "thinking", "reasoning", "reasoning_content")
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
        text = self._without_split_secrets(text)
        return _EVENT_DATA.sub(lambda found: found[1] + self._json(found[2]), text)

    def without_known(self, text: str) -> str:
        for secret in sorted(self._known, key=len, reverse=True):
            for spelling in filter(text.__contains__, {secret, secret.replace("/", "\\/")}):
                text = re.sub(_AS_DATA % re.escape(spelling), REDACTED, text)
        return text

    def _json(self, text: str) -> str:
        try:
            value = exact_json.loads(text.removeprefix("\ufeff"))
        except exact_json.UNREADABLE:
            return self._text(text)
        before, value = self._removed, self._value(value, "", False)
        return text if self._removed == before else exact_json.dumps(value)

    def _text(self, text: str) -> str:
        return self._in_pieces([text])[0]

    def _in_pieces(self, pieces: list[str]) -> list[str]:
        """The pieces of one text, each without its share of any secret."""
        text, spans = "".join(pieces), []
        for found in _KEY_AND_VALUE.finditer(text):
            if (group := found.lastindex or 0) and found[group] and REDACTED not in found[0]:
                # In prose or code the value may be an ordinary word, as in "password: required".
                self._remove(found[group], everywhere=not found[group].replace("_", "").isalpha())
                spans.append(found.span(group))
        for secret in self._known if len(pieces) > 1 else ():
            spans += (found.span() for found in re.finditer(re.escape(secret), text))
        if not spans:
            return pieces
        shown = list(text)
        for start, end in sorted(spans, reverse=True):
            shown[start:end] = [REDACTED, *[""] * (end - start - 1)]
        return ["".join(shown[start:end]) for start, end in pairwise(accumulate(map(len, pieces), initial=0))]

    def _without_split_secrets(self, stream: str) -> str:
        events = {found.start(): exact_json.as_object(found[2]) for found in _EVENT_DATA.finditer(stream)}
        holders: dict[str, list[tuple[int, dict[str, Any]]]] = {}
        for place, event in events.items():
            for holder in _objects_in(event):
                for key in _STREAMED:
                    holders.setdefault(key, []).extend([(place, holder)] * isinstance(holder.get(key), str))
        changed = set()
        for key, each in holders.items():
            for (place, holder), piece in zip(each, self._in_pieces([one[key] for _, one in each]), strict=True):
                if piece != holder[key]:
                    holder[key] = piece
                    changed.add(place)
        return _EVENT_DATA.sub(
            lambda found: found[1] + exact_json.dumps(events[found.start()]) if found.start() in changed else found[0],
            stream,
        )

    def _value(self, value: Any, key: str, is_secret: bool) -> Any:
        if isinstance(value, list):
            return [self._value(one, key, is_secret) for one in value]
        if isinstance(value, dict):
            # A schema's parameter that is called `password` is no password, and a model's token is none either.
            named = "logprob" not in value
            is_schema = key == "properties" and all(isinstance(one, dict | bool) for one in value.values())
            names_value = _is_secret(str(value.get("name", "")))  # as in a list of variables or headers
            secret = {name for name in value if named and not is_schema and _is_secret(name)} | (
                {"value"} if names_value else set()
            )
            as_server = {"url": "server_url"} if key == "mcp_servers" else {}
            return {
                name: self._value(one, as_server.get(name) or name, is_secret or name in secret)
                for name, one in value.items()
            }
        if is_secret and type(value) is int:  # such as a PIN
            value = str(value)
        if not isinstance(value, str) or not value:
            return value
        if is_secret:
            return self._remove(value, everywhere=bool(_SECRET_HEADER.search(key)) or _is_secret(key))
        if key.lower().endswith(("url", "endpoint")) and (found := _SERVER_URL.fullmatch(value)):
            url = self.url(value, everywhere=key == "server_url")  # another URL's query may hold ordinary words
            if key == "server_url" and found["rest"]:  # hosted servers put a key in the path
                return f"{found['scheme']}{found['host']}/{self._remove(found['rest'], len(found['rest']) > 20)}"
            return url
        return self._json(value) if value.lstrip().startswith(("{", "[")) else self._text(value)

    def _remove(self, value: str, everywhere: bool = True) -> str:
        self._removed += 1
        pairs = (part for part in re.split(r"[&;]", value) if not part.startswith("api-version="))
        for part in (*pairs, *[value] * ("=" not in value)) if everywhere else ():
            for one in (part, unquote(part)):
                word = re.sub(r"^\s*(\w+ +|[\w.-]+=(?=[^=]))", "", one)  # after `Bearer ` or `key=`
                if len(word) >= _SHORTEST and len(self._known) < _MOST_SECRETS:
                    self._known[word] = None
        return REDACTED


def _is_secret(key: str) -> bool:
    return bool(_SECRET_KEY.search(key))


def _objects_in(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _objects_in(inner)
