"""Whether a result proves that a write took no effect. Words inside a result never do, as they can follow a payment."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from proxy.core import exact_json, ids
from proxy.core.calls.sameness import canonical
from proxy.core.frozen import Value
from proxy.core.policy.settings import ToolRules
from proxy.core.results import error_patterns
from proxy.core.results.outcomes import EDGE, MAX_FRAMES, MAX_PARSED
from proxy.core.results.wrappers import unwrapped
from proxy.core.writes.once_keys import as_text

ANY_ARGUMENT = "*"
MAX_ARGUMENTS = 64  # of one call, that a correction is recognised in
_REFUSING_STATUSES = {"400", "422"}
# The whole result, as the OpenAI Agents SDK and Pydantic AI write it for a call that a person has refused.
_DENIALS = ("Tool execution was not approved.", "The tool call was denied.")
_LANGCHAIN_DENIAL = "User rejected the tool call for `{}`"
# These words may stand before a status. None of them can say that something else was done first.
_OPENS_WITH_STATUS = re.compile(
    r"(?:\W|_|(?:[a-z_.]{0,60}(?:error|exception)|http(?:/[\d.]+)?|status|code|client|api|request|response|failed"
    r"|returned|with|the)(?![a-z])){0,40}+(4\d\d)(?![.,]?\d)",
    re.IGNORECASE,
)
_STATUS_KEY = re.compile(r"(?:http_?)?(?:status(?:_?code)?|code)", re.IGNORECASE)
# The keys of an error's own JSON name no argument, even if the tool has one of that name.
_ERROR_KEYS = re.compile(r"""["'](?:message|errors?|code|status|detail|details|type|title|reason|id)\\?["']\s*:""")
_WORD = re.compile(r"\w+(?:-\w+)*")


class Correctable(Value, frozen=True, omit_defaults=True):
    """What shows whether a later call is a correction. It holds only digests."""

    arguments: Mapping[str, str] = {}  # of each value, by that of its name
    blamed: tuple[str, ...] = ()  # the names that the result gave as the cause of its refusal

    def is_corrected_by(self, later: "Correctable") -> bool:
        changed = {name for name, value in self.arguments.items() if later.arguments.get(name) != value}
        return self.arguments != later.arguments if ANY_ARGUMENT in self.blamed else not changed.isdisjoint(self.blamed)

    def differs_from(self, later: "Correctable", beside: Iterable[str]) -> bool:
        """Whether any argument but these has another value."""
        names = (self.arguments.keys() | later.arguments.keys()) - set(map(_short, beside))
        return any(self.arguments.get(name) != later.arguments.get(name) for name in names)


def correctable(arguments: Mapping[str, Any], declared: Iterable[str] = ()) -> Correctable:
    """An argument that is declared and left out can be corrected too."""
    names = list(dict.fromkeys((*sorted(declared), *arguments)))[:MAX_ARGUMENTS]
    values = (canonical(as_text({name: arguments.get(name)})) for name in names)
    return Correctable({_short(name): _short(value) for name, value in zip(names, values, strict=True)})


def matches_not_run(text: str, rules: ToolRules) -> bool:
    return bool(rules.patterns and any(pattern.search(text[:EDGE]) for pattern in rules.patterns.not_run))


def was_not_run(text: str, tool: str, rules: ToolRules) -> bool:
    """Whether a person refused the call, so that its tool never saw it."""
    said = text.strip()
    return said in _DENIALS or said.startswith(_LANGCHAIN_DENIAL.format(tool)) or matches_not_run(text, rules)


def blamed_in(text: str, status: int | None, rules: ToolRules, first: Correctable) -> tuple[str, ...]:
    """For the text of a result that blames its caller. Without a `status`, the text must open with one."""
    head = text[:EDGE]
    if rules.patterns and any(pattern.search(head) for pattern in rules.patterns.bad_arguments):
        return (ANY_ARGUMENT,)
    stated = {found[found.lastindex or 0] for found in error_patterns.STATUS.finditer(head)}
    statuses = {str(status)} if status else {_opening_status(text), *stated}
    if not statuses <= _REFUSING_STATUSES or error_patterns.MAY_HAVE_RUN.search(head):
        return ()
    named = set(map(_short, _WORD.findall(_ERROR_KEYS.sub("", head))))
    return tuple(sorted(named.intersection(first.arguments)))


def _opening_status(text: str) -> str:
    """What follows the frames of libraries, or what an error in JSON gives as its own status. It may be empty."""
    text = inner.text if (inner := unwrapped(text)) else text[:MAX_PARSED]
    if fields := exact_json.as_object(text):
        fields |= error if isinstance(error := fields.get("error"), dict) else {}
        own = [str(value) for key, value in fields.items() if _STATUS_KEY.fullmatch(key) and str(value).isdigit()]
        stating = [value for value in fields.values() if isinstance(value, str) and error_patterns.STATUS.search(value)]
        return next(iter([*sorted(map(_status_after_frames, stating)), *own]), "")  # an empty one sorts first
    return _status_after_frames(text)


def _status_after_frames(text: str) -> str:
    for _ in range(MAX_FRAMES):
        text = error_patterns.LEAD.sub("", text[:EDGE], 1)
        text = text[frame.end() :] if (frame := error_patterns.FRAME.match(text)) else text
    return found[1] if (found := _OPENS_WITH_STATUS.match(text)) else ""


def _short(text: str) -> str:
    return ids.digest(text)[:12]
