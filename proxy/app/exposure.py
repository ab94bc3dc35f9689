"""Keeping a policy's credentials from strangers on the network."""

from proxy.app.policy_file import PolicyError
from proxy.core.policy.credentials import keys_with_credentials
from proxy.core.policy.settings import Policy
from proxy.http.hosts import is_loopback


def refuse_exposed_credentials(host: str, token: str, policy: Policy) -> None:
    if token or is_loopback(host):
        return
    if keys := ", ".join(keys_with_credentials(policy)):
        raise PolicyError(
            f"the policy may hold credentials in {keys}, and anyone who can reach the data port on {host} could use "
            "them; start the proxy with TOOLMEND_TOKEN set, or with --host 127.0.0.1"
        )
