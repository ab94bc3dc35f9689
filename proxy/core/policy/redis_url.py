"""What a `store` URL may say: one Redis server, the Sentinels that know its primary, or nodes of a Cluster."""

import re
from urllib.parse import unquote

from proxy.core.frozen import Value

_HOST = r"(?:[\w.-]+|\[[0-9a-fA-F:]+\])(?::[1-9]\d{0,4})?"
_FORMS = {
    "": (rf"(?P<hosts>{_HOST})(?P<db>/\d*)?", "host[:port][/db]", ("db=",)),
    "+sentinel": (
        rf"(?P<hosts>{_HOST}(?:,{_HOST})*)/(?P<service>[^/?#\s]+)(?P<db>/\d*)?",
        "host[:port][,host…]/service[/db]",
        ("db=", "sentinel_username=", "sentinel_password="),
    ),
    "+cluster": (rf"(?P<hosts>{_HOST}(?:,{_HOST})*)/?", "host[:port][,host…]", ()),
}
_TLS_OPTIONS = ("ssl_ca_certs=", "ssl_certfile=", "ssl_keyfile=", "ssl_cert_reqs=", "ssl_check_hostname=")


class RedisUrl(Value, frozen=True):
    kind: str  # "", "sentinel" or "cluster"
    hosts: tuple[tuple[str, int], ...]
    plain: str  # as a URL of the first host alone, which holds the login, the database and the TLS options
    service: str
    sentinel_login: dict[str, str]


def read_redis_url(url: str) -> RedisUrl:
    """Raises ValueError, which never quotes the URL, since that may hold a password."""
    start = re.match(r"(rediss?)(\+sentinel|\+cluster|)://", url)
    if not start:
        raise ValueError(
            "expected sqlite:PATH, memory, or a percent-encoded redis[s]://, redis[s]+sentinel:// "
            "or redis[s]+cluster:// URL"
        )
    scheme, kind = start.groups()
    pattern, shape, allowed = _FORMS[kind]
    found = re.fullmatch(rf"(?P<login>[^/?#\s]*@)?{pattern}(?:\?(?P<query>\S*))?", url[start.end() :])
    if not found:
        raise ValueError(f"expected redis[s]{kind}://[user:password@]{shape}, percent-encoded")
    parts = found.groupdict("")
    options = list(filter(None, parts["query"].split("&")))
    if not all(one.startswith(allowed + (_TLS_OPTIONS if scheme == "rediss" else ())) for one in options):
        takes = ", ".join(allowed) or "no option"
        raise ValueError(f"a Redis URL takes {takes}, and with rediss{kind}:// also {', '.join(_TLS_OPTIONS)}")
    hosts = parts["hosts"].split(",")
    query = "&".join(one for one in options if not one.startswith("sentinel_"))
    login = (one.removeprefix("sentinel_").partition("=") for one in options if one.startswith("sentinel_"))
    return RedisUrl(
        kind.removeprefix("+"),
        tuple(_address(host, 26379 if kind == "+sentinel" else 6379) for host in hosts),
        f"{scheme}://{parts['login']}{hosts[0]}{parts.get('db', '')}?{query}",
        unquote(parts.get("service", "")),
        {name: unquote(value) for name, _, value in login},
    )


def _address(host: str, usual_port: int) -> tuple[str, int]:
    name, _, port = host.rpartition(":") if re.search(r":\d+$", host) else (host, "", usual_port)
    if int(port) > 65535:
        raise ValueError("a port is at most 65535")
    return name.strip("[]"), int(port)
