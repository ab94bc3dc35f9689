"""YAML documents that can be edited and written again, with each value spelt as it was.

Kubernetes and PyYAML disagree on what `y`, `1e3` or `0o644` is, so no value is interpreted here.
"""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from proxy.core.errors import CommandError

MAX_VALUES = 1_000_000
_TAGGED = re.compile(r"(?:&\S++\s++)?!")
_TAG = "tag:yaml.org,2002:"


class Scalar(str):
    """A value's text, with the tag and quotes that it had."""

    node: yaml.ScalarNode


@dataclass(frozen=True)
class YamlDocument:
    value: Any
    start: int  # where it stands in the text
    end: int
    column: int


def read(text: str) -> Iterator[YamlDocument]:
    try:
        for root in yaml.compose_all(text, yaml.SafeLoader):
            value = _value(root, iter(range(MAX_VALUES)), text)
            yield YamlDocument(value, root.start_mark.index, root.end_mark.index, root.start_mark.column)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise CommandError(f"line {line} is not YAML: {error.problem}") from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise CommandError(f"not YAML: {str(error).splitlines()[0]}") from None
    except RecursionError:
        raise CommandError("nested too deeply, or an alias refers to itself") from None


def _value(node: yaml.Node, budget: Iterator[int], text: str) -> Any:
    """Aliases become copies, so that an edit changes only one place."""
    if next(budget, None) is None:
        raise CommandError(f"a document has more than {MAX_VALUES} values")
    if isinstance(node, yaml.ScalarNode):
        scalar = Scalar(node.value)
        scalar.node = node
        if node.tag == f"{_TAG}str" and not node.style and _TAGGED.match(text, node.start_mark.index):
            node.style = '"'  # PyYAML would drop a tag that it has no need of, as in `!!str y`
        return None if node.tag == f"{_TAG}null" else scalar
    if isinstance(node, yaml.SequenceNode):
        return [_value(one, budget, text) for one in node.value]
    members: dict[Any, Any] = {}
    for key, inner in node.value:
        value = _value(inner, budget, text)
        merged = value if isinstance(value, list) else [value]
        if key.tag == f"{_TAG}merge" and all(isinstance(one, dict) for one in merged):
            members |= {name: one[name] for one in merged[::-1] for name in one if name not in members}
        elif isinstance(key, yaml.ScalarNode):
            members[_value(key, budget, text)] = value
        else:
            raise CommandError(f"line {key.start_mark.line + 1} has a key that is not text; is it a template?")
    return members


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _as_it_was(dumper: _Dumper, scalar: Scalar) -> yaml.Node:
    return dumper.represent_scalar(scalar.node.tag, str(scalar), scalar.node.style)


def _as_text(dumper: _Dumper, text: str) -> yaml.Node:
    return dumper.represent_scalar(f"{_TAG}str", text, "|" if "\n" in text else None)


_Dumper.add_representer(Scalar, _as_it_was)
_Dumper.add_representer(str, _as_text)


def write(*values: Any) -> str:
    return yaml.dump_all(values, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=sys.maxsize)


def mapping_at(value: Any, *path: str) -> dict[str, Any]:
    for depth, key in enumerate(path, 1):
        value = value.get(key) or {}
        if not isinstance(value, dict):
            raise CommandError(f"expected keys and values under {'.'.join(path[:depth])}")
    return value  # type: ignore[no-any-return]


def named_entries(holder: dict[str, Any], key: str) -> list[dict[str, Any]]:
    """A list such as `containers` or `env`."""
    entries = holder.get(key) or []
    if not all(isinstance(one, dict) and isinstance(one.get("name"), str) for one in entries):
        raise CommandError(f"expected a list under {key}, with a name in each entry")
    return entries
