"""What `toolmend run` says at its end."""

from proxy.app.run.summary import summary
from tests.rig.servers import Proxy
from tests.rig.talk import DOWN, FINE, Talk, use


async def test_the_summary_counts_failed_results(provider):
    async with Proxy(f"{provider.url}/v1") as proxy:
        for result in (DOWN, FINE):
            await use(provider, Talk(proxy.url), "search", result)
        assert summary(proxy.ops, "")[0].endswith("calls unchanged: 2, rescued: 0, given up: 0, failed tool results: 1")
