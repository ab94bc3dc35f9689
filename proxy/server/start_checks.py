"""Settings under which the proxy must not start: credentials open to strangers, or an upstream that is itself."""

import socket
from collections.abc import Iterable
from ipaddress import ip_address

from yarl import URL

from proxy.core.policy.credentials import keys_with_credentials
from proxy.core.policy.settings import Policy
from proxy.http.hosts import is_loopback
from proxy.server.policy_file import PolicyError

_WILDCARDS = {"0.0.0.0": socket.AF_INET, "::": socket.AF_INET6}
_LOOPBACK = {"127.0.0.1", "::1"}


def refuse_own_address(listening: Iterable[tuple[str, int]], policy: Policy) -> None:
    for host, port in listening:
        for key, settings in policy.upstreams_by_key.items():
            url = URL(settings.base_url)
            if url.port == port and _reaches(url.host or "", host):
                raise PolicyError(
                    f"{key}.base_url: {url.host_port_subcomponent} is this proxy's own port, so it would call itself; "
                    "name the model's server as the upstream, or move the proxy with --port or --ops-port"
                )


def _reaches(target: str, listener: str) -> bool:
    if listener in _WILDCARDS:
        return target == socket.gethostname() or any(_is_ours(one, _WILDCARDS[listener]) for one in _addresses(target))
    return target == listener or not _addresses(target).isdisjoint(_addresses(listener))


def _addresses(host: str) -> set[str]:
    """DNS is not asked, since a reload must not wait for it."""
    if host in _WILDCARDS or host == "localhost" or host.endswith(".localhost"):
        return _LOOPBACK
    try:
        return {str(ip_address(host))}
    except ValueError:
        return set()


def _is_ours(address: str, family: socket.AddressFamily) -> bool:
    """Only an address of this machine can be bound."""
    try:
        with socket.socket(family) as trial:
            trial.bind((address, 0))
    except OSError:
        return False
    return True


def refuse_exposed_credentials(host: str, token: str, policy: Policy) -> None:
    if token or is_loopback(host):
        return
    if keys := ", ".join(keys_with_credentials(policy)):
        raise PolicyError(
            f"the policy may hold credentials in {keys}, and anyone who can reach the data port on {host} could use "
            "them; start the proxy with TOOLMEND_TOKEN set, or with --host 127.0.0.1"
        )
