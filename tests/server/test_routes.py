"""Named upstreams."""

import asyncio

import pytest

from proxy.server import policy_file
from tests.rig.talk import DONE, DOWN, PARIS, SLOPPY, Talk, on_offer, use
from tests.rig.wire import call

MISTYPED = call("get_weather", {"city": "Paris", "days": "few"})


@pytest.fixture
async def url(running, provider):
    other = {"base_url": f"{provider.url}/other/v1", "mask": "reject", "timeout": "300ms"}
    return (await running({"upstreams": {"other": other}})).url


async def test_a_named_upstream_is_inspected_and_relayed_like_the_default(url, provider, http):
    provider.play(SLOPPY)
    assert (await Talk(f"{url}/to/other").ask(extra_query={"a": "b/c"})).calls == [("get_weather", PARIS)]
    async with http.post(f"{url}/to/other/v1/responses", json={"input": ""}, headers={"x-toolmend": "off"}):
        paths = [request.raw_path for request in provider.requests]
    assert paths == ["/other/v1/chat/completions?a=b%2Fc", "/other/v1/responses"]


async def test_an_unknown_name_is_404_in_the_apis_own_shape(url, http):
    async with http.post(f"{url}/to/nobody/v1/messages", json={}) as reply:
        assert (reply.status, (await reply.json())["error"]["type"]) == (404, "not_found_error")


async def test_each_has_its_own_timeout(url, provider, http):
    provider.play(lambda _: asyncio.sleep(30))
    async with http.get(f"{url}/to/other/v1/models") as reply:
        assert reply.status == 504


async def test_what_is_learnt_of_one_says_nothing_of_another(url, provider):
    for prefix in ("", "/to/other"):
        provider.play(MISTYPED)
        await Talk(url + prefix, model="stubborn").ask()
        assert "tool_choice" in provider.bodies[1]


async def test_a_mask_that_rejects_leaves_the_request_alone(url, provider):
    talk = Talk(f"{url}/to/other")
    for _ in range(15):
        await use(provider, talk, "book", DOWN)
    assert "book" in await on_offer(provider, talk) and b"unavailable" not in provider.raw[0]
    provider.play(call("book", {"q": "x"}), DONE)
    assert (await talk.another().ask()).text == "Done."


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ("upstreams: {a: {timeout: 5s}}", "upstreams.a.base_url: this key is required"),
        ("upstreams: {a: {base_ur: x}}", "did you mean 'base_url'"),
        ("upstreams: {a/b: {base_url: 'http://x'}}", "only letters"),
    ],
)
def test_a_mistake_in_one_is_named(written, cause):
    with pytest.raises(policy_file.PolicyError, match=cause):
        policy_file.parse(written.encode(), "file")
