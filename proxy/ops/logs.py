"""Log lines, for a terminal or as JSON. Whatever a field holds, a record is one line."""

import json
import logging
import re
import sys
import time
import traceback
from pathlib import Path

_log = logging.getLogger("toolmend")
_PLAIN = re.compile(r"[\w.:/-]*", re.ASCII)


class _Lines(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        fields = dict(getattr(record, "fields", {}))
        if record.exc_info and record.exc_info[1]:
            fields["error"] = where(record.exc_info[1])
        message = record.getMessage()
        if self._as_json:
            stamp = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(record.created)) + f".{int(record.msecs):03}Z"
            return json.dumps({"time": stamp, "level": record.levelname.lower(), "message": message, **fields})
        shown = [
            f"{key}={value if _PLAIN.fullmatch(str(value)) else json.dumps(value)}" for key, value in fields.items()
        ]
        level = [] if record.levelno == logging.INFO else [record.levelname]
        stamp = time.strftime("%H:%M:%S", time.localtime(record.created))
        return " ".join([stamp, *level, message if message.isprintable() else json.dumps(message), *shown])


def configure(as_json: bool) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Lines(as_json))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    _log.setLevel(logging.INFO)


def say(message: str, level: int = logging.INFO, **fields: object) -> None:
    _log.handle(_log.makeRecord(_log.name, level, "", 0, message, (), None, extra={"fields": fields}))


def where(fault: BaseException) -> str:
    """An exception's type and place. Its message may quote a prompt, so that is left out."""
    frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(fault.__traceback__)]
    return " ".join([type(fault).__name__, *(f"{Path(file).name}:{line}" for file, line in frames[::-1][:4])])
