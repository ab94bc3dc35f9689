"""The connections to tools' services, which every transport of the gateway shares."""

from proxy.http.client import HttpClient

JUST_USED = 0.1  # seconds, far less than any server leaves an idle connection open


class ToolClients:
    def __init__(self) -> None:
        self.kept_alive = HttpClient(reports_sending=True)
        self._fresh = HttpClient(reuse_within=0, reports_sending=True)
        self.just_used = HttpClient(reuse_within=JUST_USED, reports_sending=True)

    def for_call(self, writes: bool) -> HttpClient:
        """A kept-alive connection that the service has just closed would leave a write's outcome unknown."""
        return self._fresh if writes else self.kept_alive

    async def close(self) -> None:
        await self.kept_alive.close()
        await self._fresh.close()
        await self.just_used.close()
