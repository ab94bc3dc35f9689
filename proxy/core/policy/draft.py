"""A draft policy as commented YAML. It holds nothing of the policy in force, which may have secrets.

Text from a model is written as a JSON string in ASCII, inside a comment. Only a plain name becomes a key, since any
other might act as a glob or a merge key. A key is never commented out: a line beneath it that someone uncomments
would then belong to the tool above. So a tool under a glob gets no key, which even alone would replace the glob.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase

from proxy.core.policy import mcp_names
from proxy.core.policy.advice import Advice, ToolEvidence, advise
from proxy.core.policy.settings import MAX_NAME, Policy

MAX_TOOLS = 100  # so that the draft stays below the largest policy file
_PLAIN_NAME = re.compile(rf"[\w./:@-]{{1,{MAX_NAME}}}")
_MAX_QUOTED = 120


def draft(evidence: Mapping[str, ToolEvidence], policy: Policy) -> str:
    advised = {tool: advice for tool, seen in evidence.items() if (advice := advise(tool, seen, policy))}
    busiest = sorted(advised, key=lambda tool: -evidence[tool].calls - evidence[tool].results)[:MAX_TOOLS]
    calls, results = sum(one.calls for one in evidence.values()), sum(one.results for one in evidence.values())
    lines = [
        f"# Drafted by toolmend from this replica's {calls:,} calls, replays included, and {results:,} results.",
        "# Merge what you agree with into your policy. A commented setting is for a person to confirm.",
    ]
    if policy.mode == "shadow":
        lines.append("# The proxy is in shadow mode, so it changes nothing until it is switched to enforce.")
    if len(advised) > MAX_TOOLS:
        lines.append(f"# These are the busiest {MAX_TOOLS} of the {len(advised):,} tools with a suggestion.")
    lines.append("tools:" if advised else "tools: {}  # Nothing to suggest yet.")
    for tool in sorted(busiest):
        lines += _entry(tool, advised[tool], policy)
    return "\n".join(lines) + "\n"


def _entry(tool: str, advised: Sequence[Advice], policy: Policy) -> Iterator[str]:
    has_setting = any(advice.setting for advice in advised)
    no_key = _why_no_key(tool, policy) if has_setting else "."
    yield f"  # About {_quoted(tool)}{no_key}" if no_key else f'  "{tool}":'
    if has_setting:
        yield from (f"    # {caution}" for caution in _cautions(tool, policy))
    for advice in advised:
        if not advice.setting:
            yield f"    # {advice.evidence}"
        elif no_key:
            yield f"    # Consider `{advice.setting}`. {advice.evidence}"
        else:
            yield f"    # {advice.setting}  # {advice.evidence}"
        yield from (f"    #   {count:,} x {_quoted(text)}" for text, count in advice.quoted)


def _why_no_key(tool: str, policy: Policy) -> str:
    if not _PLAIN_NAME.fullmatch(tool):
        return ", whose name is too unusual to draft a key for."
    if tool not in policy.tools and any(fnmatchcase(tool, glob) for glob in policy.tools):
        return ", which a glob in your policy covers. If you name it, copy the glob's keys, since they no longer apply."
    if tool not in policy.tools and mcp_names.split(tool) and policy.rules(tool) is not policy.defaults:
        return ", which a bare key in your policy covers. If you name it, copy that entry, since it no longer applies."
    return ""


def _cautions(tool: str, policy: Policy) -> Iterator[str]:
    if mcp_names.is_qualified(tool):
        return
    keys = mcp_names.keys_for(tool, policy.mcp_labels)
    for name, key in keys.items():
        yield f"If this is a tool of the MCP server {name}, its key is {_quoted(key)}."
    if not keys and len(policy.mcp) > 1:
        yield f"If this is a tool of an MCP server, its key is {_quoted(mcp_names.gateway_name('SERVER', tool))}."


def _quoted(text: str) -> str:
    return json.dumps(text if len(text) <= _MAX_QUOTED else f"{text[:_MAX_QUOTED]}...")
