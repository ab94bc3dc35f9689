"""What each provider did lately with a constraint, and what it refused. Each replica finds that out for itself."""

from functools import lru_cache

from cachetools import TTLCache

from proxy.core import ids
from proxy.core.loop.commands import NoteSupport, ProviderSupport
from proxy.core.loop.context import KnownSupport
from proxy.core.request.refusals import Cause, Refusals
from proxy.core.value import Value
from proxy.core.values import Adaptation

REMEMBERED_FOR = 1800  # seconds
MAX_PROVIDERS = 1024
MAX_FACTS = 256  # about one
MAX_CAUSES = 16  # of one adaptation


class ProviderName(Value, frozen=True):
    """What is learnt of a provider holds only for the same upstream, model and credential."""

    base_url: str
    model: str
    digest: str  # of all three
    api: str


@lru_cache(maxsize=256)
def provider_name(base_url: str, model: str, credential: str, api: str) -> ProviderName:
    return ProviderName(base_url, model, ids.digest(base_url, model, credential), api)


class Providers:
    def __init__(self) -> None:
        self._support: TTLCache[ProviderName, KnownSupport] = TTLCache(MAX_PROVIDERS, REMEMBERED_FOR)
        self._refusals: TTLCache[ProviderName, Refusals] = TTLCache(MAX_PROVIDERS, REMEMBERED_FOR)
        self._knows_any = False  # spares most requests the lookup

    def support_of(self, provider: ProviderName) -> KnownSupport:
        return self._support.get(provider, {}) if self._knows_any else {}

    def refusals_of(self, provider: ProviderName) -> Refusals:
        return self._refusals.get(provider, {}) if self._knows_any else {}

    def note_refusal(self, provider: ProviderName, adaptation: Adaptation, cause: Cause) -> None:
        known, self._knows_any = self.refusals_of(provider), True
        self._refusals[provider] = {**known, adaptation: (cause, *known.get(adaptation, ()))[:MAX_CAUSES]}

    def note(self, provider: ProviderName, noted: NoteSupport) -> None:
        known, method = self.support_of(provider), noted.constraint.method
        # A method that has worked is not given up for one schema that the server can't compile.
        proven = known.get((method, "")) is ProviderSupport.OBEYED and noted.support is ProviderSupport.REFUSED
        about = method, noted.constraint.tools[0] if proven else ""
        if known.get(about) is not noted.support and len(known) < MAX_FACTS:
            self._knows_any = True
            self._support[provider] = {**known, about: noted.support}
