"""The rewrites: other forms of a request, for a provider that refuses the agent's. Another one is a row here.

A row's `change` gives a changed copy of a body. The row applies to a refused request if its `needs` are met and the
copy differs. A row with `variants` stands for one rewrite for each key or amount that they find in the refusal.
`core/loop/model.py` chooses among the rows that apply, and they are always made in this order.
"""

from collections.abc import Callable, Collection, Iterable
from operator import attrgetter
from typing import Any

from proxy.core import exact_json
from proxy.core.loop.commands import Prompt
from proxy.core.policy.settings import Policy
from proxy.core.text_calls.tool_prompt import has_tools_for_prompt
from proxy.core.values import REPLY_LIMIT, ModelRequest, Overflow, Rewrite, Turn, with_rewrites
from proxy.dialects import layout
from proxy.dialects.base import Json
from proxy.dialects.dialect import WireRequest
from proxy.dialects.rewrites import by_prompt, fields, history, images, roles, thinking, tools
from proxy.dialects.rewrites.blame import TOO_MANY_TOOLS, Blame
from proxy.dialects.rewrites.refusal import FindVariants, Refusal

Need = Callable[[WireRequest, Collection[Rewrite]], bool]  # from the request, and the rewrites that it has


class Row(Rewrite, frozen=True, kw_only=True):
    change: Callable[..., Json]  # of a body and its request, and with `variants` also of the row itself
    causes: tuple[str, ...] = ()  # that name it, as blame.py reads them; with none, its key or its variants must
    needs: tuple[Need, ...] = ()
    blind_needs: tuple[Need, ...] = ()
    variants: FindVariants | None = None
    yields_to: tuple[str, ...] = ()  # rows that lose less, and are tried first if they apply too

    def made_in(self, body: Json, wire: WireRequest) -> Json:
        return self.change(body, wire, self) if self.variants else self.change(body, wire)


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


def _heal(name: str, change: Callable[..., Json], *causes: str, blind: int = 0, **more: Any) -> Row:
    return Row(name, "heal", blind, change=change, causes=causes, **more)


def _adapt(name: str, change: Callable[..., Json], *causes: str, blind: int = 0, **more: Any) -> Row:
    return Row(name, "adapt", blind, change=change, causes=causes, **more)


_MISTRAL = ("id_length", "user_after_result")  # it is strict about a history in all these ways at once
_WHOLE, _OLD = (_whole_history,), thinking.whole_history
TOOLS_BY_PROMPT = _adapt(
    "tools_by_prompt", by_prompt.with_tools_in_prompt, "tools", frees_choice=True, needs=(_all_can_be_text,)
)
ALIASES = _adapt("name", tools.with_aliases, "name", blind=2)
_ROLES = _heal("roles", roles.in_strict_order, "roles", *_MISTRAL, blind=1, needs=_WHOLE)
ROWS = (
    # These four count entries or images, so they come before any row that adds or joins some.
    _heal(
        images.IMAGE_NOTE,
        images.with_notes,
        variants=images.how_many_must_go,
        yields_to=("image_type", "image_in_result"),
    ),
    _heal("thinking_off", thinking.turned_off_for_the_turn, "thinking_missing", variants=_OLD),
    _heal("without_thinking", thinking.without_old_thinking, "signature", variants=_OLD),
    _heal(
        "old_reasoning", thinking.without_old_reasoning, "reasoning_item", variants=_OLD, yields_to=("lone_reasoning",)
    ),
    _heal("lone_reasoning", thinking.without_lone_reasoning, "lone_reasoning"),
    _heal("tools_kept", tools.with_tools_kept, "tools_missing"),
    _heal("image_type", images.with_true_types, "image", blind=1),
    _heal("image_in_result", images.after_results, "image_in_result"),
    _heal("blank_text", history.without_blank_text, "empty", blind=1),
    _heal("empty_result", history.some_output, "empty"),
    _heal("null_content", history.some_content, "null_content", needs=(_chat,)),
    _heal("empty_turn", history.without_empty_turns, "empty", *_MISTRAL, blind=1, needs=_WHOLE),
    _ROLES,
    _heal("reasoning_content", history.some_reasoning, "reasoning_missing", needs=(_chat,)),
    _heal("thought_signature", history.some_signature, "thought_signature"),
    _heal("echo", fields.without_echo, variants=fields.echoes_blamed),
    _adapt("duplicate_tool", tools.without_duplicates, "twice", blind=1),
    TOOLS_BY_PROMPT,
    _adapt(
        "system_role",
        roles.without_system_role,
        "system_role",
        blind=2,
        blind_needs=(_by_prompt,),
        yields_to=("roles",),
    ),
    _adapt("schema", tools.with_portable_schemas, "schema", blind=2),
    _adapt("no_parameters", tools.without_empty_parameters, "no_properties", needs=(_chat,)),
    ALIASES,
    _adapt("tool_choice", tools.with_free_choice, "forced_choice", blind=2, frees_choice=True),
    _heal("call_form", history.legal_names, *_MISTRAL, blind=1, needs=_WHOLE),
    _heal("id_form", history.nine_character_ids, "id_length", needs=_WHOLE),
    _heal("id_form", history.portable_ids, "ids", "user_after_result", blind=1, needs=_WHOLE),
    # A prompt cache is worth much, so its marks go only in the second guess.
    _adapt("hint", fields.without_hint, blind=2, variants=fields.hints_in),
    _adapt("parameter", fields.without_parameter, variants=fields.parameters_blamed),
    _adapt(REPLY_LIMIT, fields.with_lower_limit, variants=fields.room_for_reply),
    _adapt("limit_name", fields.with_other_limit_name, variants=fields.limit_name_blamed, needs=(_chat,)),
    _adapt("surrogate", _whole_characters, "surrogate"),
)
_PLACE = {row.change: at for at, row in enumerate(ROWS)}
_NONE = frozenset[Rewrite]()
_BY_PROMPT = frozenset[Rewrite]({TOOLS_BY_PROMPT})


def still_fitting(taught: frozenset[Rewrite], wire: WireRequest, policy: Policy) -> frozenset[Rewrite]:
    """Those rewrites of a lesson that may be made to this later request."""
    return frozenset(row for row in _in_order(taught) if _is_possible(row, wire, taught, policy))


def stated_by(policy: Policy, request: ModelRequest) -> frozenset[Rewrite]:
    """Those that are made without waiting for a refusal."""
    return _BY_PROMPT if policy.upstream.tools == "prompt" and has_tools_for_prompt(request) else _NONE


def body_for(wire: WireRequest, prompt: Prompt) -> bytes:
    """What is sent to the provider, which is the agent's own body if nothing differs."""
    written = wire.write(prompt)
    if not prompt.rewrites:
        return written
    body = _rewritten(given := exact_json.loads(written), wire, prompt.rewrites)
    return written if body == given else exact_json.as_bytes(body)


def to_try(
    wire: WireRequest, prompt: Prompt, policy: Policy, status: int, blame: Blame, overflow: Overflow | None
) -> tuple[frozenset[Rewrite], frozenset[Rewrite]]:
    """Of the rows that apply to a refused prompt: those that its error names or, if there are none, the blind ones."""
    made, rows = prompt.rewrites, [row for row in ROWS if _is_possible(row, wire, prompt.rewrites, policy)]
    if (
        not rows
        or blame.is_off_limits
        or TOO_MANY_TOOLS in blame.causes
        or not (blame.causes or overflow or status in (400, 422, 500))
    ):
        return _NONE, _NONE
    refusal = Refusal(status, blame, overflow, wire, exact_json.loads(wire.write(prompt)), made)
    if overflow and overflow.limit:  # whatever else it names is only a part of the prompt
        rows = [row for row in rows if row.name == REPLY_LIMIT and not prompt.is_shortened]
    rows = [one for row in rows for one in _variants(row, refusal) if one not in made]
    if named := _applying([row for row in rows if _is_named(row, blame)], refusal):
        names = {row.name for row in named}
        return frozenset(row for row in named if names.isdisjoint(row.yields_to)), _NONE
    if overflow or status not in (400, 422, 500) or "tools" in blame.causes:
        return _NONE, _NONE
    # Signed thinking is bound to all that came before it, so a guess must not change that history.
    is_signed = any(isinstance(entry, Turn) and entry.signed for entry in wire.request.history)
    blind = (
        row for row in rows if row.blind and (status != 500 or row == _ROLES) and not (is_signed and row.kind == "heal")
    )
    rows = sorted((row for row in blind if all(need(wire, made) for need in row.blind_needs)), key=attrgetter("blind"))
    return _NONE, frozenset(_applying(rows, refusal))


def _is_possible(row: Row, wire: WireRequest, made: Collection[Rewrite], policy: Policy) -> bool:
    if not policy.repair.heal or (
        row == TOOLS_BY_PROMPT and (policy.upstream.tools == "native" or not policy.repair.lift)
    ):
        return False
    return all(need(wire, made) for need in row.needs)


def _variants(row: Row, refusal: Refusal) -> Iterable[Row]:
    if not row.variants:
        return [row]
    return [row.replace(key=key, amount=amount) for key, amount in row.variants(refusal)]


def _is_named(row: Row, blame: Blame) -> bool:
    """A row with no causes is named by having found a variant, unless it would have been tried blind too."""
    if row.causes:
        return not blame.causes.isdisjoint(row.causes)
    return not row.blind or row.key in blame.text


def _applying(rows: list[Row], refusal: Refusal) -> list[Row]:
    """One row may make another apply, as when an empty turn goes from between two of the user's."""
    body, wire, made = refusal.body, refusal.wire, refusal.made
    applying: list[Row] = []
    sent = changed = _rewritten(body, wire, made) if rows else body
    for row in rows:
        if row.amount:  # which counts from the agent's own body
            applying += [row] * (_rewritten(body, wire, with_rewrites(made, {row})) != sent)
        elif (after := row.made_in(changed, wire)) != changed:
            applying, changed = [*applying, row], after
    return applying


def _in_order(rewrites: Collection[Rewrite]) -> list[Row]:
    return sorted((one for one in rewrites if isinstance(one, Row)), key=lambda row: (_PLACE[row.change], row.key))


def _rewritten(body: Json, wire: WireRequest, rewrites: Collection[Rewrite]) -> Json:
    for row in _in_order(rewrites):
        body = row.made_in(body, wire)
    return body
