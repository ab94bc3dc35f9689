"""A policy's credentials are not served beyond loopback without a token."""

import json
import os

import pytest

from proxy.core.policy.credentials import keys_with_credentials
from proxy.core.policy.settings import Policy
from proxy.server.policy_file import PolicyError
from proxy.server.start_checks import refuse_exposed_credentials
from tests.rig.credentials import CREDENTIALS
from tests.rig.servers import Proxy, until

POLICY = CREDENTIALS[0][0]
NO_TOKEN = os.environ | {"TOOLMEND_TOKEN": ""}


@pytest.mark.parametrize(("policy", "key"), CREDENTIALS)
def test_credentials_are_found_wherever_a_policy_can_hold_them(policy, key):
    assert list(keys_with_credentials(Policy.model_validate(policy))) == ([key] if key else [])


@pytest.mark.parametrize(("host", "token"), [("0.0.0.0", "sesame"), ("::1", ""), ("localhost", "")])
def test_a_token_or_loopback_is_enough(host, token):
    policy = Policy.model_validate(POLICY)
    refuse_exposed_credentials(host, token, policy)
    with pytest.raises(PolicyError):
        refuse_exposed_credentials("::", "", policy)


async def test_it_does_not_start_and_names_the_key_but_not_its_value(provider):
    with pytest.raises(AssertionError, match=r"mcp\.shop\.headers.*TOOLMEND_TOKEN") as stopped:
        async with Proxy(f"{provider.url}/v1", POLICY, "--host=0.0.0.0", env=NO_TOKEN):
            pass
    assert "hush" not in str(stopped.value)


async def test_a_reload_that_adds_credentials_is_refused(provider, http):
    async with Proxy(f"{provider.url}/v1", {}, "--host=0.0.0.0", env=NO_TOKEN) as proxy:
        proxy.config.write_text(json.dumps(POLICY))
        await until(lambda: "the old policy stays in force: the policy may hold credentials" in proxy.log.read_text())
        async with http.post(f"{proxy.url}/mcp/shop", json={}) as reply:
            assert reply.status == 404
