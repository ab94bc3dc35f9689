import asyncio
import os

import pytest
from aiohttp import web

from proxy.app.cli import main
from tests.rig import wire
from tests.rig.servers import Proxy, free_port, until
from tests.rig.talk import DONE, DOWN, FINE, Talk


@pytest.fixture
def suggest(capsys):
    async def run(port):
        code = await asyncio.to_thread(main, ["suggest", "--ops-host", "127.0.0.1", "--ops-port", str(port)])
        return code, *capsys.readouterr()

    return run


@pytest.mark.parametrize("mode", ["shadow", "enforce"])
async def test_traffic_becomes_a_valid_draft_with_no_content(mode, provider, suggest, tmp_path, monkeypatch):
    monkeypatch.delenv("TOOLMEND_TOKEN", raising=False)
    policy = {"mode": mode, "limits": {"result_wait": "1s"}}
    async with Proxy(f"{provider.url}/v1", policy) as proxy:
        talk = Talk(proxy.url)
        for result in (DOWN, FINE, DOWN, "secret " * 19_000):
            provider.play(wire.call("search", {"q": "secret"}), DONE)
            await (talk := talk.another()).ask()
            await talk.answer(result)
        for _ in range(3):
            provider.play(wire.call("book", {"q": "secret"}))
            await talk.another().ask()
            provider.play(wire.call("get_weather", {"city": "Paris", "days": "secret"}), DONE)
            await talk.another().ask()

        async def complete():
            _, text, _ = await suggest(proxy.ops_port)
            return '"book":\n    # final: true  # 3 of 3 calls' in text and text

        text = await until(complete)
    assert "# effect: read  # 2 of 4 results" in text and "# results: {max_chars: 133000}  # 1 of 4" in text
    assert "missed its schema 3 times" in text and "days" in text
    assert "secret" not in text and "Paris" not in text
    (tmp_path / "draft.yaml").write_text(text)
    assert main(["check", str(tmp_path / "draft.yaml")]) == 0


async def test_the_token_is_sent_and_a_refusal_names_it(provider, suggest, monkeypatch):
    async with Proxy(f"{provider.url}/v1", env=os.environ | {"TOOLMEND_TOKEN": "open-sesame-0123456789"}) as proxy:
        monkeypatch.setenv("TOOLMEND_TOKEN", "barley")
        code, out, error = await suggest(proxy.ops_port)
        assert (code, out) == (1, "") and "set TOOLMEND_TOKEN" in error and "barley" not in error
        monkeypatch.setenv("TOOLMEND_TOKEN", "open-sesame-0123456789")
        code, out, _ = await suggest(proxy.ops_port)
        assert code == 0 and "Nothing to suggest" in out


async def test_another_servers_page_is_not_printed_as_a_draft(provider, suggest):
    async def page(_):
        return web.Response(text="<html>", content_type="text/html")

    provider.play(page)
    code, out, error = await suggest(provider.url.rpartition(":")[2])
    assert (code, out) == (1, "") and "is it the ops port" in error


async def test_an_unreachable_proxy_is_one_line_with_the_address(suggest):
    code, out, error = await suggest(port := free_port())
    assert (code, out, error.count("\n")) == (1, "", 1) and f"can't reach the ops port at 127.0.0.1:{port}" in error
