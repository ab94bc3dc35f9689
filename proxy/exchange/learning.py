"""Finding out which constraints this request's upstream and model obey."""

from proxy.core.loop.ladder import Lessons, lesson_of
from proxy.core.loop.steps import Attempt
from proxy.core.policy.settings import MAX_NAME
from proxy.dialects.base import text_of
from proxy.exchange.inbound import Inbound
from proxy.exchange.prepare import PreparedRequest


def lessons(inbound: Inbound, prepared: PreparedRequest) -> Lessons:
    known = inbound.runtime.lessons
    return known.of(*_source(inbound, prepared)) if known.any else {}


async def learn_from(inbound: Inbound, prepared: PreparedRequest, attempt: Attempt, size: int) -> None:
    lesson = await inbound.trace.in_thread_if_large(size, lesson_of, attempt, prepared.context)
    if lesson and attempt.sent.constraint:
        inbound.runtime.lessons.learn(*_source(inbound, prepared), attempt.sent.constraint, lesson)


def _source(inbound: Inbound, prepared: PreparedRequest) -> tuple[str, str]:
    return inbound.policy.upstream.base_url + inbound.dialect.path, text_of(prepared.wire.fields.get("model"))[
        :MAX_NAME
    ]
