"""The child process of `own_proxy`."""

import json
import os
import pickle
import signal
import sys
import threading

from proxy.app.cli import run_loop
from proxy.core.errors import CommandError
from proxy.server.policy_file import PolicyError
from proxy.server.serve import serve


def _stop_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    options = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    try:
        run_loop(serve(options, lambda *addresses: print(json.dumps(addresses), flush=True)))
    except (CommandError, PolicyError) as error:
        sys.exit(str(error))
