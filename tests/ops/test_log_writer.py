"""A log that nobody reads."""

import re
import subprocess

import pytest

from tests.rig import ROOT, wire
from tests.rig.servers import Proxy, listens, until
from tests.rig.talk import TOOLS

ASK = {
    "messages": [{"role": "user", "content": "Weather?"}],
    "tools": [{"type": "function", "function": one} for one in TOOLS],
}


@pytest.mark.parametrize("closed", [False, True])
async def test_lines_are_dropped_and_counted_while_traffic_goes_on(provider, http, closed):
    proxy = Proxy(f"{provider.url}/v1")
    provider.play(
        wire.Say(calls=[("get_weather", f"{{'city': 'Paris', 'days': {days}}}") for days in range(1, 8)] * 10)
    )

    async def dropped():
        for _ in range(20):
            async with http.post(f"{proxy.url}/v1/chat/completions", json=ASK) as reply:
                assert "repair" in reply.headers["x-toolmend-actions"]
        async with http.get(f"{proxy.ops}/metrics") as reply:
            return float(re.search(r"(?m)^toolmend_log_lines_dropped_total (.*)", await reply.text())[1])

    with proxy.folder, subprocess.Popen(proxy.command, stderr=subprocess.PIPE, cwd=ROOT) as process:
        try:
            if closed:
                process.stderr.close()
            await until(lambda: listens(proxy.port), 60)
            await until(dropped, 60)
            process.terminate()
            await until(lambda: process.poll() == 0)
        finally:
            process.kill()
