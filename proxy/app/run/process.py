"""Running the command as if nothing stood between it and the shell."""

import os
import signal
import subprocess
import sys

from proxy.app.run.launch import Launch

_PASSED_ON = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2")
_FROM_KEYBOARD = ("SIGINT", "SIGQUIT")


def run_to_end(launch: Launch) -> int:
    """The command's exit status, or minus the signal that killed it. It shares our process group and descriptors."""
    process: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def pass_on(number: int, _: object) -> None:
        if process is None:
            early.append(number)
        elif not (signal.Signals(number).name in _FROM_KEYBOARD and _has_the_terminal()):
            process.send_signal(number)

    # A signal that is ignored, as under nohup, stays so for the command.
    wanted = [one for one in signal.Signals if one.name in _PASSED_ON and signal.getsignal(one) != signal.SIG_IGN]
    before = {one: signal.signal(one, pass_on) for one in wanted}
    try:
        process = subprocess.Popen(launch.command, env=launch.environment, close_fds=False)
        for number in early:
            process.send_signal(number)
        return process.wait()
    finally:
        for one, handler in before.items():
            signal.signal(one, handler)


def _has_the_terminal() -> bool:
    """If so, the command got the key's signal too, and many programs quit at a second Ctrl-C."""
    if sys.platform == "win32":
        return True
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def end_like(status: int) -> int:
    """Die of the command's signal, since a shell stops a script only for a child that Ctrl-C killed."""
    if status >= 0:
        return status
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # ours would replace the command's core file
    if -status != signal.SIGKILL:
        signal.signal(-status, signal.SIG_DFL)
    signal.raise_signal(-status)
    return 128 - status  # a container's first process survives its own signal
