"""The one pass that decides what each entry of a history becomes for the model.

Each result first gets its tool's own limit and note. If the history then overflows the window, it is rewritten without
loss and compacted as far as it must be. Every text is made from the agent's own, so nothing is ever lengthened, and no
cut loses a note.
"""

import sys
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from types import MappingProxyType

from proxy.core.frozen import Value
from proxy.core.history.review import AnsweredCall
from proxy.core.policy.settings import Policy, Results, ToolRules
from proxy.core.results import error_patterns, workspace
from proxy.core.results.outcomes import EDGE
from proxy.core.shortening import fit
from proxy.core.shortening.pager import MAX_PAGE, PAGER, WholeResult, advice_for, may_offer_pager
from proxy.core.shortening.render import Loss, ResultForm, render
from proxy.core.shortening.result_context import ResultInContext, results_in_context
from proxy.core.shortening.window_fit import Traits, WindowFit
from proxy.core.values import Entry, ModelRequest, Outcome, ToolResult, Turn

MAY_HAVE_HAPPENED = "The action may have happened all the same. Check before you repeat it."
_NO_LIMIT, _DEFAULT_LIMIT = sys.maxsize, Results().max_chars


class Shortened(Value, frozen=True):
    history: list[Entry]  # with the hidden turns
    places: tuple[int, ...] = ()  # of the agent's entries that are shown only in part, or in another form
    readable: Mapping[str, WholeResult] = {}  # by name; empty unless the pager is offered
    page_size: int = MAX_PAGE
    fits: bool = True  # if not, no cut would make it fit the window, and it has none for that
    fitted: str = ""  # the rule by which it was cut for the window, if it was
    saved: int | None = None  # characters, in all, if it was


class Shortener:
    def __init__(
        self,
        history: list[Entry],
        request: ModelRequest,
        policy: Policy,
        notable: Sequence[AnsweredCall] = (),
        looping: Mapping[int, str] = MappingProxyType({}),
    ) -> None:
        """`notable` has the results that failed or are over their limit, and `looping` the notes on loops."""
        self._history, self._request, self._policy = history, request, policy
        self._notable, self._looping = notable, looping

    def shorten(
        self, hidden: Sequence[Entry] = (), spared: Collection[int] = (), room: fit.Room | None = None
    ) -> Shortened:
        """The results at `spared` stay whole."""
        whole = [*self._history, *hidden] if hidden else self._history
        forms = {at: form.uncut() if at in spared else form for at, form in self._forms.items()}
        shown = self._rendered(whole, forms)
        if room is None or room.taken_by(shown.history) <= room.unfitted:
            return shown if room is None else shown.replace(page_size=fit.page_size(room))
        fitted = WindowFit(whole, shown.history, len(self._history), forms, spared, room, self._traits(whole)).fitted()
        if fitted is None:
            return shown.replace(fits=False, page_size=fit.page_size(room))
        history, contexts, readable = fitted.history, self._contexts, dict(shown.readable)
        places = tuple(at for at in sorted({*shown.places, *fitted.changed}) if at < len(self._history))
        for at in fitted.cut if fitted.offers_pager else ():
            if at < len(self._history) and self._may_page(contexts[at]):
                readable[contexts[at].name] = WholeResult(
                    whole[at].text, self._rules_of(contexts[at]).results.max_chars
                )
        return Shortened(
            history,
            places,
            readable,
            fit.page_size(room),
            True,
            fitted.rule,
            sum(_length(whole[at]) - _length(history[at]) for at in places),
        )

    def _traits(self, whole: list[Entry]) -> dict[int, Traits]:
        contexts = self._contexts if whole is self._history else results_in_context(whole)
        of_tool: dict[str, tuple[bool, bool]] = {}
        traits = {}
        for at, context in contexts.items():
            tool = context.call.name if context.call else ""
            if tool not in of_tool:
                of_tool[tool] = self._is_workspace(tool), self._may_page(context)
            is_workspace, may_page = of_tool[tool]
            name = context.name if may_page and at < len(self._history) else ""
            traits[at] = Traits(is_workspace, name, context.call.arguments if context.call else "", context.question)
        return traits

    def _is_workspace(self, tool: str) -> bool:
        """If its call is out of sight, a result may be any tool's."""
        rules, toolset = self._policy.rules(tool), self._request.toolset
        return any(workspace.is_workspace(name, rules, toolset) for name in ([tool] if tool else toolset.tools))

    def _rendered(self, whole: list[Entry], forms: Mapping[int, ResultForm]) -> Shortened:
        history, places, readable, needs_pager = whole, [], {}, False
        for at, form in sorted(forms.items()):
            entry = whole[at]
            assert isinstance(entry, ToolResult)
            text, loss = render(entry.text, entry.reading, form, advice_for(form.name) if form.name else "")
            if text == entry.text:
                continue
            history = list(history) if history is whole else history
            history[at] = entry.replace(text=text, edited=True, whole=entry.text if loss else "")
            if loss and at < len(self._history):
                places.append(at)
            if loss and form.name:
                readable[form.name] = WholeResult(entry.text, self._rules_of(self._contexts[at]).results.max_chars)
                needs_pager |= loss is Loss.CONTENT
        return Shortened(history, tuple(places), readable if needs_pager and may_offer_pager(self._request) else {})

    @cached_property
    def _contexts(self) -> dict[int, ResultInContext]:
        return results_in_context(self._history)

    @cached_property
    def _forms(self) -> dict[int, ResultForm]:
        """What each result's own tool calls for, whatever the window."""
        request, forms = self._request, {}
        can_page = PAGER not in request.toolset.tools and request.can_be_asked_again
        # Adding the pager to `tools` would void the signatures that were made without it.
        signed = (at for at, one in enumerate(self._history) if isinstance(one, Turn) and one.signed)
        pages_until = next(signed, _NO_LIMIT) if self._notable else 0
        for run in self._notable:
            rules, length = self._policy.rules(run.call.name), len(run.result.text)
            form = self._own_form(run, rules)
            is_over = length > form.limit or (run.outcome is not Outcome.OK and length > form.error_limit)
            if run.result.for_program or not (is_over or form.note):
                continue
            context = self._contexts[run.at]
            name = context.name if can_page and rules.results.paging and run.at < pages_until else ""
            is_own_limit = form.limit < _DEFAULT_LIMIT or (form.limit > _DEFAULT_LIMIT and not rules.results.paging)
            if not is_own_limit and not (name and may_offer_pager(request) and not request.stored):
                # What is cut would be lost for good, if only from the next stored turn on, so only the window cuts it.
                form = form.replace(limit=_NO_LIMIT)
            forms[run.at] = form = form.replace(name=name, query=context.query, question=context.question)
            if name and render(run.result.text, run.result.reading, form, advice_for(name))[1] is Loss.CONTENT:
                pages_until = _NO_LIMIT
        return forms | {at: forms.get(at, ResultForm()).replace(ending=note) for at, note in self._looping.items()}

    def _own_form(self, run: AnsweredCall, rules: ToolRules) -> ResultForm:
        results, is_workspace = rules.results, self._is_workspace(run.call.name)
        limit = results.max_chars if not is_workspace or rules.states("results.max_chars") else _NO_LIMIT
        cuts_errors = not is_workspace or rules.states("results.max_error_chars")
        note = rules.hint if run.outcome is Outcome.TOOL_FAILURE else ""
        if run.outcome is Outcome.TOOL_FAILURE and cuts_errors and rules.effect == "write":
            ends = run.result.text[:EDGE] + run.result.text[-EDGE:]
            note = f"{MAY_HAVE_HAPPENED} {note}".strip() if error_patterns.MAY_HAVE_RUN.search(ends) else note
        note = "" if note[:40] in run.result.text else note  # a stored conversation may resend what we wrote
        return ResultForm(
            limit, results.max_error_chars if cuts_errors else _NO_LIMIT, note, run.outcome, rules.patterns
        )

    def _rules_of(self, context: ResultInContext) -> ToolRules:
        return self._policy.rules(context.call.name if context.call else "")

    def _may_page(self, context: ResultInContext) -> bool:
        return self._rules_of(context).results.paging and may_offer_pager(self._request)


def _length(entry: Entry) -> int:
    return sum(len(call.arguments) for call in entry.calls) if isinstance(entry, Turn) else len(entry.text)
