"""What a client has told its server, and what a server that is started again must be told anew."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from proxy.dialects.base import Json, object_of, text_of
from proxy.gateway.mcp.messages import STATELESS_FROM

_META = "io.modelcontextprotocol/"
_LISTEN, _MAX_LOSSES = "subscriptions/listen", 2


@dataclass
class OpenRequest:
    """A request of the client's, other than a call, that has no response yet."""

    raw: bytes
    message: Json
    is_sent: bool = False
    losses: int = 0  # servers that have died over it


def is_stateless(message: Json) -> bool:
    return text_of(_meta(message).get(f"{_META}protocolVersion")) >= STATELESS_FROM


def _meta(message: Json) -> Json:
    return object_of(object_of(message.get("params")).get("_meta"))


class Session:
    def __init__(self) -> None:
        self.open: dict[Any, OpenRequest] = {}
        self.initialized: bytes | None = None  # the client's notification
        self._initialize: Json | None = None
        self._meta: Json = {}
        self._settings: dict[str, Json] = {}

    def note(self, message: Json) -> None:
        """Of any request of the client's."""
        if is_stateless(message):
            self._meta = {key: value for key, value in _meta(message).items() if key.startswith(_META)}

    def accepted(self, request: Json) -> None:
        method, uri = request["method"], text_of(object_of(request.get("params")).get("uri"))
        if method == "initialize":
            self._initialize = request
        elif method in ("logging/setLevel", "resources/subscribe"):
            self._settings[uri] = request
        elif method == "resources/unsubscribe":
            self._settings.pop(uri, None)

    @property
    def handshake(self) -> Json | None:
        """None if the client's own is still to be answered."""
        is_awaited = any(one.message["method"] in ("initialize", "server/discover") for one in self.open.values())
        return self._initialize or (self.ping if self._meta and not is_awaited else None)

    @property
    def is_stateless(self) -> bool:
        return bool(self._meta) and not self._initialize

    @property
    def ping(self) -> Json:
        if self.is_stateless:  # that revision has no ping
            return {"jsonrpc": "2.0", "method": "server/discover", "params": {"_meta": self._meta}}
        return {"jsonrpc": "2.0", "method": "ping"}

    @property
    def settings(self) -> Iterator[Json]:
        return iter(self._settings.values())

    def lost(self, counts: bool) -> list[Any]:
        """The server has died. These are the ids of the requests that are not sent again, since they may be why."""
        for one in self.open.values():
            one.losses += counts and one.is_sent and one.message["method"] != _LISTEN
            if one.is_sent and one.message["method"] == "tools/call":  # which the layers could not read
                one.losses = _MAX_LOSSES
            one.is_sent = False
        given_up = [request_id for request_id, one in self.open.items() if one.losses >= _MAX_LOSSES]
        for request_id in given_up:
            del self.open[request_id]
        return given_up
