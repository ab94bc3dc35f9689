"""Random calls in every family come back, and random prose is left alone, however the text is split."""

import itertools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.core.calls.judge import JudgeContext, judge
from proxy.core.calls.lifting import Intent
from proxy.core.policy.settings import Policy
from proxy.core.schemas.schema import Schema
from proxy.core.text_calls.families import FAMILIES
from proxy.core.text_calls.scanner import TextCallScanner
from proxy.core.values import Accept, ModelReply, StopReason, ToolSet
from tests.rig.strategies import arguments, piece_sizes, schema_for

J = json.dumps


def plain(value):
    return value if isinstance(value, str) else J(value)


def gemma(value):
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{gemma(one)}" for key, one in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(gemma, value)) + "]"
    return f'<|"|>{value}<|"|>' if isinstance(value, str) else J(value)


def tags(a, form):
    return "".join(form.format(k=key, v=plain(one), s=J(isinstance(one, str))) for key, one in a.items())


def python(n, a):
    return f"{n}({', '.join(f'{key}={one!r}' for key, one in a.items())})"


def as_json(n, a):
    return J({"name": n, "arguments": a})


def elements(value):
    if not isinstance(value, dict | list):
        return plain(value)
    inner = value.items() if isinstance(value, dict) else (("item", one) for one in value)
    return "".join(f"{M3}<{key}>{elements(one)}{M3}</{key}>" for key, one in inner)


def typed_throughout(value):
    """Nested elements hold only text, so the schema must give the type of every leaf."""
    if isinstance(value, dict):
        return {"type": "object", "properties": {key: typed_throughout(one) for key, one in value.items()}}
    if isinstance(value, list):
        return {"type": "array"} | ({"prefixItems": [typed_throughout(one) for one in value]} if value else {})
    return schema_for(value)


def kimi_k3(n, a):
    opener = '<|open|>argument key="{}" type="{}"<|sep|>'
    inner = "".join(
        opener.format(key, "string" if isinstance(one, str) else "object") + plain(one) + "<|close|>argument<|sep|>"
        for key, one in a.items()
    )
    return f'<|open|>call tool="{n}" index="1"<|sep|>{inner}<|close|>call<|sep|>'


def invoke(prefix, n, a):
    inner = tags(a, f'<{prefix}parameter name="{{k}}">{{v}}</{prefix}parameter>\n')
    return f'<{prefix}invoke name="{n}">\n{inner}</{prefix}invoke>'


def glimmer(n, a):
    return f" to={n}<|message|><atem:function_calls>\n{invoke('atem:', n, a)}\n</atem:function_calls>"


def hunyuan(n, a, end=""):
    pairs = tags(a, f"<arg_key{end}>{{k}}</arg_key{end}>\n<arg_value{end}>{{v}}</arg_value{end}>\n")
    return f"<tool_call{end}>{n}<tool_sep{end}>\n{pairs}</tool_call{end}>"


M3 = "]<]minimax[>["
DSML = '<｜DSML｜parameter name="{k}" string="{s}">{v}</｜DSML｜parameter>\n'
QWEN = "<parameter={k}>\n{v}\n</parameter>\n"
# What comes before, one call, what stands between two, and what comes after.
FORMS = {
    "hermes": ("", lambda n, a: f"<tool_call>\n{as_json(n, a)}\n</tool_call>", "\n", ""),
    "qwen_xml": ("", lambda n, a: f"<tool_call>\n<function={n}>\n{tags(a, QWEN)}</function>\n</tool_call>", "\n", ""),
    "mistral list": ("[TOOL_CALLS] [", as_json, ", ", "]"),
    "mistral": ("", lambda n, a: f"[TOOL_CALLS]{n}[CALL_ID]a1b2c3d4e[ARGS]{J(a)}", "", ""),
    "llama python tag": ("<|python_tag|>", lambda n, a: J({"name": n, "parameters": a}), "; ", "<|eom_id|>"),
    "llama": ("", lambda n, a: f"<function={n}>{J(a)}</function>", "", ""),
    "bare json": ("[", as_json, ",", "]"),
    "bare fenced json": ("```json\n", as_json, "\n", "\n```"),
    "bare python": ("[", python, ", ", "]"),
    "deepseek v3": (
        "<｜tool▁calls▁begin｜>",
        lambda n, a: f"<｜tool▁call▁begin｜>function<｜tool▁sep｜>{n}\n```json\n{J(a)}\n```<｜tool▁call▁end｜>",
        "\n",
        "<｜tool▁calls▁end｜>",
    ),
    "deepseek": (
        "<｜tool▁calls▁begin｜>",
        lambda n, a: f"<｜tool▁call▁begin｜>{n}<｜tool▁sep｜>{J(a)}<｜tool▁call▁end｜>",
        "",
        "",
    ),
    "dsml": (
        "<｜DSML｜function_calls>\n",
        lambda n, a: f'<｜DSML｜invoke name="{n}">\n{tags(a, DSML)}</｜DSML｜invoke>',
        "\n",
        "\n</｜DSML｜function_calls>",
    ),
    "kimi": (
        "<|tool_calls_section_begin|>",
        lambda n, a: f"<|tool_call_begin|>functions.{n}:0<|tool_call_argument_begin|>{J(a)}<|tool_call_end|>",
        "",
        "<|tool_calls_section_end|>",
    ),
    "glm": (
        "",
        lambda n, a: f"<tool_call>{n}{tags(a, '<arg_key>{k}</arg_key><arg_value>{v}</arg_value>')}</tool_call>",
        "",
        "",
    ),
    "harmony": (
        "",
        lambda n, a: f"<|start|>assistant to=functions.{n}<|channel|>commentary json<|message|>{J(a)}<|call|>",
        "",
        "",
    ),
    "invoke_xml": (
        "<function_calls>",
        lambda n, a: f'<invoke name="{n}">' + tags(a, '<parameter name="{k}">{v}</parameter>') + "</invoke>",
        "\n",
        "</function_calls>",
    ),
    "gemma": ("", lambda n, a: f"<|tool_call>call:{n}{gemma(a)}<tool_call|>", "", ""),
    "lfm": ("<|tool_call_start|>[", python, ", ", "]<|tool_call_end|>"),
    "dsml v4.1": (
        "<｜DSML｜ calls>\n",
        lambda n, a: f'<｜DSML｜ invoke name="{n}">\n{tags(a, DSML.replace("｜p", "｜ p"))}</｜DSML｜ invoke>',
        "\n",
        "\n</｜DSML｜ calls>",
    ),
    "kimi_k3": ("<|open|>tools<|sep|>", kimi_k3, "", "<|close|>tools<|sep|><|close|>message<|sep|>"),
    "minimax_m3": (
        f"{M3}<tool_call>\n",
        lambda n, a: f'{M3}<invoke name="{n}">{elements(a)}{M3}</invoke>',
        "\n",
        f"\n{M3}</tool_call>",
    ),
    "hunyuan": ("<tool_calls>\n", hunyuan, "\n", "\n</tool_calls>"),
    "hunyuan with a suffix": (
        "<tool_calls:opensource>",
        lambda n, a: hunyuan(n, a, ":opensource"),
        "",
        "</tool_calls:opensource>",
    ),
    "step3": (
        "<｜tool_calls_begin｜>\n",
        lambda n, a: f"<｜tool_call_begin｜>function<｜tool_sep｜>{invoke('steptml:', n, a)}<｜tool_call_end｜>",
        "\n",
        "\n<｜tool_calls_end｜>",
    ),
    "cohere": (
        "<|START_ACTION|>[",
        lambda n, a: J({"tool_call_id": "0", "tool_name": n, "parameters": a}),
        ",\n",
        "]<|END_ACTION|><|END_OF_TURN_TOKEN|>",
    ),
    "phi": ("functools[", as_json, ", ", "]"),
    "phi in tokens": ("<|tool_call|>[", as_json, ", ", "]<|/tool_call|>"),
    "mistral with a closer": ("[TOOL_CALLS] [", as_json, ", ", "][/TOOL_CALLS]"),
    "granite": ("", lambda n, a: f"<function_call> {as_json(n, a)}", " ", ""),
    "internlm": ("", lambda n, a: f"<|action_start|><|plugin|>\n{as_json(n, a)}<|action_end|>", "", "<|im_end|>"),
    "gigachat": ("", lambda n, a: f"<|message_sep|>\n\nfunction call<|role_sep|>\n{as_json(n, a)}", "", "</s>"),
    "gigachat 3.1": ("", lambda n, a: f"<|function_call|>{as_json(n, a)}", "", ""),
    "apertus": ("<|tools_prefix|>[", lambda n, a: J({n: a}), ", ", "]<|tools_suffix|>"),
    "plamo": (
        "<|plamo:begin_tool_requests:plamo|>",
        lambda n, a: (
            f"<|plamo:begin_tool_request:plamo|><|plamo:begin_tool_name:plamo|>{n}<|plamo:end_tool_name:plamo|>"
            f"<|plamo:begin_tool_arguments:plamo|><|plamo:constrain|>json<|plamo:msg|>{J(a)}"
            "<|plamo:end_tool_arguments:plamo|><|plamo:end_tool_request:plamo|>"
        ),
        "",
        "<|plamo:end_tool_requests:plamo|>",
    ),
    "minicpm": (
        "",
        lambda n, a: f'<function name="{n}">' + tags(a, '<param name="{k}"><![CDATA[{v}]]></param>') + "</function>",
        "\n",
        "",
    ),
    "minicpm 3": ("<|tool_call_start|>\n```python\n", python, "\n", "\n```\n<|tool_call_end|>"),
    "bare glm-4": ("", lambda n, a: f"{n}\n{J(a)}", "<|assistant|>", ""),
    "bare python in strings": ("[", lambda n, a: J(python(n, a)), ", ", "]"),
    "bare python with an object": ("[", lambda n, a: f"{n}({J(a)})", ", ", "]"),
    "laguna": ("", lambda n, a: f"<user>{n}\n{J(a)}</user>", "\n", ""),
    "glimmer": ("<|start|>assistant", glimmer, "<|eom|><|start|>assistant", "<|eot|>"),
    "bare glimmer": ("", glimmer, "<|eom|><|start|>assistant", "<|eot|>"),
    "gemma with parentheses": (
        "",
        lambda n, a: f"<|tool_call>call:{n}({', '.join(f'{key}={gemma(one)}' for key, one in a.items())})<tool_call|>",
        "",
        "",
    ),
}


POLICY = Policy()
BATCHES = st.lists(arguments, min_size=1, max_size=3)


def through(text, toolset, sizes):
    scanner, out, at, sizes = TextCallScanner(toolset), "", 0, itertools.cycle(sizes)
    while at < len(text):
        size = next(sizes)
        out, at = out + scanner.feed(text[at : at + size]), at + size
    prose, text_calls = scanner.finish(StopReason.COMPLETE)
    return out + prose, text_calls


def rendered(form, batch):
    calls = [(f"tool_{n}", one) for n, one in enumerate(batch)]
    before, one, between, after = FORMS[form]
    schema = typed_throughout if form == "minimax_m3" else schema_for
    toolset = ToolSet({name: Schema(schema(value)) for name, value in calls})
    return before + between.join(one(*call) for call in calls) + after, calls, toolset


def accepted(text_calls, toolset):
    verdict = judge(ModelReply(text_calls=text_calls), JudgeContext(toolset, POLICY, intent=Intent(frozenset({""}))))
    return [(call.name, json.loads(call.arguments)) for call in verdict.calls] if isinstance(verdict, Accept) else []


def test_every_family_has_a_form_here():
    assert {family.name for family in FAMILIES} <= FORMS.keys()


@settings(max_examples=60)
@given(BATCHES, st.sampled_from(["", "One moment.", "See `x`:\n\n"]), piece_sizes)
def test_calls_come_back(batch, preface, sizes):
    for form in FORMS:
        text, calls, toolset = rendered(form, batch)
        said = "" if form.startswith("bare") else preface
        prose, text_calls = through(said + text, toolset, sizes)
        assert (prose, accepted(text_calls, toolset)) == (said, calls), text


@pytest.mark.parametrize("form", FORMS)
@settings(max_examples=6)
@given(BATCHES, piece_sizes)
def test_a_cut_never_yields_a_call_that_differs_from_the_one_being_written(form, batch, sizes):
    text, calls, toolset = rendered(form, batch)
    for end in range(1, len(text)):
        got = accepted(through(text[:end], toolset, [*sizes[:6], len(text)])[1], toolset)
        assert got == calls[: len(got)], text[:end]


@settings(max_examples=20)
@given(BATCHES, piece_sizes)
def test_an_example_is_never_lifted(batch, sizes):
    for form in FORMS:
        text, _, toolset = rendered(form, batch)
        quoted = [before + text.replace("\n", before) for before in ("\n> </think>", "\n    ")]
        for example in (
            *(f"See:{one}" for one in quoted),
            f"Like this:\n````\n{text}\n````",
            f"{text}\nThat is how it looks.",
            f"~~~\n{text}",
        ):
            assert through(example, toolset, sizes) == (example, None)


WORDS = [
    "The",
    "tool_0",
    "a < b",
    "[link](x)",
    "`code`",
    "\n",
    "\n\n",
    "```python\nx = {1: [2]}\n```\n",
    "<b>",
    "{",
    "}",
]
WORDS += ["functools", "functools[0]", "fun", "]", "]<", "to=", "<user>Ann</user>"]
WORDS += ["`<tool_call>`", "[TOOL", "<tool", "~", "- item", "# Title", "tool_0(x)", '"name":', "> quote", "好", "<|"]


@settings(max_examples=300)
@given(st.integers(1, 40).flatmap(lambda n: st.lists(st.sampled_from(WORDS), min_size=n, max_size=n)), piece_sizes)
def test_prose_and_markdown_come_out_unchanged(words, sizes):
    text = " ".join(words) + "."
    assert through(text, ToolSet({"tool_0": Schema({})}), sizes) == (text, None)


@pytest.mark.parametrize(
    "text", ["Hello", "Think of", "A function", "```python\nimport os", "See [the", '{"price": 1', "Use <b>", "`x` and"]
)
def test_ordinary_text_is_live(text):
    assert TextCallScanner(ToolSet({"tool_0": Schema({})})).feed(text) == text
