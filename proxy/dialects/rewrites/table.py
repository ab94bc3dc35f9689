"""The rewrites: other forms of a request, for a provider that refuses the agent's. Another one is a row here.

A row's `change` gives a changed copy of a body. The row applies to a refused request if its `needs` are met and the
copy differs. `core/loop/model.py` chooses among the rows that apply, and they are always made in this order.
"""

from collections.abc import Callable, Collection

from proxy.core import exact_json
from proxy.core.loop.commands import Prompt
from proxy.core.policy.settings import Policy
from proxy.core.text_calls.tool_prompt import has_tools_for_prompt
from proxy.core.values import ModelRequest, Rewrite, Turn
from proxy.dialects import layout
from proxy.dialects.base import Json
from proxy.dialects.dialect import WireRequest
from proxy.dialects.rewrites import by_prompt, history, tools

Need = Callable[[WireRequest, Collection[Rewrite]], bool]  # from the request, and the rewrites that it has


class Row(Rewrite, frozen=True, kw_only=True):
    change: history.Change
    causes: tuple[str, ...] = ()  # that name it, as wordings.py reads them from an error
    needs: tuple[Need, ...] = ()


def _chat(wire: WireRequest, _made: Collection[Rewrite]) -> bool:
    return wire.layout is layout.CHAT


def _whole_history(wire: WireRequest, _made: Collection[Rewrite]) -> bool:
    return wire.request.self_contained


def _all_can_be_text(wire: WireRequest, _made: Collection[Rewrite]) -> bool:
    return has_tools_for_prompt(wire.request) and by_prompt.loses_nothing(wire)


def _by_prompt(_wire: WireRequest, made: Collection[Rewrite]) -> bool:
    return TOOLS_BY_PROMPT in made


def _whole_characters(body: Json, _wire: WireRequest) -> Json:
    whole: Json = exact_json.loads(exact_json.without_half_surrogates(exact_json.dumps(body)))
    return whole


def _heal(name: str, change: history.Change, *causes: str, blind: int = 0, needs: tuple[Need, ...] = ()) -> Row:
    return Row(name, "heal", blind, change=change, causes=causes, needs=needs)


_MISTRAL = ("id_length", "user_after_result")  # it is strict about a history in all these ways at once
TOOLS_BY_PROMPT = Row(
    "tools_by_prompt",
    "adapt",
    frees_choice=True,
    change=by_prompt.with_tools_in_prompt,
    causes=("tools",),
    needs=(_all_can_be_text,),
)
ALIASES = Row("name", "adapt", change=tools.with_aliases, causes=("name",))
ROWS = (
    _heal("tools_kept", tools.with_tools_kept, "tools_missing"),
    _heal("without_thinking", history.without_thinking, "signature"),
    _heal("lone_reasoning", history.without_lone_reasoning, "lone_reasoning"),
    _heal("image_in_result", history.images_after_results, "image_in_result"),
    _heal("empty_result", history.some_output, "empty_result"),
    _heal("null_content", history.some_content, "null_content", needs=(_chat,)),
    _heal("empty_turn", history.without_empty_turns, *_MISTRAL, blind=1, needs=(_whole_history,)),
    _heal("late_system", history.late_system_as_user, *_MISTRAL, blind=1, needs=(_whole_history, _chat)),
    _heal("user_after_result", history.turn_after_results, "user_after_result", needs=(_whole_history,)),
    _heal("reasoning_content", history.some_reasoning, "reasoning_missing", needs=(_chat,)),
    _heal("thought_signature", history.some_signature, "thought_signature"),
    TOOLS_BY_PROMPT,
    Row("system_role", "adapt", 2, change=by_prompt.without_system_role, causes=("roles",), needs=(_by_prompt,)),
    Row("schema", "adapt", 2, change=tools.with_portable_schemas, causes=("schema",)),
    ALIASES,
    Row("tool_choice", "adapt", frees_choice=True, change=tools.with_free_choice, causes=("forced_choice",)),
    _heal("call_form", history.legal_names, *_MISTRAL, blind=1, needs=(_whole_history,)),
    _heal("id_form", history.nine_character_ids, "id_length", needs=(_whole_history,)),
    _heal("id_form", history.portable_ids, "user_after_result", blind=1, needs=(_whole_history,)),
    Row("surrogate", "adapt", change=_whole_characters, causes=("surrogate",)),
)
_ALL, _NONE = frozenset[Rewrite](ROWS), frozenset[Rewrite]()
_BY_PROMPT = frozenset[Rewrite]({TOOLS_BY_PROMPT})


def allowed_by(policy: Policy) -> frozenset[Rewrite]:
    if not policy.repair.heal:
        return _NONE
    return _ALL if policy.upstream.tools != "native" and policy.repair.lift else _ALL - _BY_PROMPT


def still_fitting(taught: frozenset[Rewrite], wire: WireRequest, policy: Policy) -> frozenset[Rewrite]:
    """Those rewrites of a lesson that may be made to this later request."""
    rows = (row for row in ROWS if row in taught and row in allowed_by(policy))
    return frozenset(row for row in rows if all(need(wire, taught) for need in row.needs))


def stated_by(policy: Policy, request: ModelRequest) -> frozenset[Rewrite]:
    """Those that are made without waiting for a refusal."""
    return _BY_PROMPT if policy.upstream.tools == "prompt" and has_tools_for_prompt(request) else _NONE


def body_for(wire: WireRequest, prompt: Prompt) -> bytes:
    """What is sent to the provider, which is the agent's own body if nothing differs."""
    written = wire.write(prompt)
    if not prompt.rewrites:
        return written
    body = given = exact_json.loads(written)
    for row in ROWS:
        if row in prompt.rewrites:
            body = row.change(body, wire)
    return written if body == given else exact_json.as_bytes(body)


def to_try(
    wire: WireRequest, prompt: Prompt, policy: Policy, causes: Collection[str], may_guess: bool
) -> tuple[frozenset[Rewrite], frozenset[Rewrite]]:
    """Of the rows that apply to a refused prompt: those that its error names or, if there are none, the blind ones."""
    untried = allowed_by(policy) - prompt.rewrites
    rows = [row for row in ROWS if row in untried]
    named = _applying([row for row in rows if any(cause in causes for cause in row.causes)], wire, prompt)
    if named or not may_guess:
        return named, frozenset()
    # Signed thinking is bound to all that came before it, so a guess must not change that history.
    is_signed = any(isinstance(entry, Turn) and entry.signed for entry in wire.request.history)
    blind = [row for row in rows if row.blind and not (is_signed if row.kind == "heal" else causes)]
    return named, _applying(blind, wire, prompt)


def _applying(rows: list[Row], wire: WireRequest, prompt: Prompt) -> frozenset[Rewrite]:
    sent = exact_json.loads(body_for(wire, prompt)) if rows else {}
    possible = (row for row in rows if all(need(wire, prompt.rewrites) for need in row.needs))
    return frozenset(row for row in possible if row.change(sent, wire) != sent)
