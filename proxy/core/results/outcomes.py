"""Whether a result is a success, the tool's failure or the caller's mistake.

Structure and position decide, never a word somewhere: a text is an error only if it starts as one, or is
JSON that holds an error and little else. Only then do its words say whose fault it was.
"""

import re
from functools import lru_cache
from typing import Any

from proxy.core.calls.syntax import Reader, Unreadable
from proxy.core.model import Outcome, Reading, ToolResult
from proxy.core.results import wording
from proxy.core.settings import MAX_NAME, ToolRules

EDGE = 1000  # how much of each end of a result is read
MAX_PARSED = 8000
MAX_BARE = 240
OK = Reading(Outcome.OK)

_MESSAGE_KEYS = ("error", "errors", "exception", "message", "msg", "errmsg", "errormessage", "detail", "reason")
_STATUS_KEYS = ("status", "statuscode", "httpstatus", "httpcode", "code", "errorcode", "errcode")
_ENVELOPE = {
    *_MESSAGE_KEYS,
    *_STATUS_KEYS,
    *("ok", "success", "iserror", "statustext", "title", "type", "instance", "details", "errortype", "errormsg"),
    *("headers", "body", "url", "path", "method", "timestamp", "requestid", "traceid", "retryafter", "retryable"),
    *("jsonrpc", "stack", "stacktrace", "traceback", "extensions", "documentationurl", "hint", "tool", "cause"),
    *("errordescription", "responsemetadata", "description", "text", "response", "info", "infocode"),
}
_PROGRAM_KEYS = {"stdout", "stderr", "exitcode", "returncode"}
_SIGNAL = re.compile(
    r"""["'](?:err|is_?error|ok["']|success|status|http_?[sc]|code["']|exception|detail["']|message["']|text["']"""
    r"""|loc["'])""",
    re.IGNORECASE,
)
_LONG_ERROR = re.compile(r"""\{\s*(?:["']\w+["']\s*:\s*(?:false|"error"),\s*)?["']error["']\s*:\s*["']\w""")
_FINE = ("ok", "none", "null", "success", "no error", "false", "0")


def read_result(text: str, layers: int = 3) -> Reading:
    head = text[:EDGE].lstrip()
    if not head:
        return OK
    ends = head if len(text) <= EDGE else f"{head}\n{text[-EDGE:].rstrip()}"
    if head[0] in '{["' and not wording.OPENING.match(head):
        if len(text) > MAX_PARSED:
            return _failed(ends) if _LONG_ERROR.match(head) else OK
        return _read_json(text, layers) if layers and (head[0] == '"' or _SIGNAL.search(text)) else OK
    if wording.FRAMED_MISTAKE.match(head):
        return Reading(Outcome.BAD_ARGUMENTS, about_tool=True)
    if wording.FRAMED_FAILURE.match(head):
        return Reading(Outcome.TOOL_FAILURE, about_tool=True)
    if frame := wording.FRAME.match(head):
        return Reading(_blame(ends[frame.end() :]), about_tool=True)
    if wording.OPENING.match(head) or wording.SUFFIX.search(ends[-80:]):
        return OK if _is_document(head) else Reading(_blame(ends), about_tool=_says_it_did_not_run(head))
    if head[0] == "<" and (title := wording.HTML_TITLE.search(head)):
        page = re.match(r"(?:Error |HTTP Status )?[45]\d\d\b[\w :–-]{0,34}\Z|.*\| 5\d\d: ", title[1])
        return Reading(_blame(f"HTTP {title[1]}")) if page and len(text) < MAX_PARSED else OK
    return _read_bare(head.rstrip()) if len(text) <= MAX_BARE else OK


def outcome_of(result: ToolResult, tool: str, rules: ToolRules) -> Outcome:
    if not rules.classify:
        return Outcome.OK
    if rules.patterns:
        text = result.text if len(result.text) <= 2 * EDGE else f"{result.text[:EDGE]}\n{result.text[-EDGE:]}"
        for outcome in (Outcome.OK, Outcome.BAD_ARGUMENTS, Outcome.TOOL_FAILURE):
            if any(pattern.search(text) for pattern in getattr(rules.patterns, outcome.value)):
                return outcome
    outcome, about_tool = result.reading
    return outcome if outcome is Outcome.OK or about_tool or not _runs_code(tool[:MAX_NAME]) else Outcome.OK


def clearly_succeeded(text: str, outcome: Outcome) -> bool:
    """Stricter than `ok`, which is also what a result in doubt gets."""
    head = text[:EDGE].strip()
    if outcome is not Outcome.OK or head in ("", "null", "None", "undefined", "{}", "[]", '""'):
        return False
    head = wording.NO_ERROR.sub("", head)
    if head[:1] in "{[":
        head = re.sub(r"""["'](?!ok["']|success)\w+["']\s*:\s*[Ff]alse""", "", head)
    return not (wording.DOUBT.search(head) or wording.OUTAGE.search(head))


def retry_after(text: str) -> float:
    found = wording.RETRY_AFTER.search(text, 0, EDGE) or wording.RETRY_AFTER.search(text[-EDGE:])
    if not found:
        return 0
    unit = "ms" if found[1] else (found[3] or "").lower()
    return float(found[2]) * {"ms": 0.001, "mil": 0.001, "m": 60, "": 1}[unit]


@lru_cache(maxsize=1024)
def _runs_code(tool: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", "_", tool).lower()
    return bool(wording.CODE_TOOL.search(words))


def _is_document(head: str) -> bool:
    """An article whose title is an error: its next paragraph is prose, where an error would have frames."""
    title, gap, rest = head.partition("\n\n")
    if not gap or "\n" in title or wording.SUFFIX.search(head):
        return False
    return bool(re.match(r"#|(?:This|The|An?|If|When|Symptoms|Causes?)\b.{80}", rest))


def _says_it_did_not_run(head: str) -> bool:
    line = head.partition("\n")[0]
    subject = re.search(r"(?i)sandbox|kernel|container|executor|backend|was not executed|沙箱|サンドボックス", line)
    return bool(subject and wording.OUTAGE.search(line))


def _read_bare(text: str) -> Reading:
    if "\n" in text or (wording.GOOD_NEWS.match(text) and not text.lower().startswith(("no healthy", "no such"))):
        return OK
    if wording.BARE_STATUS.match(text):
        return Reading(_blame(text))
    if wording.BARE_FAILURE.match(text):
        return Reading(Outcome.TOOL_FAILURE, about_tool=_says_it_did_not_run(text))
    return Reading(Outcome.BAD_ARGUMENTS) if wording.BARE_MISTAKE.match(text) else OK


def _blame(text: str) -> Outcome:
    """Whose fault a known error is. One that doesn't say is the tool's, since the arguments were valid."""
    if text.startswith("Traceback"):
        text = "\n".join([line for line in text.splitlines() if line[:1].strip()][-3:])
    if status := wording.STATUS.search(text):
        return _by_status(int(status[1] or status[2]), text)
    if wording.OUTAGE_FIRST.search(text):
        return Outcome.TOOL_FAILURE
    mistake = wording.MISTAKE.search(text)
    if mistake and mistake[0].endswith("Error") and wording.OUTAGE.search(text):
        mistake = wording.MISTAKE.search(text, mistake.end())
    return Outcome.BAD_ARGUMENTS if mistake else Outcome.TOOL_FAILURE


def _by_status(status: int, text: str) -> Outcome:
    limited = status == 403 and "rate limit" in text.lower()
    return Outcome.TOOL_FAILURE if status >= 500 or status in (408, 429) or limited else Outcome.BAD_ARGUMENTS


def _failed(text: str, status: int | None = None) -> Reading:
    outcome = _by_status(status, text) if status else _blame(text)
    own_code = re.search(r"Traceback|Command|Execution", text)
    return Reading(outcome, about_tool=bool(not own_code and (status or wording.OUTAGE.search(text))))


def _read_json(text: str, layers: int) -> Reading:
    try:
        value = Reader(text).value()
    except Unreadable:
        return OK
    if isinstance(value, list) and value and isinstance(first := value[0], dict):
        if {"loc", "msg", "type"} <= first.keys() or {"code", "path", "message"} <= first.keys():
            issue = "loc" in first or isinstance(first["path"], list)
            return Reading(Outcome.BAD_ARGUMENTS) if issue else OK
        value = first if len(value) == 1 and (first.get("type") == "text" or first.keys() == {"error"}) else None
    if isinstance(value, str):
        return read_result(value, layers - 1)
    if not isinstance(value, dict):
        return OK
    if value.get("type") in ("text", "input_text") and isinstance(value.get("text"), str):
        return read_result(value["text"], layers - 1)
    return _read_object({re.sub("[_-]", "", key.lower()): inner for key, inner in value.items()}, text)


def _read_object(fields: dict[str, Any], text: str) -> Reading:
    if fields.keys() & _PROGRAM_KEYS:
        return OK
    foreign = [key for key, value in fields.items() if key not in _ENVELOPE and value not in (None, "", [], {})]
    if "jsonrpc" in fields:
        foreign = [key for key in foreign if key != "id"]
    error = fields.get("error") or fields.get("errors") or fields.get("exception") or fields.get("errormessage")
    stated = bool(error) and not (isinstance(error, str) and error.lower() in _FINE) and type(error) is not int
    status = _status(fields) or (_status(error) if isinstance(error, dict) else None)
    flagged = fields.get("ok") is False or fields.get("success") is False or fields.get("iserror") is True
    flagged |= fields.get("error") is True
    said = " ".join(str(fields[key]) for key in fields if key in _MESSAGE_KEYS or key in ("code", "content", "info"))
    if not foreign:
        coded = any(fields.get(key) not in (None, 0, "0", "", 200) for key in ("errcode", "errorcode"))
        flagged |= coded or str(fields.get("status")).lower() in ("error", "fail", "failed", "failure")
    else:
        # Beside other data, an error or a status describes that data: a job, an order, a monitored site.
        record = any(key.endswith("id") or key in ("data", "results", "items") for key in foreign)
        leads = next(iter(fields)) in ("error", "status") or (len(foreign) == 1 and "status" not in fields)
        flagged |= fields.get("status") == "error" and bool(said) and not record
        stated &= leads and not record and "error" in fields
        status = status if stated or flagged else None
    if flagged or stated or status:
        validation = isinstance(error, list) and isinstance(error[0], dict) and "loc" in error[0]
        return Reading(Outcome.BAD_ARGUMENTS) if validation else _failed(said[: 2 * EDGE] or text[:EDGE], status)
    if not foreign and len(fields) <= 3:
        message = fields.get("detail") or fields.get("message") or fields.get("msg")
        if isinstance(message, list):
            return _read_json(str(message), 0)
        if isinstance(message, str) and fields.keys().isdisjoint(("ok", "success", "status")):
            return _read_bare(message[:MAX_BARE])
    return OK


def _status(fields: dict[str, Any]) -> int | None:
    codes = (str(fields.get(key)) for key in _STATUS_KEYS)
    return next((int(code) for code in codes if re.fullmatch(r"[45][0-9][0-9]", code)), None)
