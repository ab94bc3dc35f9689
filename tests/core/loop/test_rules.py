"""The loop, driven with values alone."""

from proxy.core.calls.judge import JudgeContext
from proxy.core.calls.schema import Schema
from proxy.core.loop.context import LoopContext
from proxy.core.loop.rules import next_step
from proxy.core.loop.steps import Attempt, Deliver, Fail, Purpose, Send
from proxy.core.policy.settings import Policy
from proxy.core.request.mask import Mask
from proxy.core.request.plan import Forward
from proxy.core.values import Action, Message, ModelReply, ModelRequest, ProviderError, Remedy, ToolCall, ToolSet

TOOLSET = ToolSet({"add": Schema({"properties": {"n": {"type": "integer"}}, "required": ["n"]})})
QUESTION = [Message("user", "Add one.")]
REFUSED = ProviderError(400, frozenset({Remedy.PORTABLE_HISTORY}))


def calling(arguments, name="add"):
    return ModelReply((ToolCall("id", name, arguments, source={}),), announced=True)


GOOD, BROKEN = calling('{"n": 1}'), calling('{"n": ')


def steps(*outcomes, history=QUESTION, toolset=TOOLSET, **policy):
    """Every step of a request whose attempts end in these replies or errors."""
    judging = JudgeContext(toolset, Policy.model_validate(policy))
    context = LoopContext(ModelRequest(history, toolset), history, Forward(Mask(), []), judging)
    attempts, taken = [], [next_step(context, [])]
    for outcome in outcomes:
        assert isinstance(taken[-1], Send)
        is_error = isinstance(outcome, ProviderError)
        attempts.append(Attempt(taken[-1], () if is_error else (outcome,), outcome if is_error else None))
        taken.append(next_step(context, attempts))
    return taken


def test_a_sound_reply_takes_one_attempt_and_changes_nothing():
    first, last = steps(GOOD)
    assert first.history is QUESTION and isinstance(last, Deliver) and not last.actions


def test_each_reprompt_adds_to_the_hidden_turns_and_leaves_earlier_steps_as_they_were():
    *sends, last = steps(BROKEN, BROKEN, GOOD)
    assert [len(send.history) for send in sends] == [1, 3, 5] and last.verdicts[0].calls == GOOD.calls


def test_a_400_is_healed_once_and_uses_up_no_reprompt():
    late_system = [*QUESTION, Message("system", "Be brief.")]
    taken = steps(REFUSED, BROKEN, BROKEN, REFUSED, history=late_system)
    assert [send.purpose for send in taken[:-1]] == [Purpose.FIRST, Purpose.HEAL, Purpose.REPROMPT, Purpose.REPROMPT]
    assert [send.history[1].role for send in taken[:-1]] == ["system", "user", "user", "user"]
    # The second 400 is for hidden turns, so the agent gets what it would have for the reply before it.
    assert (taken[-1].attempt, taken[-1].actions) == (2, (Action("exhausted", "cut_off", "add"),))


def test_a_400_that_healing_cannot_change_is_the_answer():
    assert steps(REFUSED)[-1] == Fail(None)
