"""A toolmend process that is forked from one which has done the imports, and so starts in a fraction of the time."""

import importlib
import multiprocessing
import os
import signal
import sys

from tests.rig import ROOT

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["proxy.app.cli", "proxy.server.serve", __name__])


def _run(arguments, log, env, timers):
    os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), 2)
    os.chdir(ROOT)
    os.environ.clear()
    os.environ.update(env)
    for name, seconds in timers.items():
        module, _, constant = name.rpartition(".")
        assert constant in vars(importlib.import_module(module)), name
        setattr(sys.modules[module], constant, seconds)
    sys.argv = ["toolmend", *map(str, arguments)]
    raise SystemExit(importlib.import_module("proxy.app.cli").main())


class Forked:
    """It offers what tests use of a Popen. `timers` maps the dotted names of constants to other values."""

    def __init__(self, arguments, log, env, timers):
        self._process = _FORKS.Process(target=_run, args=(arguments, log, env, timers), daemon=True)
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        assert self.poll() is not None, "it is still running"
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)
