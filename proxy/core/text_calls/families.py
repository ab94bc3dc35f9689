"""The syntaxes in which models write calls: one entry for each family.

The first form whose head matches is taken, so a family stands above any whose head would match its calls too.
"""

import re

from proxy.core.text_calls.forms import Body, Family, Form, Tags

_NAME = r"(?P<name>[\w.:/-]{1,128})"
_KEY = r"(?P<key>[^<>\"'\n]{1,128})"
_S = r"\s{0,16}"
_DSML = r"[｜|]{1,2} ?DSML ?[｜|]{1,2} ?"


def _form(head: str, body: Body) -> Form:
    return Form(re.compile(head), body)


def _tagged(head: str, opener: str, closer: str, end: str, body: Body = Body.TAGS, **traits: bool) -> Form:
    tags = Tags(re.compile(r"\s*+" + opener), re.compile(closer), re.compile(r"\s*+" + end), **traits)
    return Form(re.compile(head), body, tags)


def _invoked(prefix: str, before: str) -> Form:
    """`invoke` and `parameter` tags with a prefix of their own."""
    return _tagged(
        rf'{before}<{prefix}:invoke name="{_NAME}">(?={_S}<)',
        rf'<{prefix}:parameter name="{_KEY}">',
        f"</{prefix}:parameter>",
        f"</{prefix}:invoke>",
    )


def _deepseek(*words: str) -> tuple[str, ...]:
    """Its tokens use full-width bars and a low block, which some servers turn into ASCII."""
    return tuple(f"<{bar}{word.replace('_', gap)}{bar}>" for word in words for bar in "｜|" for gap in "▁_")


def _pairs(*tags: str) -> tuple[str, ...]:
    return tuple(f"<{slash}{tag}>" for tag in tags for slash in ("", "/"))


def _brackets(*tags: str) -> tuple[tuple[str, str], ...]:
    return tuple((f"<{tag}>", f"</{tag}>") for tag in tags)


def _kimi(side: str, *words: str) -> tuple[str, ...]:
    return tuple(f"<|{side}|>{word}<|sep|>" for word in words)


def _plamo(side: str, *words: str) -> tuple[str, ...]:
    return tuple(f"<|plamo:{side}_tool_{word}:plamo|>" for word in words)


_CALL_BEGIN, _SEP = (f"<[｜|]tool[▁_]{word}[｜|]>" for word in ("call[▁_]begin", "sep"))
_DSML_BLOCKS = tuple(
    f"{bar}DSML{bar}{word}" for bar in ("｜", "|", "｜｜") for word in ("function_calls", "tool_calls", " calls")
)
_HARMONY_NOTE = r"(?: ?<\|channel\|>| ?<\|constrain\|>| ?(?:commentary|analysis|json|code)){0,6}"
_NOT_A_TOOL = r"(?!(?:self|user)<)"  # Glimmer's reasoning and its answer
_MINIMAX = "]<]minimax[>["
_MINIMAX_TAG = rf"{re.escape(_MINIMAX)}{_S}<"
_HY = "(?::opensource)?"
_KIMI_ATTRIBUTES = r'(?: {1,4}\w{1,16}="[^"]{0,128}"){0,3}'
_KIMI_TOOLS = "<|open|>tools<|sep|>"
_KIMI_NO_ANSWER = (*_kimi("open", "response"), *_kimi("close", "response"))

JSON_CALLS = _form(r"(?=\{|\[\s{0,16}\{)", Body.CALLS)
PYTHON_CALLS = _form(rf"(?=(?:\[{_S}[\"']?)?[\w.-]{{1,128}}\()", Body.PYTHON)
NAME_THEN_JSON = _form(rf"(?:<\|assistant\|>)?{_NAME}\n(?=\{{)", Body.ARGUMENTS)  # GLM-4's, which has no marker

FAMILIES = (
    Family(
        "gemma",
        ("<|tool_call>", "<start_function_call>"),
        (
            *("<|tool_call>", "<tool_call|>", "<|tool_response>", "<turn|>"),
            *("<start_function_call>", "<end_function_call>", "<start_function_response>"),
        ),
        (_form(rf"call:{_NAME}(?=\{{)", Body.ARGUMENTS), _form(rf"call:{_NAME}(?=\()", Body.KEYWORDS)),
        brackets=(("<|tool_call>", "<tool_call|>"), ("<start_function_call>", "<end_function_call>")),
        results=(r"response:[\w.:-]{1,128}\{",),
    ),
    Family(
        "step3",
        (),
        _deepseek("tool_sep"),
        (_invoked("steptml", rf"(?:{_CALL_BEGIN}{_S}(?:function{_S}{_SEP}{_S})?)?"),),
    ),
    Family(
        "glimmer",
        ("<atem:function_calls>",),
        (*_pairs("atem:function_calls"), "<|eom|>", "<|eot|>"),
        (
            _invoked(
                "atem",
                rf"(?:to={_NOT_A_TOOL}(?P<recipient>[\w.:/-]{{1,128}})<\|message\|>{_S}<atem:function_calls>{_S})?",
            ),
        ),
        first_markers=("to=",),
        results=(r"<\|start\|>tool\b", "<tool_output[^<>]{0,160}>"),
    ),
    Family(
        "minimax_m3",
        (_MINIMAX,),
        (_MINIMAX,),
        (
            _tagged(
                rf'<invoke name="{_NAME}">(?={_S}{re.escape(_MINIMAX)})',
                rf"{_MINIMAX_TAG}(?!/|invoke name=){_KEY}>",
                rf"{_MINIMAX_TAG}/{_KEY}>",
                rf"{_MINIMAX_TAG}/invoke>",
                Body.ELEMENTS,
            ),
        ),
    ),
    Family(
        "kimi_k3",
        tuple("".join(_KIMI_NO_ANSWER[skipped:]) + _KIMI_TOOLS for skipped in range(3)),
        (*_kimi("open", "tools", "response"), *_kimi("close", "tools", "response", "message"), "<|end_of_msg|>"),
        (
            _tagged(
                rf'<\|open\|>call{_KIMI_ATTRIBUTES} tool="{_NAME}"{_KIMI_ATTRIBUTES} ?<\|sep\|>(?={_S}<)',
                rf'<\|open\|>argument(?={_KIMI_ATTRIBUTES} key="(?P<key>[^"]{{1,128}})")'
                rf'(?={_KIMI_ATTRIBUTES} type="(?:(?P<text>string)|(?P<json>\w+))"|){_KIMI_ATTRIBUTES} ?<\|sep\|>',
                r"<\|close\|>argument<\|sep\|>",
                r"<\|close\|>call<\|sep\|>",
                escaped_keys=True,
            ),
        ),
        results=(r'<\|open\|>message role="tool"',),
    ),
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
        brackets=(("<function=", "</function>"),),
        results=(r"<\|(?:start_header_id|header_start)\|>ipython",),
    ),
    Family(
        "mistral",
        ("[TOOL_CALLS]",),
        ("[TOOL_CALLS]", "[/TOOL_CALLS]", "</s>"),
        (_form(rf"{_NAME}(?:\[CALL_ID\]\w{{1,40}})?(?:\[ARGS\])?{_S}(?=\{{)", Body.ARGUMENTS),),
        results=(r"\[TOOL_RESULTS\]",),
    ),
    Family(
        "kimi",
        ("<|tool_calls_section_begin|>", "<|tool_call_section_begin|>", "<|tool_call_begin|>"),
        (
            *(f"<|tool_call{s}_section_{side}|>" for s in ("s", "") for side in ("begin", "end")),
            "<|tool_call_end|>",
        ),
        (_form(rf"<\|tool_call_begin\|>{_S}{_NAME}{_S}<\|tool_call_argument_begin\|>", Body.ARGUMENTS),),
        brackets=(("<|tool_call_begin|>", "<|tool_call_end|>"),),
        results=("## Return of ",),
    ),
    Family(
        "deepseek",
        _deepseek("tool_calls_begin", "tool_call_begin"),
        _deepseek("tool_calls_begin", "tool_calls_end", "tool_call_end", "end_of_sentence"),
        (
            _form(rf"{_CALL_BEGIN}function{_SEP}{_NAME}{_S}(?=[`{{])", Body.ARGUMENTS),
            _form(rf"{_CALL_BEGIN}{_S}{_NAME}{_S}{_SEP}", Body.ARGUMENTS),
        ),
        brackets=tuple(zip(_deepseek("tool_call_begin"), _deepseek("tool_call_end"), strict=True)),
        results=("<[｜|]tool[▁_]outputs?[▁_]begin[｜|]>",),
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
                "(?=</(?:tool_call|user)>)",
            ),
        ),
        results=(r"<\|observation\|>",),
    ),
    Family(
        "hunyuan",
        ("<tool_calls:opensource>", "<tool_call:opensource>"),
        (*_pairs("tool_calls:opensource", "tool_call:opensource"), "<end_of_tool_call:opensource>"),
        (
            _form(rf"{_NAME}{_S}<tool_sep{_HY}>{_S}(?=\{{)", Body.ARGUMENTS),
            _tagged(
                rf"{_NAME}(?:{_S}<tool_sep{_HY}>)?(?={_S}<(?:arg_key|/tool_call){_HY}>)",
                rf"<arg_key{_HY}>{_KEY}</arg_key{_HY}>{_S}<arg_value{_HY}>",
                f"</arg_value{_HY}>",
                f"(?=</tool_call{_HY}>)",
            ),
        ),
        brackets=_brackets("tool_call:opensource"),
        results=(f"<tool_responses?{_HY}>",),
    ),
    Family(
        "harmony",
        ("<|start|>assistant", "<|channel|>commentary to=", "<|channel|>analysis to="),
        ("<|start|>assistant", "<|call|>", "<|end|>"),
        (
            _form(
                rf"(?:<\|channel\|>(?:commentary|analysis) )?to={_NOT_A_TOOL}{_NAME}{_HARMONY_NOTE}{_S}<\|message\|>",
                Body.ARGUMENTS,
            ),
        ),
        results=(r"<\|start\|>functions\.",),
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
        results=("<function_results?>", "<results?>"),
    ),
    Family("laguna", (), _pairs("user"), (), weak_markers=("<user>",), brackets=_brackets("user")),
    Family(
        "cohere",
        ("<|START_ACTION|>",),
        ("<|START_ACTION|>", "<|END_ACTION|>", "<|END_OF_TURN_TOKEN|>"),
        (),
        results=(r"(?:<\|START_OF_TURN_TOKEN\|><\|SYSTEM_TOKEN\|>)?<\|START_TOOL_RESULT\|>",),
    ),
    Family("phi", ("functools[",), ("<|/tool_call|>",), (_form(rf"functools(?=\[{_S}\{{)", Body.CALLS),)),
    Family(
        "minicpm",
        (),
        (),
        (
            _tagged(
                rf'<function name="{_NAME}">(?={_S}<)', rf'<param name="{_KEY}">', "</param>", "</function>", cdata=True
            ),
            _form(rf"(?=```python{_S}[\w.-]{{1,128}}\()", Body.PYTHON),
        ),
        weak_markers=("<function name=",),
    ),
    Family(
        "plamo",
        _plamo("begin", "requests", "request"),
        (*_plamo("begin", "requests", "request"), *_plamo("end", "requests", "request", "arguments"), "<|plamo:tag|>"),
        (
            _form(
                rf"<\|plamo:begin_tool_name:plamo\|>{_NAME}<\|plamo:end_tool_name:plamo\|>{_S}"
                r"<\|plamo:begin_tool_arguments:plamo\|>(?:<\|plamo:constrain\|>json)?(?:<\|plamo:msg\|>)?"
                rf"(?={_S}\{{)",
                Body.ARGUMENTS,
            ),
        ),
        brackets=tuple(zip(_plamo("begin", "request"), _plamo("end", "request"), strict=True)),
    ),
    Family(
        "apertus",
        ("<|tools_prefix|>",),
        ("<|tools_suffix|>", "<|assistant_end|>"),
        (_form(rf"<\|tools_prefix\|>(?={_S}[\[{{])", Body.KEYED),),
    ),
    Family(
        "internlm",
        ("<|action_start|><|plugin|>", "<|action_start|> <|plugin|>"),
        ("<|action_start|>", "<|plugin|>", "<|action_end|>"),
        (),
        brackets=(("<|action_start|>", "<|action_end|>"),),
        results=(r"<\|im_start\|>environment",),
    ),
    Family(
        "gigachat",
        ("<|function_call|>", "<|message_sep|>\n\nfunction call<|role_sep|>"),
        ("<|function_call|>", "<|message_sep|>", "function call<|role_sep|>"),
        (),
        first_markers=("function call<|role_sep|>",),
        results=(r"function result<\|role_sep\|>",),
    ),
    Family(
        "granite",
        ("<function_call>",),
        (*_pairs("function_call"), "<|endoftext|>"),
        (),
        results=("<function_response>",),
    ),
    Family("lfm", ("<|tool_call_start|>",), ("<|tool_call_start|>",), (PYTHON_CALLS,)),
    Family(
        "hermes",
        ("<tool_call>", "<tool_calls>", "<|tool_call|>", "<TOOLCALL>", "<longcat_tool_call>"),
        (*_pairs("tool_call", "tool_calls", "TOOLCALL", "longcat_tool_call"), "<|tool_call|>", "<|im_end|>"),
        (JSON_CALLS,),
        brackets=_brackets("tool_call", "TOOLCALL", "longcat_tool_call"),
        results=(
            r"(?:<\|im_start\|>)?(?:(?:user|tool)\s{1,4})?<(?:tool_response|tool_result|TOOL_RESPONSE)>",
            "Observation:",
        ),
    ),
)

MARKERS = {marker: family.name for family in FAMILIES for marker in (*family.markers, *family.weak_markers)}
WEAK_MARKERS = tuple(marker for family in FAMILIES for marker in (*family.weak_markers, *family.first_markers))
WRAPPERS = tuple(sorted({wrapper for family in FAMILIES for wrapper in family.wrappers}, key=len, reverse=True))
FIRST_MARKERS = {marker: family.name for family in FAMILIES for marker in family.first_markers}
FORMS = tuple((family.name, form) for family in FAMILIES for form in family.forms)
BRACKETS = tuple(pair for family in FAMILIES for pair in family.brackets)
RESULTS = tuple(result for family in FAMILIES for result in family.results)
