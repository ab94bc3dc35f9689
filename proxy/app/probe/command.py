"""The command, and its exit status."""

import asyncio
import json
import sys

from proxy.app import policy_file
from proxy.app.probe import report
from proxy.app.probe.model_server import CannotProbe
from proxy.app.probe.trial import probe
from proxy.app.server import CannotStart


def probe_command(upstream: str, model: str, max_tokens: int, as_json: bool) -> int:
    base_url = policy_file.load(None, {("upstream", "base_url"): (upstream, "--upstream")}).upstream.base_url
    try:
        found = asyncio.run(probe(base_url, model, max_tokens))
    except (CannotProbe, CannotStart) as error:
        print(f"toolmend: {error}", file=sys.stderr)
        return 1
    print(json.dumps(report.as_json(found), indent=2) if as_json else report.as_text(found))
    return 0
