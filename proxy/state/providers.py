"""What each replica has found out about its providers: the lessons of refusals, and what a server says or does."""

import hashlib
import time
from collections.abc import Callable
from functools import lru_cache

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
MAX_PROVIDERS = 1024
MAX_LESSONS = 20_000
MAX_ALIKE = 64  # conversations with a lesson that have the same tools, instructions and first question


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


class Providers:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._support: TTLCache[ProviderName, KnownSupport] = TTLCache(MAX_PROVIDERS, SUPPORT_LASTS, clock)
        self._served: TTLCache[ProviderName, tuple[int, float]] = TTLCache(MAX_PROVIDERS, KIND_LASTS, clock)
        self._has_taught: TTLCache[ProviderName, bool] = TTLCache(MAX_LESSONS, LESSON_LASTS, clock)
        self._lessons: TTLCache[tuple[ProviderName, str], tuple[KeptLesson, ...]]
        self._lessons = TTLCache(MAX_LESSONS, LESSON_LASTS, clock, len)
        self.know_anything = False  # spares most requests the lookups

    def support_of(self, provider: ProviderName) -> KnownSupport:
        return self._support.get(provider, {})

    def note_support(self, provider: ProviderName, noted: NoteSupport) -> None:
        known, self.know_anything = self.support_of(provider), True
        if known.get(noted.constraint.method) is not noted.support:
            self._support[provider] = {**known, noted.constraint.method: noted.support}

    def window_served_by(self, provider: ProviderName) -> Window:
        tokens, until = self._served.get(provider, (0, 0))
        is_fresh = self._clock() < until
        return Window(tokens if is_fresh else 0, drops_silently=bool(tokens), asked=is_fresh)

    def note_served(self, provider: ProviderName, tokens: int | None) -> None:
        """A server that has said it before and now doesn't has unloaded the model, and will be asked again."""
        before, self.know_anything = self._served.get(provider, (0, 0))[0], True
        self._served[provider] = (before, 0) if before and not tokens else (tokens or 0, self._clock() + WINDOW_LASTS)

    def has_taught(self, provider: ProviderName) -> bool:
        return provider in self._has_taught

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
        self._has_taught[provider] = self.know_anything = True
