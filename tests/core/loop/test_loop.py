"""The loop, driven with values alone."""

import itertools

import pytest

from proxy.core.history.prepare import prepare_history
from proxy.core.history.review import HistorySummary
from proxy.core.loop import verdicts
from proxy.core.loop.commands import (
    Ask,
    Attempt,
    Deliver,
    Fail,
    LockRefusal,
    NoteLesson,
    NoteSupport,
    TakeLocks,
    advance,
)
from proxy.core.loop.context import LoopContext, judge_context
from proxy.core.loop.fates import fates_of
from proxy.core.loop.loop import loop
from proxy.core.loop.model import MAX_REQUESTS
from proxy.core.policy.settings import Policy
from proxy.core.resilience.mask import Mask
from proxy.core.resilience.plan import Forward
from proxy.core.schemas.schema import Schema
from proxy.core.shortening.pager import PAGER
from proxy.core.values import (
    Message,
    ModelReply,
    ModelRequest,
    Overflow,
    ProviderError,
    Rewrite,
    StopReason,
    ToolCall,
    ToolResult,
    ToolSet,
    Turn,
)
from proxy.core.writes.once import OnceLock
from proxy.core.writes.refusals import Correctable

TOOLSET = ToolSet({"add": Schema({"properties": {"n": {"type": "integer"}}, "required": ["n"]})})
QUESTION = [Message("user", "Add one.")]
FIRST_GUESS, SECOND_GUESS, NAMED = Rewrite("first", "heal", 1), Rewrite("second", "adapt", 2), Rewrite("named", "adapt")
REFUSED = ProviderError(400, blind=frozenset({FIRST_GUESS}))
LONG = [Turn((ToolCall("log", "read", "{}"),)), ToolResult("log", "A long line.\n" * 50)]
OUTAGE, OVERFLOW = ProviderError(500), ProviderError(400, overflow=Overflow())


def calling(arguments, name="add"):
    return ModelReply((ToolCall("id", name, arguments, source={}),), announced=True)


GOOD, BROKEN, MISTYPED, UNKNOWN = calling('{"n": 1}'), calling('{"n": '), calling('{"n": "x"}'), calling("{}", "nope")
PAGE, EMPTY, IN_JSON = calling("{}", PAGER), ModelReply(), ModelReply(text='{"name": "add", "arguments": {"n": 1}}')


def context_for(history=QUESTION, stream=False, paged=False, seed="seed", **written):
    defaults = written.get("defaults", {}) | ({"results": {"max_chars": 400}} if paged else {})
    policy, plan = Policy.model_validate(written | {"defaults": defaults}), Forward(Mask(), [])
    request = ModelRequest([*LONG, *history] if paged else history, TOOLSET, stream)
    prepared = prepare_history(request, policy, HistorySummary())
    assert prepared.shown.readable or not paged
    return LoopContext(request, policy, prepared, plan, judge_context(request, prepared, plan, policy, seed, ""))


def run(outcomes, context, transcript=None):
    """The loop's commands and then its answer, or its next Ask if the outcomes run out."""
    steps, outcomes, taken, told = loop(context, [] if transcript is None else transcript), iter(outcomes), [], None
    while True:
        taken.append(step := advance(steps, told))
        told = None
        if isinstance(step, Deliver | Fail):
            return taken
        if isinstance(step, TakeLocks):
            told = LockRefusal(dict.fromkeys(step.locks, OnceLock("taken before", Correctable())))
        if isinstance(step, Ask):
            if (outcome := next(outcomes, None)) is None:
                return taken
            failed = isinstance(outcome, ProviderError)
            told = Attempt(step.prompt, () if failed else (outcome,), outcome if failed else None)


def asks(taken):
    return [step for step in taken if isinstance(step, Ask)]


def test_a_sound_reply_takes_one_attempt_and_changes_nothing():
    first, last = run([GOOD], context_for())
    assert first.prompt.history is QUESTION and first.live and isinstance(last, Deliver) and not last.actions


def test_each_reprompt_adds_to_the_hidden_turns_and_is_not_streamed():
    *sent, last = run([BROKEN, BROKEN, GOOD], context_for())
    assert [(len(ask.prompt.history), ask.live) for ask in sent] == [(1, True), (3, False), (5, False)]
    assert last.verdicts[0].calls == GOOD.calls


def test_a_rewrite_is_tried_once_and_uses_up_no_reprompt():
    *sent, last = run([REFUSED, BROKEN, BROKEN, REFUSED], context_for())
    assert [ask.prompt.rewrites for ask in asks(sent)] == [set(), *[{FIRST_GUESS}] * 3]
    assert last.attempt.prompt is sent[1].prompt and last.verdicts[0].keeps_stop


def test_named_rewrites_go_first_and_blind_ones_by_their_turn():
    error = ProviderError(400, named=frozenset({NAMED}), blind=frozenset({FIRST_GUESS, SECOND_GUESS}))
    taken = run([error, *[error.replace(source="later")] * 3], context_for())
    assert [ask.prompt.rewrites - {NAMED} for ask in asks(taken)[1:]] == [set(), {FIRST_GUESS}, error.blind]
    assert taken[-1].attempt.error is error and not any(isinstance(one, NoteLesson) for one in taken)


def test_a_rewrite_that_only_a_hidden_turn_needed_is_no_lesson():
    assert any(isinstance(step, NoteLesson) for step in run([REFUSED, GOOD], context_for()))
    assert not any(isinstance(step, NoteLesson) for step in run([BROKEN, REFUSED, GOOD], context_for()))


def test_a_400_that_no_rewrite_applies_to_is_the_answer():
    [_, last] = run([error := ProviderError(400)], context_for())
    assert isinstance(last, Fail) and last.attempt.error is error


@pytest.mark.parametrize("error", [REFUSED, OUTAGE, OVERFLOW])
def test_an_error_says_nothing_of_a_constraint_to_other_conversations(error):
    assert not any(isinstance(step, NoteSupport) for step in run([MISTYPED, error, GOOD], context_for()))


def test_the_wait_doubles_while_a_stream_is_open_and_the_provider_is_down():
    taken = run([BROKEN, *[OUTAGE] * 9], context_for(stream=True))
    assert [ask.wait for ask in asks(taken)] == [0, 0, 0.5, 1, 2]


def test_the_same_seed_gives_the_same_ids():
    nameless = GOOD.replace(calls=(GOOD.calls[0].replace(id=""),))
    ids = [run([nameless], context_for(seed=seed))[-1].verdicts[0].calls[0].id for seed in "aab"]
    assert ids[0] == ids[1] != ids[2]


def test_each_attempt_is_judged_once(monkeypatch):
    judged, judge = [], verdicts.judge
    monkeypatch.setattr(verdicts, "judge", lambda reply, context: judged.append(reply) or judge(reply, context))
    run([BROKEN, BROKEN, GOOD], context_for())
    assert judged == [BROKEN, BROKEN, GOOD]


@pytest.mark.parametrize(
    ("written", "outcomes"),
    [
        ({"defaults": {"effect": "read"}}, (GOOD, BROKEN, MISTYPED, UNKNOWN, EMPTY, IN_JSON, REFUSED, OUTAGE)),
        ({"repair": {"on_exhausted": "error"}, "stream": True}, (GOOD, BROKEN, MISTYPED, OUTAGE, OVERFLOW)),
        ({"stream": True, "paged": True}, (GOOD, BROKEN, PAGE, OUTAGE, OVERFLOW)),
        ({"tools": {"add": {"once": True}}, "paged": True}, (GOOD, BROKEN, PAGE, EMPTY, REFUSED, OUTAGE)),
    ],
    ids=["reads", "writes", "pages", "a locked write"],
)
def test_every_sequence_of_six_outcomes_ends_within_the_cap(written, outcomes):
    """After the sixth, the last two outcomes repeat for as long as the loop asks."""
    context, pending, ended = context_for(**written), [()], 0
    while pending:
        sequence = pending.pop()
        taken = run(itertools.chain(sequence, itertools.cycle(sequence[-2:] if len(sequence) == 6 else ())), context)
        if isinstance(taken[-1], Ask):
            pending += [(*sequence, outcome) for outcome in outcomes]
            continue
        ended += 1
        delivered = [call for verdict in getattr(taken[-1], "verdicts", ()) for call in verdict.calls]
        assert len(asks(taken)) <= MAX_REQUESTS and all(call.name != PAGER for call in delivered)
        assert not (context.policy.has_once and delivered)
        if isinstance(taken[-1], Deliver) and any(isinstance(step, TakeLocks) for step in taken):
            assert taken[-1].verdicts[0].text  # a withheld write never ends in silence
    assert ended > 500


def test_pages_reprompts_and_resends_share_the_one_cap():
    context = context_for(stream=True, paged=True, repair={"reprompts": 10})
    assert len(asks(run(itertools.cycle([PAGE, BROKEN]), context))) == MAX_REQUESTS


def test_telling_the_model_of_a_repeat_gives_it_no_new_reprompts():
    taken = run([BROKEN, BROKEN, GOOD, BROKEN, BROKEN], context_for(tools={"add": {"once": True}}))
    assert len(asks(taken)) == 4 and isinstance(taken[-1], Deliver)


@pytest.mark.parametrize("between", [(), (PAGE,)], ids=["at once", "after a page"])
def test_a_model_that_is_asked_for_its_answer_does_not_repeat_a_write(between):
    written = [*QUESTION, Turn(GOOD.calls), ToolResult("id", "Added.")]
    last = run([EMPTY, *between, GOOD], context_for(written, paged=True))[-1]
    assert last.attempt.replies == (EMPTY,) and not last.verdicts[0].calls


def test_a_write_is_not_repeated_though_other_calls_came_after_it():
    other = Turn(calling('{"n": 2}').calls), ToolResult("id", "Added.")
    history = [*QUESTION, Turn(GOOD.calls), ToolResult("id", "Added."), *other]
    assert not run([EMPTY, GOOD], context_for(history))[-1].verdicts[0].calls
    assert run([EMPTY, calling('{"n": 3}')], context_for(history))[-1].verdicts[0].calls


@pytest.mark.parametrize("then", [REFUSED, OUTAGE, PAGE], ids=["a refusal", "an outage", "pages without end"])
def test_a_page_does_not_cost_the_agent_a_reply_that_it_could_have_used(then):
    last = run(itertools.chain([MISTYPED, PAGE], itertools.repeat(then)), context_for(paged=True))[-1]
    assert last.verdicts[0].calls == MISTYPED.calls


@pytest.mark.parametrize("required", [False, True])
def test_an_outage_is_not_hidden_behind_an_apology(required):
    context = context_for(paged=True)
    context = context.replace(request=context.request.replace(toolset=TOOLSET.replace(required=required)))
    last = run(itertools.chain([calling("{", PAGER), PAGE], itertools.repeat(OUTAGE)), context)[-1]
    assert isinstance(last, Fail) and last.attempt.error is OUTAGE and not last.error


@pytest.mark.parametrize("between", [(), (PAGE,)], ids=["at once", "after a page"])
def test_a_write_is_not_repeated_when_the_answer_is_asked_for_after_a_bad_call(between):
    written = [*QUESTION, Turn(GOOD.calls), ToolResult("id", "Added.")]
    last = run([UNKNOWN, *between, EMPTY, GOOD], context_for(written, paged=True))[-1]
    assert last.verdicts[0].calls == UNKNOWN.calls


def test_an_answer_from_a_page_is_delivered_though_it_is_cut_off():
    answer = ModelReply(text="The log says", stop=StopReason.CUT)
    assert run([EMPTY, PAGE, answer], context_for(paged=True))[-1].attempt.replies == (answer,)


@pytest.mark.parametrize("then", [PAGE, BROKEN, EMPTY], ids=["pages", "broken calls", "silence"])
def test_the_agent_hears_of_the_earlier_write_whatever_the_model_fails_at_next(then):
    context = context_for(paged=True, tools={"add": {"once": True}})
    last = run(itertools.chain([GOOD], itertools.repeat(then)), context)[-1]
    assert "already called" in last.verdicts[0].text


def test_an_earlier_reprompt_leaves_the_one_request_for_an_answer():
    history = [*QUESTION, Turn(calling('{"n": 2}').calls), ToolResult("id", "Added.")]
    answer = ModelReply(text="That was added before.")
    last = run([BROKEN, GOOD, EMPTY, answer], context_for(history, tools={"add": {"once": True}}))[-1]
    assert last.attempt.replies == (answer,) and not last.verdicts[0].text


def test_a_repeat_is_reported_once_when_its_hidden_turn_is_refused():
    taken = run([GOOD, *[REFUSED] * 3], context := context_for(tools={"add": {"once": True}}), transcript := [])
    reported = [action.rule for step in taken for action in getattr(step, "actions", ()) if action.kind == "once"]
    assert reported == ["repeat"] and fates_of(transcript, taken[-1], context) == [("add", "withheld")]
    assert "was not run" in taken[-1].verdicts[0].text


def test_a_request_on_which_the_provider_acts_is_not_sent_again_after_an_overflow():
    history = [*QUESTION, Turn(GOOD.calls), ToolResult("id", "A long result. " * 7000, source="")]
    overflow, context = ProviderError(400, overflow=Overflow(4096)), context_for(history)
    assert len(asks(run([overflow, GOOD], context))) == 2
    taken = run([overflow, GOOD], context.replace(request=context.request.replace(acts=True)))
    assert len(asks(taken)) == 1 and isinstance(taken[-1], Fail) and any(isinstance(one, NoteLesson) for one in taken)
