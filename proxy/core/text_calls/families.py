"""The syntaxes in which models write calls: one entry for each family.

Calls in text come as a run, with only wrappers and white space between them. Each call is a `head`, which
may name the tool, and then a body of one of four shapes. `markers` are the words that can start a run.
"""

import re
from enum import Enum

from proxy.core.value import Value


class Body(Enum):
    CALLS = "a JSON object with a name and arguments, or a list of them"
    ARGUMENTS = "a JSON object of arguments"
    TAGS = "one tag for each argument, then a closing tag"
    PYTHON = "name(key=value), or a list of them"


class Tags(Value, frozen=True):
    opener: re.Pattern[str]  # its group `key` names the argument; a group `json` says that the value is JSON
    closer: re.Pattern[str]
    end: re.Pattern[str]  # of the call
    own_lines: bool = False  # the template puts a newline on each side of a value


class Form(Value, frozen=True):
    head: re.Pattern[str]
    body: Body
    tags: Tags | None = None


class Family(Value, frozen=True):
    name: str
    markers: tuple[str, ...]
    wrappers: tuple[str, ...]
    forms: tuple[Form, ...]
    weak_markers: tuple[str, ...] = ()  # also found in ordinary text, so they count only before a declared tool


MAX_HEAD = 256  # no head or tag is longer, so a stream that has this much more has decided
_NAME = r"(?P<name>[\w.:/-]{1,128})"
_KEY = r"(?P<key>[^<>\"'\n]{1,128})"
_S = r"\s{0,16}"
_DSML = r"[｜|]{1,2} ?DSML ?[｜|]{1,2} ?"


def _form(head: str, body: Body) -> Form:
    return Form(re.compile(head), body)


def _tagged(head: str, opener: str, closer: str, end: str, own_lines: bool = False) -> Form:
    tags = Tags(re.compile(r"\s*+" + opener), re.compile(closer), re.compile(r"\s*+" + end), own_lines)
    return Form(re.compile(head), Body.TAGS, tags)


def _deepseek(*words: str) -> tuple[str, ...]:
    """Its tokens use full-width bars and a low block, which some servers turn into ASCII."""
    return tuple(f"<{bar}{word.replace('_', gap)}{bar}>" for word in words for bar in "｜|" for gap in "▁_")


def _pairs(*tags: str) -> tuple[str, ...]:
    return tuple(f"<{slash}{tag}>" for tag in tags for slash in ("", "/"))


_CALL_BEGIN, _SEP = (f"<[｜|]tool[▁_]{word}[｜|]>" for word in ("call[▁_]begin", "sep"))
_DSML_BLOCKS = tuple(
    f"{bar}DSML{bar}{word}" for bar in ("｜", "|", "｜｜") for word in ("function_calls", "tool_calls")
)
_HARMONY_NOTE = r"(?: ?<\|channel\|>| ?<\|constrain\|>| ?(?:commentary|analysis|json|code)){0,6}"

JSON_CALLS = _form(r"(?=\{|\[\s{0,16}\{)", Body.CALLS)
PYTHON_CALLS = _form(rf"(?=(?:\[{_S})?[\w.-]{{1,128}}\()", Body.PYTHON)

FAMILIES = (
    Family(
        "qwen_xml",
        ("<function=", "<seed:tool_call>"),
        _pairs("seed:tool_call"),
        (
            _tagged(
                rf"<function={_NAME}>(?={_S}<)",
                rf"<parameter={_KEY}>",
                "</parameter>",
                r"(?:</function>|(?=</tool_call>))",
                own_lines=True,
            ),
        ),
    ),
    Family(
        "llama",
        ("<|python_tag|>", "<|python_start|>"),
        ("<|python_tag|>", "<|python_start|>", "<|python_end|>", "<|eom_id|>", "<|eot_id|>", "<|eot|>", "</function>"),
        (_form(rf"<function={_NAME}(?:>|=)?{_S}(?=\{{)", Body.ARGUMENTS),),
    ),
    Family(
        "mistral",
        ("[TOOL_CALLS]",),
        ("[TOOL_CALLS]", "</s>"),
        (_form(rf"{_NAME}(?:\[CALL_ID\]\w{{1,40}})?(?:\[ARGS\])?{_S}(?=\{{)", Body.ARGUMENTS),),
    ),
    Family(
        "kimi",
        ("<|tool_calls_section_begin|>", "<|tool_call_section_begin|>", "<|tool_call_begin|>"),
        (
            *(f"<|tool_call{s}_section_{side}|>" for s in ("s", "") for side in ("begin", "end")),
            "<|tool_call_end|>",
        ),
        (_form(rf"<\|tool_call_begin\|>{_S}{_NAME}{_S}<\|tool_call_argument_begin\|>", Body.ARGUMENTS),),
    ),
    Family(
        "deepseek",
        _deepseek("tool_calls_begin", "tool_call_begin"),
        _deepseek("tool_calls_begin", "tool_calls_end", "tool_call_end", "end_of_sentence"),
        (
            _form(rf"{_CALL_BEGIN}function{_SEP}{_NAME}{_S}(?=[`{{])", Body.ARGUMENTS),
            _form(rf"{_CALL_BEGIN}{_S}{_NAME}{_S}{_SEP}", Body.ARGUMENTS),
        ),
    ),
    Family(
        "dsml",
        ("<｜DSML｜", "<|DSML|", "<｜｜DSML｜｜"),
        _pairs(*_DSML_BLOCKS),
        (
            _tagged(
                rf'<{_DSML}invoke name="{_NAME}">(?={_S}<)',
                rf'<{_DSML}parameter name="{_KEY}"(?: string="(?:true|(?P<json>false))")?>',
                rf"</{_DSML}parameter>",
                rf"</{_DSML}invoke>",
            ),
        ),
    ),
    Family(
        "glm",
        (),
        (),
        (
            _tagged(
                rf"{_NAME}(?={_S}(?:<arg_key>|</tool_call>))",
                rf"<arg_key>{_KEY}</arg_key>{_S}<arg_value>",
                "</arg_value>",
                "(?=</tool_call>)",
            ),
        ),
    ),
    Family(
        "harmony",
        ("<|start|>assistant", "<|channel|>commentary to=", "<|channel|>analysis to="),
        ("<|start|>assistant", "<|call|>", "<|end|>"),
        (
            _form(
                rf"(?:<\|channel\|>(?:commentary|analysis) )?to={_NAME}{_HARMONY_NOTE}{_S}<\|message\|>",
                Body.ARGUMENTS,
            ),
        ),
    ),
    Family(
        "invoke_xml",
        ("<minimax:tool_call>", "<function_calls>"),
        _pairs("minimax:tool_call", "function_calls"),
        (
            _tagged(
                rf"<invoke name=[\"']?{_NAME}[\"']?>",
                rf"<parameter name=[\"']?{_KEY}[\"']?(?: string=\"(?:true|(?P<json>false))\")?>",
                "</parameter>",
                "</invoke>",
            ),
        ),
        weak_markers=("<invoke name=",),
    ),
    Family(
        "gemma",
        ("<|tool_call>", "<start_function_call>"),
        (
            *("<|tool_call>", "<tool_call|>", "<|tool_response>", "<turn|>"),
            *("<start_function_call>", "<end_function_call>", "<start_function_response>"),
        ),
        (_form(rf"call:{_NAME}(?=\{{)", Body.ARGUMENTS),),
    ),
    Family("lfm", ("<|tool_call_start|>",), ("<|tool_call_start|>",), (PYTHON_CALLS,)),
    Family(
        "hermes",
        ("<tool_call>", "<tool_calls>", "<|tool_call|>", "<TOOLCALL>", "<longcat_tool_call>"),
        (*_pairs("tool_call", "tool_calls", "TOOLCALL", "longcat_tool_call"), "<|tool_call|>", "<|im_end|>"),
        (JSON_CALLS,),
    ),
)

MARKERS = {marker: family.name for family in FAMILIES for marker in (*family.markers, *family.weak_markers)}
WEAK_MARKERS = tuple(marker for family in FAMILIES for marker in family.weak_markers)
WRAPPERS = tuple(sorted({wrapper for family in FAMILIES for wrapper in family.wrappers}, key=len, reverse=True))
# Gemma's `call:name{` is also a name before a brace, so it is tried before Mistral's.
FORMS = tuple(
    (family.name, form) for family in sorted(FAMILIES, key=lambda one: one.name != "gemma") for form in family.forms
)
