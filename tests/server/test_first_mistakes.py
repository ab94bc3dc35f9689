import json

import pytest

from proxy.server import policy_file
from proxy.server.start_checks import refuse_own_address
from tests.rig.servers import Proxy, until


def with_upstream(url):
    return policy_file.parse(json.dumps({"upstream": {"base_url": url}}).encode(), "policy")


@pytest.mark.parametrize(
    ("listener", "host"),
    [("127.0.0.1", "127.0.0.1"), ("127.0.0.1", "localhost"), ("0.0.0.0", "127.0.0.1"), ("localhost", "[::1]")],
)
def test_the_proxys_own_port_is_no_upstream(listener, host):
    with pytest.raises(policy_file.PolicyError, match="own port"):
        refuse_own_address([(listener, 8080)], with_upstream(f"http://{host}:8080/v1"))
    for other in (f"{host}:8081", "llama:8080"):
        refuse_own_address([(listener, 8080)], with_upstream(f"http://{other}/v1"))


async def test_a_reload_that_names_the_proxy_itself_is_refused(provider, http):
    async with Proxy(f"{provider.url}/v1") as proxy:
        proxy.config.write_text(json.dumps({"upstreams": {"me": {"base_url": f"{proxy.url}/v1"}}}))
        await until(lambda: "old policy stays in force: upstreams.me.base_url" in proxy.log.read_text())
        async with http.get(f"{proxy.url}/to/me/v1/models") as reply:
            assert reply.status == 404


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("http://localhost:11434", ["/v1"]),
        ("http://localhost:11434/api/chat", ["Ollama"]),
        ("http://localhost:11434/v1/", []),
        ("https://a.test/api/v1", []),
        ("https://mine.openai.azure.com/", []),
    ],
)
def test_an_upstream_without_v1_gets_a_warning(url, words):
    doubts = policy_file.doubts(with_upstream(url))
    assert all(word in doubt for word, doubt in zip(words, doubts, strict=True))


async def test_ollamas_native_route_is_named(running, http):
    async with http.post(f"{(await running()).url}/api/chat", json={}) as reply:
        assert reply.status == 404 and "Ollama's native API" in await reply.text()
