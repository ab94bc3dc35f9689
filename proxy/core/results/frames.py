"""Stack frames in a result: whether it is a stack trace, and what it says without them."""

import re

from proxy.core import exact_json

_MAX_LINE = 500  # characters of a line that are read
_PYTHON_FRAME = re.compile(r'\s+File ".*", line \d+, in \S')
# A frame names a place in code. A line such as "at least one item" or "at items[3].colour" is a detail, and stays.
_OTHER_FRAME = re.compile(
    r"\s+at .*[./\\:][A-Za-z_][\w-]*:\d+(?::\d+)?\)?\s*$"  # JavaScript
    r"|\s+at (?:async |new )?[\w$/]+\.[\w$<>`/.\[\]]+ ?\(.*\)(?: in .*:line \d+| ~?\[.*\])?\s*$"  # the JVM and .NET
    r"|\s+from \S+:\d+:in |\t/\S+\.go:\d|#\d+ /\S+\(\d+\): "  # Ruby, Go and PHP
    r"|\s*\.\.\. \d+ (?:more|common frames omitted)\s*$|\s*\[Previous line repeated"
)
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"', re.DOTALL)


def is_stack_trace(text: str) -> bool:
    """It opens as one, or is mostly frames. A report that quotes a few frames is none."""
    first_line = text[:_MAX_LINE].lstrip().partition("\n")[0]
    return first_line.endswith("Traceback (most recent call last):") or 2 * len(without_frames(text)) <= len(text)


def without_frames(text: str) -> str:
    """Every other line stays as it is, and JSON stays JSON."""
    if text.lstrip()[:1] in ("{", "[", '"'):
        try:
            exact_json.loads(text)
        except exact_json.UNREADABLE:
            return _from_lines(text)
        return _JSON_STRING.sub(_from_string, text)
    return _from_lines(text)


def _from_string(found: re.Match[str]) -> str:
    if "\\n" not in found[0]:
        return found[0]
    given = exact_json.loads(found[0])
    short = _from_lines(given)
    return found[0] if short == given else exact_json.dumps(short)


def _from_lines(text: str) -> str:
    kept: list[str] = []
    first_frame, source_indent = None, None
    for line in text.split("\n"):
        if _PYTHON_FRAME.match(line, 0, _MAX_LINE):
            source_indent = " " * (len(line) - len(line.lstrip()) + 2)
        elif not (source_indent and line.startswith(source_indent)):
            source_indent = None
            if not _OTHER_FRAME.match(line, 0, _MAX_LINE):
                kept.append(line)
                continue
        first_frame = len(kept) if first_frame is None else first_frame
    if first_frame is None:
        return text
    gone = len(text) - len("\n".join(kept))
    kept.insert(first_frame, f" […{gone} characters cut…]")
    return min(text, "\n".join(kept), key=len)
