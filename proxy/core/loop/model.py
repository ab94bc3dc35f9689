"""Getting a reply out of the provider: mending what it refuses in a request, and waiting out its passing errors."""

from collections.abc import Sequence

from proxy.core.history.heal import heal_for
from proxy.core.loop.commands import Ask, Attempt, Constraint, Prompt, Steps
from proxy.core.loop.context import LoopContext
from proxy.core.request.mask import Mask
from proxy.core.request.plan import Forward
from proxy.core.values import HISTORY_REMEDIES, WIRE_REMEDIES, Action, Entry, ProviderError, Remedy

MAX_REQUESTS = 16  # to the provider for one of the agent's, whatever they are for
MAX_RESENDS = 3
MAX_WAIT = 60  # seconds in all


class Model:
    """The model as one request of the agent's sees it, with the hidden turns so far."""

    def __init__(self, context: LoopContext) -> None:
        assert isinstance(context.plan, Forward)
        self._context, self.history = context, context.history
        self._mask, self._first_actions = (
            Mask() if context.plan.mask.unsaid else context.plan.mask,
            context.plan.actions,
        )
        self._hidden: list[Entry] = []
        self._remedies: frozenset[Remedy] = frozenset()
        self._requests = self._samples = self._resends = 0
        self._waited = 0.0
        self._stream_has_begun = False

    @property
    def may_ask(self) -> bool:
        return self._requests < MAX_REQUESTS

    def ask(
        self,
        hidden: Sequence[Entry] = (),
        actions: Sequence[Action] = (),
        constraint: Constraint | None = None,
        live: bool = True,
    ) -> Steps[Attempt]:
        """Add the hidden turns, and ask until there is a reply or an error that nothing here can cure."""
        self._hidden += hidden
        prompt, wait = self._prompt(constraint)[0], 0.0
        actions = actions if self._requests else self._first_actions
        while True:
            self._requests += 1
            attempt: Attempt = yield Ask(prompt, tuple(actions), live, wait)
            error = attempt.error
            self._stream_has_begun |= live and self._context.request.stream and (not error or error.status == 200)
            if attempt.replies or not error or not self.may_ask:
                self._samples += 1
                return attempt
            if healed := self._healed(prompt, error):
                (prompt, actions), wait = healed, 0
            elif (wait := self._wait_after(error, constraint)) > 0:
                actions = (Action("resend", "rate_limit" if error.status == 429 else "provider_error"),)
            else:
                self._samples += 1
                return attempt

    def _prompt(self, constraint: Constraint | None) -> tuple[Prompt, list[str]]:
        """Also gives the rules that healing its history took."""
        history, rules = [*self.history, *self._hidden] if self._hidden else self.history, list[str]()
        if self._remedies & HISTORY_REMEDIES and self._context.request.self_contained:
            history, rules = heal_for(self._remedies, history)
        return Prompt(history, self._mask, bool(self._context.pages), self._remedies, constraint, self._samples), rules

    def _healed(self, refused: Prompt, error: ProviderError) -> tuple[Prompt, list[Action]] | None:
        """The prompt under the rules that only some providers have, if that changes it. Each is tried once."""
        new = error.remedies - self._remedies
        # A vague refusal of a constrained request is most likely about the constraint.
        if not (new & WIRE_REMEDIES if refused.constraint else new) or not self._context.policy.repair.heal:
            return None
        self._remedies |= new
        rules = sorted(remedy.value for remedy in new & WIRE_REMEDIES)
        if self._mask.tools and Remedy.TOOLS_KEPT in new:
            self._mask = self._mask.replace(tools=frozenset())  # calls to them are still asked about
            rules.append(Remedy.TOOLS_KEPT.value)
        prompt, history_rules = self._prompt(refused.constraint)
        rules = history_rules * (prompt.history != refused.history) + rules
        return (prompt, [Action("heal", rule) for rule in rules]) if rules else None

    def _wait_after(self, error: ProviderError, constraint: Constraint | None) -> float:
        """How long to wait before sending the same again, or 0 if it is not to be sent again.

        A client sends its request again after such a status, but not once its stream has begun.
        """
        passing = error.status in (408, 429) or (error.status >= 500 and error.status != 504)
        # Some servers answer 500 to a schema that they can't compile.
        if not (passing and self._stream_has_begun) or (constraint and error.is_refusal) or self._context.request.acts:
            return 0
        wait = error.retry_after or 0.5 * 2.0**self._resends
        if self._resends == MAX_RESENDS or self._waited + wait > MAX_WAIT:
            return 0
        self._resends, self._waited = self._resends + 1, self._waited + wait
        return wait
