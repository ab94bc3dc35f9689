"""Reading a policy file, with every mistake reported by file, line and key."""

import difflib
import errno
import os
import re
import typing
from collections.abc import Iterator, Mapping
from pathlib import Path
from string import Template
from typing import Any

import yaml
from pydantic import ValidationError

from proxy.core.policy import mcp_names
from proxy.core.policy.settings import McpServer, NamedUpstream, Policy, Section, ToolRules

MAX_BYTES = 1_000_000
MAX_VALUES = 100_000
_NEEDS_RESTART = ("store", "tracing")
_GATEWAY_KEYS = ("timeout", "max_concurrent", "max_queue", "rate", "fallback")
_NUMBER = re.compile(r"-?[0-9]{1,18}(\.[0-9]{1,18})?")
_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False, "null": None, "~": None}
TEXT_KEYS = ("hint", "body", "idempotency_arg", "by", "headers", "aliases", "ok", "bad_arguments", "tool_failure")
# The keys that map names to a section.
_OF_NAMES: dict[str | int, type[Section]] = {"tools": ToolRules, "upstreams": NamedUpstream, "mcp": McpServer}
_REMOVED_KEYS = {"ignore_model_key": "delete it, as CHANGELOG.md says under 0.2.0"}
_ADVICE = {
    "\\t": "indent with spaces, not tabs",
    "alias": "put a glob that starts with * in quotes",
    "'`'": "remove the Markdown fence",
}
_DOUBTFUL_URLS = {
    r"/(?:chat/completions|responses)\Z": "it names one route, but should end where OPENAI_BASE_URL did, as in /v1",
    r"//[^/]+/api(?:/chat|/generate)?\Z": "if this is Ollama's native API, which toolmend doesn't speak, use its /v1",
    # Azure's endpoint is given with no path.
    r"\Ahttps?://[^/]+(?<!\.azure\.com)\Z": "it has no path, and most servers answer 404 unless it ends in /v1",
}

Where = tuple[str | int, ...]


class PolicyError(Exception):
    """One line for each mistake."""


class CannotReadNow(PolicyError):
    """The process is short of descriptors or memory, which says nothing about the file."""


def read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        kind = CannotReadNow if error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM) else PolicyError
        raise kind(f"{path}: {error.strerror}") from None


def load(path: Path | None, overrides: Mapping[Where, tuple[str, str]] = {}) -> Policy:
    return parse(read(path) if path else b"", str(path), overrides)


def parse(
    content: bytes, name: str, overrides: Mapping[Where, tuple[str, str]] = {}, may_be_empty: bool = True
) -> Policy:
    """`overrides` beat the file. Each is a value, and the flag or variable that gave it."""
    if len(content) > MAX_BYTES:
        raise PolicyError(f"{name}: a policy file may have at most {MAX_BYTES} bytes")
    tree = _Tree(name)
    written = tree.read(content)
    if written is None and not may_be_empty:
        raise PolicyError(f"{name}: it is empty; write {{}} if you mean the defaults")
    written = written or {}
    for where, (value, _) in overrides.items():
        holder = written
        for part in where[:-1]:
            holder = holder.setdefault(part, {})
        if isinstance(holder, dict):
            holder[where[-1]] = value
    try:
        policy = Policy.model_validate(written)
    except ValidationError as invalid:
        for error in invalid.errors():
            if error["loc"] in overrides:
                tree.mistakes.append((0, f"{overrides[error['loc']][1]}: {_worded(error)}"))
            elif not tree.is_inherited(error["loc"]):
                tree.blame(error["loc"], _worded(error))
    if tree.mistakes:
        raise PolicyError("\n".join(dict.fromkeys(text for _, text in sorted(tree.mistakes))))
    return policy


def doubts(policy: Policy) -> Iterator[str]:
    """Settings that are valid, but seldom what was meant."""
    for key, upstream in policy.upstreams_by_key.items():
        url = upstream.base_url.partition("?")[0].rstrip("/")
        yield from (f"{key}.base_url: {doubt}" for sign, doubt in _DOUBTFUL_URLS.items() if re.search(sign, url))
    if policy.store == "memory" and policy.can_lock_writes:
        yield "store: memory forgets its locks at a restart, so a write could run twice; remove it, or name a Redis"
    for name, server in policy.mcp.items():
        unset = [
            one
            for value in server.headers.values()
            for one in Template(value).get_identifiers()
            if one not in os.environ
        ]
        yield from (f"mcp.{name}.headers: the variable {variable} is not set" for variable in unset)
    inherited = list(_doubts_about(policy.defaults))
    yield from (f"defaults.{doubt}" for doubt in inherited)
    for name, rules in policy.tools.items():
        yield from (f"tools.{name}.{doubt}" for doubt in _doubts_about(rules) if doubt not in inherited)
        yield from _doubts_about_key(name, rules, policy)
        for key in () if rules.url or policy.mcp else _GATEWAY_KEYS:
            if getattr(rules, key) != getattr(policy.defaults, key):
                yield f"tools.{name}.{key}: only the gateway uses it, and the tool has no url"


def _doubts_about_key(key: str, rules: ToolRules, policy: Policy) -> Iterator[str]:
    if mcp_names.is_qualified(key):
        if not any(mcp_names.is_for(key, server) for server in policy.mcp):
            yield f"tools.{key}: it names no server under mcp; list a stdio server there too, as NAME: {{}}"
        elif not mcp_names.tool_part(key) and not key.endswith("*"):
            yield f'tools.{key}: it names no tool; for all of the server\'s, write "{key.rstrip("/")}/*"'
    elif len(policy.mcp) > 1 and not rules.url and rules.no_bolder_than(policy.defaults) is not rules:
        meant = mcp_names.keys_for(key, policy.mcp_labels).values()
        keys = " or ".join(f'"{one}"' for one in meant or (mcp_names.gateway_name(name, key) for name in policy.mcp))
        yield (
            f"tools.{key}.effect: with two or more MCP servers, a bare name or glob can't make a server's tool"
            f" {rules.effect}; if it is meant for one, use the key {keys}"
        )


def _doubts_about(rules: ToolRules) -> Iterator[str]:
    if (rate := rules.breaker.failure_rate) <= 1:
        yield f"breaker.failure_rate: it is a percentage, so this is {rate:g} %, not {rate * 100:g} %"
    if rules.retry.wait > rules.retry.max_wait:
        yield f"retry.wait: {rules.retry.wait:g} seconds is cut to retry.max_wait ({rules.retry.max_wait:g} seconds)"


def needing_restart(old: Policy, new: Policy) -> list[str]:
    return [key for key in _NEEDS_RESTART if getattr(old, key) != getattr(new, key)]


class _Tree:
    """Plain values from YAML's nodes. Its own loader would hide a duplicate key and read 010 as 8."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._lines: dict[Where, int] = {}
        self.mistakes: list[tuple[int, str]] = []

    def read(self, content: bytes) -> Any:
        try:
            root = yaml.compose(content, yaml.SafeLoader)
            written = self._value(root, ()) if root else None
        except yaml.MarkedYAMLError as error:
            mark = error.problem_mark or error.context_mark
            why = ", ".join(filter(None, (error.context, error.problem)))
            advice = "".join(f"; {words}" for sign, words in _ADVICE.items() if sign in why)
            if (at := content.find("\N{NO-BREAK SPACE}".encode())) >= 0:
                line = content.count(b"\n", 0, at) + 1
                advice += f"; line {line} has a no-break space"
            raise PolicyError(f"{self._name}:{mark.line + 1 if mark else 1}: not YAML: {why}{advice}") from None
        except yaml.reader.ReaderError as error:
            line = content.count(b"\n", 0, error.position) + 1
            raise PolicyError(f"{self._name}:{line}: not text in UTF-8 ({error.reason}); save it as UTF-8") from None
        except (ValueError, OverflowError) as error:
            raise PolicyError(f"{self._name}: not YAML: an escape in quotes is out of range ({error})") from None
        except RecursionError:
            raise PolicyError(f"{self._name}: nested too deeply, or an alias refers to itself") from None
        if not isinstance(written, dict | None):
            raise PolicyError(f"{self._name}:1: expected keys and values, such as 'mode: enforce'")
        return written

    def blame(self, where: Where, why: str, line: int | None = None) -> None:
        known = next((where[:length] for length in range(len(where), 0, -1) if where[:length] in self._lines), None)
        line = line or (self._lines[known] if known else 1)
        key = ".".join(part if part.isprintable() else repr(part) for part in map(str, where))
        self.mistakes.append((line, f"{self._name}:{line}: {key}: {why}"))

    def is_inherited(self, where: Where) -> bool:
        """Whether a tool has this key only from `defaults`, where its mistake is reported."""
        return len(where) > 2 and where[0] == "tools" and where not in self._lines

    def _value(self, node: yaml.Node, where: Where) -> Any:
        if len(self._lines) > MAX_VALUES:
            raise PolicyError(f"{self._name}: more than {MAX_VALUES} values")
        self._lines.setdefault(where, node.start_mark.line + 1)
        if isinstance(node, yaml.MappingNode):
            return dict(self._members(node, where))
        if isinstance(node, yaml.SequenceNode):
            return [self._value(one, (*where, at)) for at, one in enumerate(node.value)]
        text = node.value
        if getattr(node, "style", None) or (text not in ("", "null", "~") and set(where[-2:]) & set(TEXT_KEYS)):
            return text
        if number := _NUMBER.fullmatch(text):
            return float(text) if number[1] else int(text)
        return _WORDS.get(text.lower(), text) if text else None

    def _members(self, node: yaml.MappingNode, where: Where) -> Iterator[tuple[str, Any]]:
        seen: dict[str, int] = {}
        for key, inner in sorted(node.value, key=lambda pair: pair[0].value != "<<"):
            name, line = str(key.value), key.start_mark.line + 1
            if name == "<<":
                merged = inner.value[::-1] if isinstance(inner, yaml.SequenceNode) else [inner]
                yield from (
                    pair for one in merged if isinstance(one, yaml.MappingNode) for pair in self._members(one, where)
                )
                continue
            if name in seen:
                self.blame((*where, name), f"duplicate key; it is also on line {seen[name]}", line)
            seen[name] = self._lines[*where, name] = line
            value = self._value(inner, (*where, name))
            # A section with all its keys commented out is an empty one.
            is_section = (len(where) < 2 and (*where, name)[0] in _OF_NAMES) or _keys_at((*where, name))
            yield name, {} if value is None and is_section and name not in ("fallback", "patterns", "once") else value


def _keys_at(where: Where) -> list[str]:
    named = len(where) > 1 and where[0] in _OF_NAMES
    section: Any = _OF_NAMES[where[0]] if named else Policy
    for part in where[2:] if named else where:
        field = section.model_fields.get(part)
        kinds = (field.annotation, *typing.get_args(field.annotation)) if field and part not in _OF_NAMES else ()
        section = next((kind for kind in kinds if isinstance(kind, type) and issubclass(kind, Section)), None)
        if section is None:
            return []
    return list(section.model_fields)


def _worded(error: Any) -> str:
    where = error["loc"]
    if error["type"] == "extra_forbidden":
        if step := _REMOVED_KEYS.get(where[-1]):
            return f"this key was removed; {step}"
        keys = _keys_at(where[:-1])
        if near := difflib.get_close_matches(str(where[-1]), keys, 1):
            return f"unknown key; did you mean {near[0]!r}?"
        if where[-1] in _keys_at(("defaults",)):
            return "unknown key here; it belongs under 'defaults' or under one tool in 'tools'"
        return f"unknown key; expected one of {', '.join(keys)}"
    if error["type"] in ("model_type", "dict_type"):
        return f"expected keys and values under it, such as {', '.join(_keys_at(where)[:3]) or 'the name of a tool'}"
    if error["type"] == "missing":
        return "this key is required"
    if error["type"] == "tuple_type":
        return "expected a list"
    why = error["msg"].removeprefix("Value error, ").replace("Input should be", "expected")
    if error["input"] is None:
        return f"{why}, found nothing"
    secret = where[-1] in ("store", "base_url", "url", "endpoint") or "headers" in where
    return why if secret or isinstance(error["input"], dict | list) else f"{why}, found {str(error['input'])[:60]!r}"
