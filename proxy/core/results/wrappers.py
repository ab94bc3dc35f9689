"""Results that a library has put inside an object of its own, which is printed as JSON or as Python."""

import re

from proxy.core.frozen import Value

_READ = 4000
# A long text is read only in part, so the closing quote may be missing.
_STRING = r"""(?:"(?P<double>(?:[^"\\]|\\.)*)|'(?P<single>(?:[^'\\]|\\.)*))"""
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|.)")
_ESCAPED = {"n": "\n", "t": "\t", "r": "\r"}


class Wrapper(Value, frozen=True):
    opening: str  # what the result starts with
    texts: re.Pattern[str]  # the strings inside that make up what the tool said
    failed: re.Pattern[str]  # found at either end if the library says that the call failed


class Unwrapped(Value, frozen=True):
    text: str
    failed: bool


_MCP_TEXT = re.compile(rf"""\btext(?:=|["']: ?){_STRING}""")
_MCP_FAILED = re.compile(r"""[\s,{]["']?is_?[eE]rror(?:=|["']: ?)[Tt]rue""")
_ALWAYS = re.compile("")
_WRAPPERS = (
    # Google ADK's ReflectAndRetry plugin, whose guidance speaks of invalid parameters whatever went wrong.
    Wrapper(
        r"""\{\s*["']response_type["']: ?["']ERROR_HANDLED_BY_""",
        re.compile(rf"""["']error_(?:type|details)["']: ?{_STRING}"""),
        _ALWAYS,
    ),
    # MCP's result as LlamaIndex prints it, as ADK dumps it, and as Agno reports it.
    Wrapper(r"(?:CallToolResult\()?(?:_?meta=(?:None|\{.{0,300}?\}),? )?content=\[\w+\(", _MCP_TEXT, _MCP_FAILED),
    Wrapper(r"""\{\s*["']content["']: ?\[\s*\{\s*["']type["']: ?["']text["']""", _MCP_TEXT, _MCP_FAILED),
    Wrapper(r"Error from MCP tool '[^']{1,200}': \[", _MCP_TEXT, _ALWAYS),
)
_OPENINGS = re.compile("|".join(f"({wrapper.opening})" for wrapper in _WRAPPERS))


def unwrapped(text: str) -> Unwrapped | None:
    found = _OPENINGS.match(text, 0, _READ)
    if not found or not found.lastindex:
        return None
    wrapper, head = _WRAPPERS[found.lastindex - 1], text[:_READ]
    inside = ": ".join(one["double"] or one["single"] or "" for one in wrapper.texts.finditer(head))
    around = wrapper.texts.sub("", head) if len(text) <= _READ else text[-100:]
    return Unwrapped(_ESCAPE.sub(_unescaped, inside), bool(wrapper.failed.search(around)))


def _unescaped(escape: re.Match[str]) -> str:
    return chr(int(escape[1][1:], 16)) if len(escape[1]) > 1 else _ESCAPED.get(escape[1], escape[1])
