"""Log lines, for a terminal or as JSON. Whatever a field holds, a record is one line.

A line is written for every repair, so lines skip the `logging` machinery, which costs more than the repair
does, and those of one turn of the event loop are written together.
"""

import asyncio
import json
import logging
import re
import sys
import time
import traceback
from functools import lru_cache
from pathlib import Path
from typing import Literal

Level = Literal["info", "warning", "error"]
Fields = tuple[tuple[str, object], ...]
_PLAIN = re.compile(r"[\w.:/-]*", re.ASCII)


class Log:
    def __init__(self) -> None:
        self.as_json = False
        self._lines: list[str] = []

    def say(self, message: str, level: Level = "info", **fields: object) -> None:
        self.line(message, level, tuple(fields.items()))
        self.flush()

    def line(self, message: str, level: Level, fields: Fields, request: str = "") -> None:
        """`request` must need no quoting. The line waits for `flush`, or for `soon`."""
        stamp, body = _stamp(int(time.time()), self.as_json), _body(message, level, fields, self.as_json)
        if self.as_json:
            self._lines.append(f'{stamp}{body}, "request": "{request}"}}\n' if request else f"{stamp}{body}}}\n")
        else:
            self._lines.append(f"{stamp}{body} request={request}\n" if request else f"{stamp}{body}\n")

    def soon(self) -> None:
        if len(self._lines) == 1:
            asyncio.get_running_loop().call_soon(self.flush)

    def flush(self) -> None:
        lines, self._lines = self._lines, []
        if lines:
            print("".join(lines), end="", file=sys.stderr, flush=True)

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


@lru_cache(maxsize=1024)
def _body(message: str, level: Level, fields: Fields, as_json: bool) -> str:
    if as_json:
        return json.dumps({"level": level, "message": message, **dict(fields)})[1:-1]
    shown = [f"{key}={value if _PLAIN.fullmatch(str(value)) else json.dumps(value)}" for key, value in fields]
    flag = [] if level == "info" else [level.upper()]
    return " ".join([*flag, message if message.isprintable() else json.dumps(message), *shown])


def where(fault: BaseException) -> str:
    """An exception's type and place. Its message may quote a prompt, so that is left out."""
    frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(fault.__traceback__)]
    return " ".join([type(fault).__name__, *(f"{Path(file).name}:{line}" for file, line in frames[::-1][:4])])
