"""An event's data does not depend on where the network split it."""

import itertools

import pytest

from proxy.http import sse

pytestmark = pytest.mark.socket_free


def payloads(*chunks):
    splitter = sse.Splitter()
    found = [data for chunk in chunks for _, data in splitter.feed(chunk)]
    return found + [sse.data_of(bytes(splitter.pending))] * bool(splitter.pending.strip())


def test_every_mix_of_line_ends_and_spaces_reads_the_same_whole_and_split():
    for parts in itertools.product((b"\r", b"\n", b" ", b"x", b"data: "), repeat=5):
        stream = b"".join((b"data: ", *parts, b"\n\n"))
        whole = payloads(stream)
        for at in range(1, len(stream)):
            assert payloads(stream[:at], stream[at:]) == whole, stream
