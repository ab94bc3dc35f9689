"""The finder: a tool of the proxy's own, with which the model gets tools that are not listed."""

from collections.abc import Mapping
from itertools import islice
from typing import Any

from proxy.core.shortlist.catalog import Catalog
from proxy.core.shortlist.choice import Limits, Shortlist

FINDER = "toolmend_find_tools"
DESCRIPTION = "Find more tools, if none of those here fits the task. You can then call the ones that are found."
_QUERY = "What the tool should do, in a few words, or its name."


def parameters_for(shortlist: Shortlist) -> Mapping[str, Any]:
    """The names stand here, since Azure takes only 1,024 characters in a tool's own description."""
    query = f"{_QUERY} There are: {shortlist.names}" if shortlist.names else _QUERY
    return {"type": "object", "properties": {"query": {"type": "string", "description": query}}, "required": ["query"]}


def found_by(arguments: Mapping[str, Any], catalog: Catalog, limits: Limits, masked: frozenset[str]) -> list[str]:
    query = " ".join(map(str, arguments.values()))
    return list(islice((name for name in catalog.matching(query) if name not in masked), limits.per_search))


def answer(arguments: Mapping[str, Any], shortlist: Shortlist) -> tuple[str, str]:
    if found := found_by(arguments, shortlist.catalog, shortlist.limits, shortlist.masked):
        return f"These match best: {', '.join(found)}. Call the one that fits.", "found"
    return "No tool matches. Try other words, or answer without one.", "nothing"
