import contextlib
import gc
import json
import os

import aiohttp
import pytest
from hypothesis import HealthCheck, settings

from tests.rig import ROOT
from tests.rig.servers import QUICK_RESENDS, Provider, Proxy, Redis
from tests.rig.talk import DONE

# The same examples in each run, and no verdict that depends on how busy the machine is.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=150,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

# No test leaves loopback, and each SDK client and each proxy would spend 50 ms or more on the system's authorities.
os.environ["SSL_CERT_FILE"] = str(ROOT / "tests/rig/unused_authority.pem")
Proxy.forks = True
# The SDKs' types are millions of objects, which the garbage collector would go through again and again.
gc.set_threshold(50_000)


def pytest_collection_finish():
    gc.freeze()


def pytest_itemcollected(item):
    if item.path.is_relative_to(ROOT / "tests/core"):
        item.add_marker(pytest.mark.socket_free)


@pytest.fixture(scope="session")
async def _provider():
    async with Provider() as provider:
        yield provider


@pytest.fixture
def provider(_provider):
    _provider.play(DONE)
    return _provider


@pytest.fixture(scope="session")
async def http():
    async with aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar()) as session:
        yield session


@pytest.fixture(scope="module")
async def running(_provider):
    """A proxy for each policy, shared by a module's tests. Each Talk has its own key, and so its own breakers."""
    async with contextlib.AsyncExitStack() as stack:
        proxies = {}

        async def start(policy=None):
            name = json.dumps(policy)
            if name not in proxies:
                proxy = Proxy(f"{_provider.url}/v1", policy, timers=QUICK_RESENDS)
                proxies[name] = await stack.enter_async_context(proxy)
            return proxies[name]

        yield start
        for proxy in proxies.values():
            assert "which is a bug" not in proxy.log.read_text() and "source=" not in proxy.log.read_text()


@pytest.fixture
async def redis():
    async with Redis() as server:
        yield server
