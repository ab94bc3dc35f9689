"""The status page in headless Chromium."""

import pytest
from playwright.async_api import async_playwright, expect

from tests.rig import program, wire
from tests.rig.servers import Proxy
from tests.rig.talk import DOWN, Talk, use

MARKUP = "<img src=x onerror=document.title=1>" + "w" * 20


@pytest.fixture
async def page():
    path = program("chromium")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])
        yield await browser.new_page(viewport={"width": 360, "height": 700})
        await browser.close()


async def test_it_goes_from_empty_to_live_and_shows_names_as_text(page, provider):
    fetched, errors = [], []
    page.on("request", lambda request: fetched.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    async with Proxy(f"{provider.url}/v1", {"defaults": {"breaker": {"open_for": "1h"}}}) as proxy:
        await page.goto(proxy.ops)
        await expect(page.get_by_text(f"export OPENAI_BASE_URL={proxy.url}/v1")).to_be_visible()
        await expect(page.locator("#mode")).to_have_text("Enforcing")
        talk = Talk(proxy.url, "responses", tools=[wire.tool(MARKUP)])
        for _ in range(15):
            await use(provider, talk, MARKUP, DOWN)
        await expect(page.locator("#headline")).to_have_text(f"{MARKUP} is failing")
        await expect(page.locator("#tools tr")).to_contain_text("Opensick for")
        await expect(page.locator("#tools i.tool_failure")).to_have_count(15)
        await expect(page.locator("#recent")).to_contain_text("Opened the breaker")
        await expect(page.locator("#empty")).to_be_hidden()
        assert (await page.locator("img").count(), await page.title()) == (0, "toolmend")
        assert await page.evaluate("document.documentElement.scrollWidth") == 360
        backgrounds = set()
        for scheme in ("light", "dark"):
            await page.emulate_media(color_scheme=scheme)
            backgrounds.add(await page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert len(backgrounds) == 2 and not errors and all(url.startswith(proxy.ops) for url in fetched)
    await expect(page.locator("#mode")).to_have_text("Not reachable")
