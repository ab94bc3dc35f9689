"""Where a policy holds credentials, which the proxy adds to the requests of whoever calls it.

A secret can't be told from another value, so whatever may be one counts. The chart's _checks.tpl has the same rules.
"""

import re
from collections.abc import Iterator
from urllib.parse import urlsplit

from proxy.core.policy.settings import Policy

_PUBLIC_QUERY = re.compile(r"(api-version=[^&]*)?")
_REDIS_LOGIN = re.compile(r"redis[a-z+]{0,12}://\S{0,2000}(?:@|password=)")
_LONG_WORD = re.compile(r"[A-Za-z0-9]{20,}|[0-9a-fA-F-]{36}")


def keys_with_credentials(policy: Policy) -> Iterator[str]:
    yield from (f"{key}.base_url" for key, one in policy.upstreams_by_key.items() if _has_private_query(one.base_url))
    yield from (f"mcp.{name}.headers" for name, server in policy.mcp.items() if server.headers)
    urls = {f"mcp.{name}": server.url for name, server in policy.mcp.items()} | {"defaults": policy.defaults.url}
    urls |= {f"tools.{name}": rules.url for name, rules in policy.tools.items() if rules.url != policy.defaults.url}
    yield from (f"{key}.url" for key, url in urls.items() if url and (_has_private_query(url) or _has_secret_path(url)))


def may_hold_secrets(policy: Policy, text: str) -> bool:
    """Whether the policy's file must be kept as a secret. Its text counts, since a comment may hold a Redis URL."""
    return any(keys_with_credentials(policy)) or bool(_REDIS_LOGIN.search(f"{policy.store}\n{text}"))


def _has_private_query(url: str) -> bool:
    return not _PUBLIC_QUERY.fullmatch(urlsplit(url).query)


def _has_secret_path(url: str) -> bool:
    """Webhooks and hosted MCP servers put their key in the path, as a long random word or a UUID."""
    return any(re.search("[0-9]", word) for word in _LONG_WORD.findall(urlsplit(url).path))
