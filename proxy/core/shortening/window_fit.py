"""One history in one window: what each entry weighs, and what it becomes under the latest compaction."""

from collections.abc import Collection, Mapping

from proxy.core.frozen import Value
from proxy.core.memo import bytes_of, for_each_turn
from proxy.core.shortening import fit
from proxy.core.shortening.arguments import LONGEST_KEPT, shortened_arguments
from proxy.core.shortening.compact import MARKER, SMALL_ROOM, Call, Compacted, Result, answer_alone, compacted, same_as
from proxy.core.shortening.dense import densely
from proxy.core.shortening.pager import advice_for
from proxy.core.shortening.render import ResultForm, render
from proxy.core.shortening.truncate import size_of, with_note, without_blobs
from proxy.core.values import Entry, Message, Outcome, ToolResult, Turn

_TINY = 120  # characters of a result that stays whole while there is any room
_PAGER = 650  # bytes of its declaration
_WORTH_REWRITING = 0.9  # of a text's length
_LEAST_FREE = 0.1  # of the room; with less, the prompt gives up what it can do without
_BULKY = 0.33  # of the room
_NO_FORM = ResultForm()


class Traits(Value, frozen=True):
    """What a result's tool and call say of how it may be cut."""

    keeps_form: bool
    name: str
    call: str
    question: str


class Fitted(Value, frozen=True):
    history: list[Entry]
    changed: list[int]
    cut: list[int]  # the results that have lost something
    offers_pager: bool
    rule: str


class WindowFit:
    def __init__(
        self,
        whole: list[Entry],
        shown: list[Entry],
        visible: int,
        forms: Mapping[int, ResultForm],
        spared: Collection[int],
        room: fit.Room,
        traits: Mapping[int, Traits],
    ) -> None:
        """`shown` is `whole` in its tools' own `forms`. From `visible` on it is hidden, and `spared` stay whole."""
        self._whole, self._shown, self._visible, self._forms = whole, shown, visible, forms
        self._spared, self._room, self._traits = spared, room, traits
        self._results: list[Result] = []
        self._calls: list[Call] = []
        self._already_cut: set[int] = set()

    def fitted(self) -> Fitted | None:
        """None if what can't be cut is too large for the window."""
        room = self._room.size - self._room.beside_history
        plan = fit.latest_compaction(loads := self._loads(is_tight=False), room - _PAGER)
        free = room - _PAGER - sum(load.fixed for load in loads)
        if is_tight := plan is not None and free < self._room.size * _LEAST_FREE:
            plan = fit.latest_compaction(loads := self._loads(is_tight=True), room + self._room.spare)
            if sum(load.fixed for load in loads) > room + self._room.spare:
                return None
        if plan is None:
            return self._written(Compacted({}, {}, frozenset()), 0, is_tight)
        said = [one.user_text for one in self._whole[: plan.end] if type(one) is Message and one.user_text]
        results = tuple([one for one in self._results if one.at < plan.end])
        calls = tuple([one for one in self._calls if one.at < plan.end])
        return self._written(compacted(results, calls, tuple(said), plan, self._room.size), plan.start, is_tight)

    def _loads(self, is_tight: bool) -> list[fit.Load]:
        self._results, self._calls = [], []
        loads: list[fit.Load] = []
        texts: set[str] = set()
        notes: set[str] = set()
        last_turn = next((at for at in reversed(range(len(self._shown))) if type(self._shown[at]) is Turn), -1)
        whole = fixed = results = arguments = repeated = 0
        for at, entry in enumerate(self._shown):
            if type(entry) is ToolResult:
                is_own = at > last_turn >= self._visible  # the latest page or feedback, without which asking is in vain
                is_tiny = len(entry.text) <= _TINY and not entry.edited
                if entry.for_program or at in self._spared or is_own or (is_tiny and not is_tight):
                    size = kept = size_of(entry.text)
                else:
                    form, result = self._forms.get(at, _NO_FORM), self._result(at, is_tight)
                    self._results.append(result)
                    size = size_of(result.whole)
                    kept, results = min(size, MARKER), results + max(size - MARKER, 0)
                    if result.whole in texts and size > (reference := len(same_as(result.name))):
                        repeated, kept = repeated + size - MARKER, max(reference, MARKER)
                    texts.add(result.whole)
                    if form is not _NO_FORM:
                        size += len(form.note) + len(form.ending) + 1
                        kept += 0 if is_tight and form.note in notes else len(form.note) + 1
                        kept += len(form.ending) if form.ending not in notes else 0
                        notes |= {form.note, form.ending}
                whole, fixed = whole + size + fit.WRAPPING, fixed + kept + fit.WRAPPING
                continue
            size, saving = self._room.size_of(entry), 0
            if type(entry) is Turn:
                if at < self._visible and not entry.continues:  # the model was asked here
                    loads.append(fit.Load(at, whole, fixed, results, arguments, repeated))
                    whole = fixed = results = arguments = repeated = 0
                if entry.calls:
                    said = (
                        entry.calls[0].arguments
                        if len(entry.calls) == 1
                        else "\n".join([one.arguments for one in entry.calls])
                    )
                    if len(said) > LONGEST_KEPT and at not in self._spared and at < self._visible:
                        saving = max(size - self._room.size_of(_shortened(entry, is_tight)), 0)
                    self._calls.append(Call(at, said, saving))
            whole, fixed, arguments = whole + size, fixed + size - saving, arguments + saving
        return [*loads, fit.Load(len(self._shown), whole, fixed, results, arguments, repeated)]

    def _result(self, at: int, is_tight: bool) -> Result:
        given, shown, traits = self._whole[at], self._shown[at], self._traits[at]
        assert isinstance(given, ToolResult) and isinstance(shown, ToolResult)
        source = given.text
        whole, is_cut = _lossless(source, traits.keeps_form)
        if shown.whole:  # its tool's own limit has cut it
            form = self._forms[at]
            own = render(
                source, given.reading, form.replace(note="", ending=""), advice_for(form.name) if form.name else ""
            )[0]
            source, whole = own if form.outcome is not Outcome.OK else source, min(whole, own, key=len)
            is_cut |= whole is own
        name = "" if is_tight else traits.name
        result, room = Result(at, whole, source, traits.keeps_form, name, traits.call, traits.question), self._room.size
        # A small model loses its answer in a table that fills its window, even if nothing is missing from that.
        is_bulky = room <= SMALL_ROOM and not is_cut and whole is not source and room * _BULKY < len(whole) <= room
        if is_bulky and (answer := answer_alone(result, int(room * _BULKY))):
            result, is_cut = result.replace(whole=answer), True
        if is_cut:
            self._already_cut.add(at)
        return result

    def _written(self, done: Compacted, start: int, is_tight: bool) -> Fitted:
        """Of the results that were old at the compaction, none keeps its note on a loop."""
        history, changed, notes = list(self._shown), [], set[str]()
        for result in reversed(self._results):
            at, given, form = result.at, self._whole[result.at], self._forms.get(result.at)
            text = body = done.cut.get(at) or done.equal.get(at) or result.whole
            if form:
                note = "" if is_tight and form.note in notes and at < start else form.note
                text = with_note(body, note) + (form.ending if at >= start else "")
                notes.add(form.note)
            if text is not given.text:
                is_changed = body is not given.text
                history[at] = given.replace(text=text, edited=True, whole=given.text if is_changed else "")
                changed += [at] * is_changed
        for at in done.shortened:
            history[at] = _shortened(history[at], is_tight)
        rule = (
            "newest_results"
            if max(done.cut, default=-1) >= start
            else "old_results"
            if done.cut or done.shortened
            else "rewritten"
        )
        return Fitted(history, [*changed, *done.shortened], [*done.cut, *self._already_cut], not is_tight, rule)


def _shortened(turn: Entry, is_tight: bool) -> Turn:
    assert isinstance(turn, Turn)
    calls = tuple(
        one.replace(arguments=shortened_arguments(one.arguments, not is_tight))
        if len(one.arguments) > LONGEST_KEPT
        else one
        for one in turn.calls
    )
    return turn.replace(calls=calls, edited=True, whole=turn.calls)


def _lossless(text: str, keeps_form: bool) -> tuple[str, bool]:
    """The very text if rewriting saves little, and whether base64 was left out."""
    short, has_blobs = _rewritten(text, keeps_form) if len(text) > 100 else ("", False)
    return short or text, has_blobs


@for_each_turn(lambda rewritten, text, _keeps_form: bytes_of(rewritten[0], text))
def _rewritten(text: str, keeps_form: bool) -> tuple[str, bool]:
    bare = without_blobs(text)
    short = bare if keeps_form or len(dense := densely(bare)) > len(bare) * _WORTH_REWRITING else dense
    return short if len(short) < len(text) else "", len(bare) < len(text)
