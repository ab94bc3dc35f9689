"""What each replica has found out about its providers: the lessons of refusals, and what a server says or does."""

import hashlib
import time
from collections.abc import Callable
from functools import lru_cache
from types import MappingProxyType

from cachetools import TTLCache

from proxy.core import ids
from proxy.core.frozen import Value
from proxy.core.loop.commands import Lesson, NoteSupport
from proxy.core.loop.context import KnownSupport
from proxy.core.shortening.window import Window
from proxy.dialects.dialect import Lineage

LESSON_LASTS = 600  # seconds from the refusal. Use doesn't prolong it, so a provider that has changed is noticed.
SUPPORT_LASTS = 1800
WINDOW_LASTS, KIND_LASTS = 60, 86_400  # for what a server says of its window, and for the fact that it says it
MAX_PROVIDERS = MAX_LESSONS = 20_000
MAX_ALIKE = 64  # conversations with a lesson that have the same tools, instructions and first question
_NOTHING_KNOWN: tuple[KnownSupport, Window, bool] = {}, Window(), False


class ProviderName(Value, frozen=True):
    """What is learnt of a provider holds only for the same upstream, path, model and credential."""

    base_url: str
    model: str
    digest: str  # of all four


@lru_cache(maxsize=256)
def provider_name(base_url: str, path: str, model: str, credential: str) -> ProviderName:
    """On Azure the deployment in the path is the model's name."""
    deployment = path.partition("/deployments/")[2].partition("/")[0]
    return ProviderName(base_url, deployment or model, ids.digest(base_url, path, model, credential))


class KeptLesson(Value, frozen=True):
    lesson: Lesson
    length: int  # of the history that taught it
    digest: bytes
    until: float


class ProviderFacts:
    """What one provider has shown of itself. Each fact holds until its own time."""

    support: KnownSupport = MappingProxyType({})
    window, window_until, kind_until = 0, 0.0, 0.0  # what the server said, or 0 if it was asked in vain
    support_until = lessons_until = 0.0
    drops_calls, template_until, lifted_until = False, 0.0, 0.0  # the last is set by a lift from llama.cpp


class Providers:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._facts: dict[str, ProviderFacts] = {}  # by the provider's digest, with the latest to change last
        self._lessons: TTLCache[tuple[ProviderName, str], tuple[KeptLesson, ...]]
        self._lessons = TTLCache(MAX_LESSONS, LESSON_LASTS, clock, len)

    def known_of(self, provider: ProviderName) -> tuple[KnownSupport, Window, bool]:
        """Its support for constraints, the window that it serves, and whether it has taught any lesson."""
        if not (facts := self._facts.get(provider.digest)):
            return _NOTHING_KNOWN
        now = self._clock()
        is_fresh, says_it = now < facts.window_until, bool(facts.window) and now < facts.kind_until
        window = Window(facts.window if is_fresh else 0, 0, False, says_it, is_fresh)
        return facts.support if now < facts.support_until else {}, window, now < facts.lessons_until

    def note_support(self, provider: ProviderName, noted: NoteSupport) -> None:
        facts, now = self._to_change(provider), self._clock()
        known = facts.support if now < facts.support_until else {}
        if known.get(noted.constraint.method) is not noted.support:
            facts.support, facts.support_until = {**known, noted.constraint.method: noted.support}, now + SUPPORT_LASTS

    def note_served(self, provider: ProviderName, tokens: int | None) -> None:
        """A server that has said it before and now doesn't has unloaded the model, and will be asked again."""
        facts, now = self._to_change(provider), self._clock()
        if tokens or not facts.window or now >= facts.kind_until:
            facts.window, facts.window_until, facts.kind_until = tokens or 0, now + WINDOW_LASTS, now + KIND_LASTS
        else:
            facts.window_until = 0

    def note_lift(self, provider: ProviderName) -> None:
        self._to_change(provider).lifted_until = self._clock() + KIND_LASTS

    def drops_calls(self, provider: ProviderName) -> bool | None:
        """Whether its template leaves past calls out of the prompt. None if it is time to ask the server."""
        facts, now = self._facts.get(provider.digest), self._clock()
        if not facts or now >= facts.lifted_until:
            return False
        return facts.drops_calls if now < facts.template_until else None

    def note_template(self, provider: ProviderName, drops_calls: bool) -> None:
        facts = self._to_change(provider)
        facts.drops_calls, facts.template_until = drops_calls, self._clock() + WINDOW_LASTS

    def _to_change(self, provider: ProviderName) -> ProviderFacts:
        facts = self._facts[provider.digest] = self._facts.pop(provider.digest, ProviderFacts())
        if len(self._facts) > MAX_PROVIDERS:
            del self._facts[next(iter(self._facts))]
        return facts

    def lesson_for(self, provider: ProviderName, lineage: Lineage) -> KeptLesson | None:
        """That of the longest history which this one continues."""
        text, found, now = memoryview(lineage.history), None, self._clock()
        start, read = hashlib.sha256(), 0
        for kept in sorted(self._lessons.get((provider, lineage.setting), ()), key=lambda kept: kept.length):
            if now < kept.until and kept.length <= len(text):
                start.update(text[read : kept.length])
                found, read = kept if start.digest() == kept.digest else found, kept.length
        return found

    def note_lesson(self, provider: ProviderName, lineage: Lineage, lesson: Lesson, is_new: bool) -> None:
        """Unless it `is_new`, it only refines the lesson that this request came with, and ends when that does."""
        before, now = self.lesson_for(provider, lineage), self._clock()
        until = before.until if before and not is_new else now + LESSON_LASTS
        kept = KeptLesson(lesson, len(lineage.history), hashlib.sha256(lineage.history).digest(), until)
        others = [one for one in self._lessons.get((provider, lineage.setting), ()) if now < one.until]
        alike = (*(one for one in others if one.digest != kept.digest), kept)
        self._lessons[provider, lineage.setting] = alike[-MAX_ALIKE:]
        self._to_change(provider).lessons_until = now + LESSON_LASTS
