"""Copies of bodies as they pass, for a recording."""

import zlib
from collections.abc import Mapping
from typing import Any

from aiohttp import StreamReader, web


class MessageCopy:
    """A request or reply. Past `most` bytes, only its body's size and checksum are kept."""

    def __init__(self, most: int, headers: Mapping[str, str] = {}, body: bytes = b"", status: int = 0) -> None:
        self._most, self.headers, self.status = most, headers, status
        self.body, self.size, self.checksum = bytearray(), 0, 0
        self.add(body)

    def add(self, chunk: bytes) -> bytes:
        self.size, self.checksum = self.size + len(chunk), zlib.crc32(chunk, self.checksum)
        if self.is_kept:
            self.body += chunk
        else:
            self.body.clear()
        return chunk

    @property
    def is_kept(self) -> bool:
        return self.size <= self._most

    def has_body_of(self, other: "MessageCopy") -> bool:
        return (self.size, self.checksum) == (other.size, other.checksum)


class CopyingReader:
    """Stands in for an answer's content."""

    def __init__(self, content: StreamReader, copy: MessageCopy) -> None:
        self._content, self._copy = content, copy

    async def read(self) -> bytes:
        return self._copy.add(await self._content.read())

    def read_nowait(self) -> bytes:
        return self._copy.add(self._content.read_nowait())

    async def readany(self) -> bytes:
        return self._copy.add(await self._content.readany())

    def __getattr__(self, name: str) -> Any:
        return getattr(self._content, name)


REPLY_COPY = web.RequestKey("reply_copy", MessageCopy)  # of what the client gets; set only while recording
