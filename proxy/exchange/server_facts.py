"""Asking a local model server about itself, on the routes that it has beside the API."""

import asyncio
from contextlib import suppress
from urllib.parse import urlencode

from multidict import CIMultiDict

from proxy.core import exact_json
from proxy.dialects.document import read_json
from proxy.dialects.quirks import LOADED_MODELS_PATH, PROPERTIES_PATH, drops_past_calls
from proxy.dialects.sizes import window_of_loaded
from proxy.exchange.inbound import Inbound
from proxy.http import upstream
from proxy.http.bodies import read_answer
from proxy.http.memory import SHARE, SMALL
from proxy.state.providers import ProviderName

_ASK_WITHIN = 2  # seconds


async def window_of_loaded_model(inbound: Inbound, provider: ProviderName) -> int | None:
    return window_of_loaded(await _get(inbound, provider, LOADED_MODELS_PATH), provider.model)


async def template_drops_calls(inbound: Inbound, provider: ProviderName) -> bool:
    providers = inbound.runtime.providers
    if (known := providers.drops_calls(provider)) is None:
        query = urlencode({"model": exact_json.without_half_surrogates(provider.model)})  # one server may have several
        known = drops_past_calls(await _get(inbound, provider, f"{PROPERTIES_PATH}?{query}"))
        providers.note_template(provider, known)
    return known


async def _get(inbound: Inbound, provider: ProviderName, path: str) -> object:
    url = upstream.joined(provider.base_url.partition("?")[0].rstrip("/").removesuffix("/v1"), path)
    given = inbound.http.headers
    headers = CIMultiDict({name: given[name] for name in ("Authorization", "X-Api-Key") if name in given})
    with suppress(*upstream.FAILURES):
        async with asyncio.timeout(_ASK_WITHIN):
            with await inbound.runtime.upstream.client.request("GET", url, headers, b"") as answer:
                return read_json(await read_answer(answer.content, SMALL, inbound.http[SHARE].for_reply) or b"")
    return None
