"""Whether a result is a success, the tool's failure or the caller's mistake.

Structure and position decide, never a word somewhere: a text is an error only if it starts as one, or is
JSON that holds an error and little else. Only then do its words say whose fault it was.
"""

import re
from decimal import Decimal
from typing import Any

from proxy.core.calls.syntax import JsonReader, Unreadable, number
from proxy.core.errors import is_server_trouble
from proxy.core.policy.settings import Patterns, ToolRules
from proxy.core.results import error_patterns, workspace
from proxy.core.results.frames import is_stack_trace, without_frames
from proxy.core.results.wrappers import unwrapped
from proxy.core.values import Outcome, ResultReading, ToolResult, ToolSet

EDGE = 1000  # how much of each end of a result is read
MAX_PARSED = 8000
MAX_BARE = 240
MAX_FRAMES = 4  # one library's frame may be around another's
OK = ResultReading(Outcome.OK)

_ERROR_KEYS = ("error", "errors", "exception", "errormessage", "errormessages", "errormsg", "fault", "err")
_MESSAGE_KEYS = (*_ERROR_KEYS, "message", "msg", "errmsg", "submsg", "detail", "reason", "description", "info")
_STATUS_KEYS = ("status", "statuscode", "httpstatus", "httpcode", "code", "errorcode", "errcode", "cod")
_ENVELOPE = {
    *_MESSAGE_KEYS,
    *_STATUS_KEYS,
    *("ok", "success", "iserror", "statustext", "title", "type", "instance", "details", "errortype"),
    *("headers", "body", "url", "path", "method", "timestamp", "requestid", "traceid", "retryafter", "retryable"),
    *("jsonrpc", "stack", "stacktrace", "traceback", "extensions", "documentationurl", "hint", "tool", "cause"),
    *("object", "global", "fields", "debugid", "moreinfo", "docurl", "subcode", "correlationid", "errordescription"),
    *("responsemetadata", "text", "response", "infocode"),
}
_VERDICT_KEYS = ("ok", "success", "status", "code", "errcode", "ret")
_PROGRAM_KEYS = {"stdout", "stderr", "exitcode", "returncode", "passed", "failures"}
_SIGNAL = re.compile(
    r"""["'](?:err|is_?error|ok["']|success|status|http_?[sc]|code["']|exception|detail["']|message["']|msg["']|fault["']|text["']"""
    r"""|loc["']|result["']: ?["'])""",
    re.IGNORECASE,
)
_LONG_ERROR = re.compile(r"""\{\s*(?:["']\w+["']\s*:\s*(?:false|"error"),\s*)?["']error["']\s*:\s*["']\w""")
_FAILED = ("error", "fail", "failed", "failure", "ng", "over_query_limit", "request_denied", "invalid_request")
_FINE = ("ok", "none", "null", "success", "no error", "false", "0")


def read_result(text: str, layers: int = 3) -> ResultReading:
    head = text[:EDGE].lstrip()
    if not head:
        return OK
    if inner := unwrapped(text):
        if inner.failed:
            return ResultReading(_blame(inner.text[: 2 * EDGE]), about_tool=True, flagged=True)
        return read_result(inner.text, layers - 1) if layers and not head.startswith("{") else OK
    ends = head if len(text) <= EDGE else f"{head}\n{text[-EDGE:].rstrip()}"
    if head[0] in '{["' and not error_patterns.OPENING.match(head):
        if len(text) > MAX_PARSED:
            return _failed(_gist(text)) if _LONG_ERROR.match(head) else OK
        return _read_json(text, layers) if layers and (head[0] == '"' or _SIGNAL.search(text)) else OK
    if error_patterns.FRAMED_MISTAKE.match(head):
        return ResultReading(Outcome.BAD_ARGUMENTS, about_tool=True)
    if error_patterns.FRAMED_FAILURE.match(head):
        return ResultReading(Outcome.TOOL_FAILURE, about_tool=True)
    if error_patterns.FRAME.match(head):
        return ResultReading(_blame(ends), about_tool=True)
    if error_patterns.OPENING.match(head) or _has_error_suffix(ends[-80:]):
        return OK if _is_document(head) else ResultReading(_blame(_gist(text)), about_tool=_says_it_did_not_run(head))
    if head[0] == "<":
        page = len(text) < MAX_PARSED and error_patterns.HTML_ERROR.search(head)
        culprit = "bad request" if re.search(r">\w+:(?:Client|Sender)\b", head) else "server"  # as a SOAP fault says
        return ResultReading(_blame(f"{culprit} {head}")) if page else OK
    return _read_bare(head.rstrip()) if len(text) <= MAX_BARE else OK


def read_error(text: str) -> ResultReading:
    """For a result that is flagged as an error. The flag doesn't say whose it is, so the words must."""
    reading = read_result(text)
    if reading.outcome is not Outcome.OK:
        return reading.replace(flagged=True)
    return ResultReading(_blame(_ends(text)), flagged=True)


def outcome_of(result: ToolResult, tool: str, rules: ToolRules, toolset: ToolSet) -> Outcome:
    if not rules.classify:
        return Outcome.OK
    if rules.patterns and (matched := _by_patterns(result.text, rules.patterns)):
        return matched
    outcome, about_tool = result.reading.outcome, result.reading.about_tool
    if outcome is Outcome.OK:
        return outcome
    # A file that holds an error ends in a newline, and a tool's own error doesn't.
    may_be_output = not about_tool or (result.text.endswith("}\n") and workspace.reads_files(tool))
    return Outcome.OK if may_be_output and workspace.shows_errors(tool, rules, toolset) else outcome


def certainly_failed(text: str, reading: ResultReading, patterns: Patterns | None) -> bool:
    """For a result that was read as an error. Words alone prove nothing, since data can have the same ones."""
    if reading.flagged or (patterns and _by_patterns(text, patterns)):
        return True
    head = text[:EDGE].lstrip()
    return bool(head.startswith("<") and error_patterns.HTML_ERROR.search(head)) or is_stack_trace(text)


def clearly_succeeded(text: str, outcome: Outcome) -> bool:
    """Stricter than `ok`, which is also what a result in doubt gets."""
    head = text[:EDGE].strip()
    if outcome is not Outcome.OK or head in ("", "null", "None", "undefined", "{}", "[]", '""'):
        return False
    # A bare message or a page, with no receipt in it, must say in words that all went well.
    if error_patterns.NO_RECEIPT.match(head) and not error_patterns.SUCCESS.search(head):
        return False
    # Some libraries send an exception's message and nothing else, so mere words prove nothing either.
    if not error_patterns.RECEIPT.match(head) and not _says_success(head):
        return False
    head = error_patterns.NOTHING_TO_REPORT.sub("", head)
    return not (error_patterns.DOUBT.search(head) or error_patterns.OUTAGE.search(head))


def is_callers_connection(text: str) -> bool:
    """Whether a failure is that of the agent's own connection or session, as when its stdio server has died."""
    ends = _ends(text)
    return bool(error_patterns.LOST_SESSION.search(ends) or error_patterns.CLOSED_CONNECTION.search(ends))


def retry_after(text: str) -> float:
    found = error_patterns.RETRY_AFTER.search(text, 0, EDGE) or error_patterns.RETRY_AFTER.search(text[-EDGE:])
    if not found:
        return 0
    unit = "ms" if found[1] else (found[3] or "").lower()
    return float(found[2]) * {"ms": 0.001, "mil": 0.001, "m": 60, "": 1}[unit]


def _ends(text: str) -> str:
    return text if len(text) <= 2 * EDGE else f"{text[:EDGE]}\n{text[-EDGE:]}"


def _gist(error: str) -> str:
    """Both its ends. The frames of a long traceback go first, since they would hide the exception that follows."""
    hidden = len(error) > 2 * EDGE and "Traceback" in error[:EDGE]
    return _ends(without_frames(error) if hidden else error).strip()


def _by_patterns(text: str, patterns: Patterns) -> Outcome | None:
    ends = _ends(text)
    for outcome in (Outcome.OK, Outcome.BAD_ARGUMENTS, Outcome.TOOL_FAILURE):
        if any(pattern.search(ends) for pattern in getattr(patterns, outcome.value)):
            return outcome
    return None


def _has_error_suffix(tail: str) -> bool:
    return tail.rstrip().endswith(error_patterns.SUFFIXES) and bool(error_patterns.SUFFIX.search(tail))


def _says_success(head: str) -> bool:
    inner = unwrapped(head)
    return bool(error_patterns.SUCCESS.search(error_patterns.PYTHON_QUOTED.sub("", inner.text if inner else head)))


def _is_document(head: str) -> bool:
    """An article whose title is an error: its next paragraph is prose, where an error would have frames."""
    if re.search(r"\bRFC \d|^[^\n]{0,60} (?:means|indicates) that", head[:200]) and "://" not in head:
        return True
    title, gap, rest = head.partition("\n\n")
    if not gap or "\n" in title or error_patterns.SUFFIX.search(head):
        return False
    return bool(re.match(r"#|(?:This|The|An?|If|When|Symptoms|Causes?)\b.{80}", rest))


def _says_it_did_not_run(head: str) -> bool:
    line = head.partition("\n")[0]
    return bool(error_patterns.NOT_RUN.search(line) and error_patterns.OUTAGE.search(line))


def _read_bare(text: str) -> ResultReading:
    """A library that sends just an exception's message leaves only the words to go by."""
    unquoted = re.sub(r"[\"“「][^\"”」]*[\"”」]", '""', text)
    if "\n" in unquoted or not error_patterns.BARE_TROUBLE.search(unquoted) or error_patterns.NOT_TROUBLE.search(text):
        return OK
    return ResultReading(_blame(text), about_tool=_says_it_did_not_run(text))


def _blame(text: str) -> Outcome:
    """Whose fault a known error is. One that says next to nothing is the tool's, as the arguments were valid."""
    for _ in range(MAX_FRAMES):
        rest = error_patterns.LEAD.sub("", text, 1)
        if error_patterns.FRAMED_MISTAKE.match(rest):
            return Outcome.BAD_ARGUMENTS
        if not (frame := error_patterns.FRAME.match(rest)):
            break
        text = rest[frame.end() :]
    text = error_patterns.ADVICE.split(text, 1)[0]
    if error_patterns.LOST_SESSION.search(text):
        return Outcome.TOOL_FAILURE
    if text.startswith("Traceback"):
        text = "\n".join([line for line in text.splitlines() if line[:1].strip()][-3:])
    text = error_patterns.SUFFIX.sub("", text.removesuffix(" Please try again."))
    if status := error_patterns.STATUS.search(text):
        return _by_status(int(status[status.lastindex or 0]), text)
    if error_patterns.OUTAGE_FIRST.search(text):
        return Outcome.TOOL_FAILURE
    mistake, outage = error_patterns.MISTAKE.search(text), error_patterns.OUTAGE.search(text)
    if mistake and outage and mistake[0].endswith(("Error", "Exception")):
        mistake = error_patterns.MISTAKE.search(text, mistake.end())
    vague = len(re.findall(r"[a-zA-Z]{2,}|[^\x00-\x7f]{2}", re.sub(r"\b\w*(?:Error|Exception)", "", text))) < 3
    # A code such as `is_archived` is short, but specific.
    vague &= not re.fullmatch(r"[a-z]+_(?!error)[a-z]+", text)
    vague |= bool(re.fullmatch(r"[\s:]*(?:Error: )?'\w+'\s*", text))  # all that a KeyError says
    broken = not mistake and (outage or vague or error_patterns.MACHINERY.search(text.replace("_", " ")))
    return Outcome.TOOL_FAILURE if broken else Outcome.BAD_ARGUMENTS


def _by_status(status: int, text: str) -> Outcome:
    limited = status == 403 and "rate limit" in text.lower()
    return Outcome.TOOL_FAILURE if is_server_trouble(status) or limited else Outcome.BAD_ARGUMENTS


def _failed(text: str, status: int | None = None) -> ResultReading:
    outcome = _by_status(status, text) if status else _blame(text)
    own_code = re.search(r"Traceback|(?:Command|Execution) (?:timed out|failed)", text)
    return ResultReading(outcome, about_tool=bool(not own_code and (status or error_patterns.OUTAGE.search(text))))


def _read_json(text: str, layers: int) -> ResultReading:
    try:
        value = (reader := JsonReader(text)).value()
    except Unreadable:
        return OK
    if isinstance(value, str) and reader.peek():
        return _read_bare(text) if len(text) <= MAX_BARE else OK  # a sentence that starts with a quoted word
    if isinstance(value, list) and value and isinstance(first := value[0], dict):
        if {"loc", "msg", "type"} <= first.keys() or {"code", "path", "message"} <= first.keys():
            issue = "loc" in first or isinstance(first["path"], list)
            return ResultReading(Outcome.BAD_ARGUMENTS) if issue else OK
        value = first if len(value) == 1 and (first.get("type") == "text" or _is_error_alone(first)) else None
    if isinstance(value, str):
        return read_result(value, layers - 1)
    if not isinstance(value, dict):
        return OK
    if value.get("type") in ("text", "input_text") and isinstance(value.get("text"), str):
        return read_result(value["text"], layers - 1)
    if value.keys() == {"result"} and isinstance(said := value["result"], str) and _starts_as_error(said):
        return read_result(said, layers - 1)  # how Google ADK sends a string
    if value.keys() == {"error", "response"} and not value["error"]:  # an API hub's envelope around the service's reply
        said = value["response"]
        if isinstance(said, str) and _starts_as_error(said):
            return read_result(said, layers - 1)
        value = said if isinstance(said, dict) else value
    return _read_object({re.sub("[_-]", "", key.lower()): inner for key, inner in value.items()}, text)


def _starts_as_error(text: str) -> bool:
    return text.startswith("{") or bool(error_patterns.FRAME.match(text) or error_patterns.OPENING.match(text))


def _is_error_alone(fields: dict[str, Any]) -> bool:
    return len(fields) <= 3 and bool(fields.keys() & {"error", "errorCode"}) and "id" not in fields


def _is_quantity(value: object) -> bool:
    """Under `error` that is a count or a margin of error. A string of digits alone may be a code, and is not one."""
    if isinstance(value, list):
        return all(map(_is_quantity, value))
    return type(value) in (int, Decimal) or (isinstance(value, str) and isinstance(number(value), Decimal))


def _read_object(fields: dict[str, Any], text: str) -> ResultReading:
    if fields.keys() & _PROGRAM_KEYS:
        return OK
    foreign = [key for key, value in fields.items() if not _is_envelope(key) and not _is_empty(value)]
    if "jsonrpc" in fields or fields.keys() >= {"result", "error"} or fields.keys() == {"code", "id", "message"}:
        foreign = [key for key in foreign if key != "id"]
    foreign = [key for key in foreign if key != "result" or str(fields[key]).lower() not in _FAILED]
    error = next((fields[key] for key in _ERROR_KEYS if fields.get(key)), None)
    stated = bool(error) and not (isinstance(error, str) and error.lower() in _FINE) and not _is_quantity(error)
    status = _status(fields) or (_status(error) if isinstance(error, dict) else None)
    flagged = fields.get("ok") is False or fields.get("success") is False or fields.get("iserror") is True
    flagged |= fields.get("error") is True
    said = " ".join(
        str(fields[key]) for key in fields if key in _MESSAGE_KEYS or key in ("code", "errorcode", "content", "type")
    )
    if not foreign:
        coded = any(fields.get(key) not in (None, 0, "0", "", 200) for key in ("errcode", "errorcode"))
        flagged |= coded or any(str(fields.get(key)).lower() in _FAILED for key in ("status", "result", "object"))
        flagged |= str(fields.get("type")).endswith(("Exception", "Error", "error"))
    else:
        # Beside other data, an error or a status describes that data: a job, an order, a monitored site.
        record = any(key.endswith("id") or key in ("data", "results", "items") for key in foreign)
        leads = next(iter(fields)) in ("error", "status") or (len(foreign) == 1 and "status" not in fields)
        flagged |= fields.get("status") == "error" and bool(said) and not record
        stated &= leads and not record and "error" in fields
        status = status if stated or flagged else None
    if flagged or stated or status:
        validation = isinstance(error, list) and isinstance(error[0], dict) and "loc" in error[0]
        if validation:
            return ResultReading(Outcome.BAD_ARGUMENTS)
        # With an empty message and nothing else, the keys' own names must not be read as the error.
        silent = not foreign and fields.keys() & _MESSAGE_KEYS
        return _failed(_gist(said) if said or silent else text[:EDGE], status)
    if isinstance(fields.get("detail"), list) and len(fields) == 1:
        return _read_json(str(fields["detail"]), 0)
    messages = [fields[key] for key in ("message", "msg", "submsg", "detail", "info") if fields.get(key)]
    fine = any(str(fields.get(key)).lower() in ("true", "0", "200", "ok", "success") for key in _VERDICT_KEYS)
    return _read_bare(" ".join(map(str, messages))[:MAX_BARE]) if messages and not foreign and not fine else OK


def _is_envelope(key: str) -> bool:
    return key in _ENVELOPE or key.startswith(("err", "retry")) or key.endswith(("requestid", "traceid", "logid"))


def _is_empty(value: Any) -> bool:
    """GraphQL answers a failed query with its fields set to null."""
    return value in (None, "", []) or (isinstance(value, dict) and not any(value.values()))


def _status(fields: dict[str, Any]) -> int | None:
    codes = (str(fields.get(key)) for key in _STATUS_KEYS)
    return next((int(code) for code in codes if re.fullmatch(r"[45][0-9][0-9]", code)), None)
