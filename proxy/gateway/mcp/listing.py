"""What a relayed answer tells the catalog: a list of tools, or that the list has changed."""

from proxy.core.policy.mcp_names import gateway_name
from proxy.dialects.base import object_of
from proxy.dialects.document import read_json
from proxy.gateway.mcp.messages import LIST_CHANGED, tools_in
from proxy.http import sse
from proxy.state.mcp_catalog import McpCatalog


class ListReader:
    """It is made before the request is sent, so it can tell a list that a change has overtaken."""

    def __init__(self, catalog: McpCatalog, server: str, is_list: bool, max_bytes: int) -> None:
        self._catalog, self._server, self._is_list, self._max_bytes = catalog, server, is_list, max_bytes
        self._changes = catalog.changes(server)
        self._splitter, self._body = sse.Splitter(), bytearray()

    def feed_events(self, chunk: bytes) -> None:
        if len(self._splitter.pending) > self._max_bytes:
            self._splitter = sse.Splitter()
        for _, data in self._splitter.feed(chunk):
            if data:
                self._read(data)

    def feed_json(self, chunk: bytes) -> None:
        if self._is_list and len(self._body) <= self._max_bytes:
            self._body += chunk
            if self._body[-16:].rstrip().endswith(b"}"):
                self._read(bytes(self._body))

    def _read(self, data: bytes) -> None:
        if not self._is_list and b"list_changed" not in data:
            return
        message = object_of(read_json(data))
        if message.get("method") == LIST_CHANGED:
            self._catalog.list_changed(self._server)
        elif self._is_list:
            current = self._changes == self._catalog.changes(self._server)
            for tool, listed in tools_in(message).items():
                self._catalog.note(gateway_name(self._server, tool), listed if current else listed.unannotated())
