"""Log lines, for a terminal or as JSON. Whatever a field holds, a record is one line.

A line is written for every repair, so lines skip the `logging` machinery, which costs more than the repair
does, and those of one turn of the event loop are written together.
"""

import asyncio
import json
import logging
import re
import time
import traceback
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Literal

from proxy.ops.log_writer import LogWriter

Level = Literal["info", "warning", "error"]
_PLAIN = re.compile(r"[\w.:/-]*", re.ASCII)


class Log:
    def __init__(self) -> None:
        self.as_json = False
        self.writer = LogWriter()
        self._lines: list[str] = []

    def say(self, message: str, level: Level = "info", **fields: object) -> None:
        self._add(worded(message, level, fields, self.as_json), [""])
        self.flush()

    def say_soon(self, body: str, requests: Sequence[str]) -> None:
        """One line for each request. `body` comes from `worded`, and the ids must need no quoting."""
        if not self._lines:
            asyncio.get_running_loop().call_soon(self.flush)
        self._add(body, requests)

    def _add(self, body: str, requests: Sequence[str]) -> None:
        line = _stamp(int(time.time()), self.as_json) + body
        if self.as_json:
            self._lines += [f'{line}, "request": "{one}"}}\n' if one else f"{line}}}\n" for one in requests]
        else:
            self._lines += [f"{line} request={one}\n" if one else f"{line}\n" for one in requests]

    def flush(self) -> None:
        lines, self._lines = self._lines, []
        if lines:
            self.writer.write("".join(lines))

    def close(self) -> None:
        self.flush()
        self.writer.finish()

    def take_over_logging(self) -> None:
        """Have libraries' warnings come out in the same form, without their exceptions' messages."""
        log = self

        class Forward(logging.Handler):
            def emit(self, record: logging.LogRecord) -> None:
                fault = {"error": where(record.exc_info[1])} if record.exc_info and record.exc_info[1] else {}
                log.say(record.getMessage().partition("\n")[0], "warning", source=record.name, **fault)

        logging.basicConfig(handlers=[Forward()], level=logging.WARNING, force=True)


@lru_cache(maxsize=1)
def _stamp(second: int, as_json: bool) -> str:
    if as_json:
        return time.strftime('{"time": "%Y-%m-%dT%H:%M:%SZ", ', time.gmtime(second))
    return time.strftime("%H:%M:%S ", time.localtime(second))


def worded(message: str, level: Level, fields: Mapping[str, object], as_json: bool) -> str:
    if as_json:
        return json.dumps({"level": level, "message": message, **fields})[1:-1]
    shown = [f"{key}={value if _PLAIN.fullmatch(str(value)) else json.dumps(value)}" for key, value in fields.items()]
    flag = [] if level == "info" else [level.upper()]
    return " ".join([*flag, message if message.isprintable() else json.dumps(message), *shown])


def where(fault: BaseException) -> str:
    """An exception's type and place. Its message may quote a prompt, so that is left out."""
    frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(fault.__traceback__)]
    return " ".join([type(fault).__name__, *(f"{Path(file).name}:{line}" for file, line in frames[::-1][:4])])
