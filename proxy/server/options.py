"""What the command line says about a proxy.

`toolmend run` only hands this to a child process, so it is kept apart from the server and its slow imports.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from proxy.server.policy_file import Where

DRAFT_TYPE = "application/yaml"  # of the policy that /suggest gives
TOKEN_VARIABLE, TOKEN_HEADER = "TOOLMEND_TOKEN", "x-toolmend-token"


@dataclass(frozen=True)
class Options:
    config: Path | None = None
    host: str = "127.0.0.1"
    port: int = 8080
    ops_host: str = "127.0.0.1"
    ops_port: int = 9090
    overrides: Mapping[Where, tuple[str, str]] = field(default_factory=dict)
    token: str = field(default="", repr=False)
    allowed_hosts: frozenset[str] = frozenset()
    record: Path | None = None
