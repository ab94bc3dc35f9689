"""A proxy in a child process, for `toolmend run`, `probe` and `demo`.

The child has its own session, so the terminal's signals miss it. It reads its options from standard input, where no
other user can see them, and stops when that pipe closes. So it never outlives its parent, however the parent ends.
"""

import contextlib
import json
import pickle
import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from proxy.core.errors import CommandError
from proxy.server.options import Options


class Addresses(NamedTuple):
    data: str
    ops: str


@contextlib.contextmanager
def own_proxy(options: Options, environment: Mapping[str, str], log: Path) -> Iterator[Addresses]:
    command, pipe = [sys.executable, "-P", "-m", "proxy.app.own_proxy_main"], subprocess.PIPE
    with log.open("ab") as file:
        process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=file, env=environment, start_new_session=True
        )
    with process:  # which closes the pipes, and waits while the proxy finishes any open write
        assert process.stdin and process.stdout
        pickle.dump(options, process.stdin)
        process.stdin.flush()
        if not (addresses := process.stdout.readline()):
            why = log.read_text("utf-8", "replace").strip()
            log.unlink()
            raise CommandError(why or "the proxy did not start")
        yield Addresses(*json.loads(addresses))
