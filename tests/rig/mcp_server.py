"""An MCP server in a process of its own, so that it can be killed and started again."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.rig import ROOT
from tests.rig.servers import free_port, listens, until


class McpServer:
    def __init__(self, script="tests/rig/mcp_shop.py"):
        self.port, self.folder = free_port(), tempfile.TemporaryDirectory()
        self.url, self.ledger = f"http://127.0.0.1:{self.port}/mcp", Path(self.folder.name, "ledger")
        self.command = [sys.executable, script, str(self.port), self.ledger]
        self.ledger.touch()

    async def __aenter__(self):
        self.process = subprocess.Popen(self.command, cwd=ROOT, stdout=subprocess.DEVNULL)
        await until(lambda: self.process.poll() is not None or listens(self.port), 60)
        assert self.process.poll() is None
        return self

    async def __aexit__(self, *_):
        self.kill()
        self.folder.cleanup()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def ids(self, tag, event="began"):
        """The JSON-RPC ids of the runs with this tag."""
        noted = map(json.loads, self.ledger.read_text().splitlines())
        return [one["id"] for one in noted if (one["tag"], one["event"]) == (tag, event)]
