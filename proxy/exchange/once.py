"""What `once` adds to an exchange outside the loop: noting outcomes, and refusing traffic that it can't guard."""

import re
from collections.abc import Sequence
from functools import partial

from proxy.core import exact_json
from proxy.core.errors import ProxyError
from proxy.core.history.once_outcomes import lock_answered_by, with_outcome
from proxy.core.history.review import AnsweredCall
from proxy.core.policy.settings import MAX_NAME
from proxy.core.resilience.once import FirstOutcome
from proxy.core.values import Action
from proxy.dialects.dialect import WireRequest
from proxy.exchange.inbound import Inbound
from proxy.state.once_locks import update_lock

_NAME = re.compile(rb'"name"\s{0,99}:\s{0,99}("(?:[^"\\]|\\.){1,%d}")' % MAX_NAME)


async def note_outcomes(inbound: Inbound, fresh: Sequence[AnsweredCall], tenant: str) -> None:
    for run in fresh:
        if lock_id := lock_answered_by(run, tenant, inbound.policy):
            change = partial(with_outcome, run=run, policy=inbound.policy)
            lock = await update_lock(inbound.runtime.store, lock_id, change)
            if lock and lock.outcome is FirstOutcome.UNKNOWN:
                inbound.trace.report([Action("once", "unknown", run.call.name, lock_id)])


def refuse_if_guarded(inbound: Inbound, wire: WireRequest | None) -> None:
    """In place of relaying a request or its reply unread. The body may not be JSON, so only its names are read."""
    policy, body = inbound.policy, inbound.body
    if policy.has_once and policy.mode == "enforce":
        names = (exact_json.as_object(f'{{"": {name.decode(errors="replace")}}}') for name in set(_NAME.findall(body)))
        hides_names = "Content-Encoding" in inbound.http.headers or (wire and wire.hides_tools)
        if hides_names or any(policy.rules(name[""]).once for name in names if name):
            why = "this request has a tool under `once`, and toolmend can't inspect it or its reply; the log says why"
            raise ProxyError(502, "not_inspected", why)
