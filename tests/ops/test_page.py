"""The status page in headless Chromium."""

import asyncio
import json
import os
import sys
from pathlib import Path

import pytest
from playwright.async_api import async_playwright, expect

from tests.exchange.test_once import POLICY as ONCE
from tests.exchange.test_once import TIMEOUT, refunded
from tests.ops.test_status import OVERFLOW
from tests.rig import program, wire
from tests.rig.servers import Proxy, answering
from tests.rig.talk import DOWN, FINE, GOOD, SLOPPY, Talk, use

MARKUP = "<img src=x onerror=document.title=1>" + "w" * 60
SHORT = f"{MARKUP[:20]}…{MARKUP[-19:]}"
# The page's timers run five times as fast, so that it polls five times a second.
FAST_TIMERS = "const wait = setTimeout; window.setTimeout = (run, delay) => wait(run, delay / 5);"
# Each visible text, with its WCAG contrast against the nearest background.
CONTRASTS = """() => {
  const light = (colour) => colour.match(/[\\d.]+/g).slice(0, 3).map((part) => part / 255)
    .map((part) => part <= 0.04045 ? part / 12.92 : ((part + 0.055) / 1.055) ** 2.4)
    .reduce((sum, part, at) => sum + part * [0.2126, 0.7152, 0.0722][at], 0.05);
  const behind = (node) => {
    const colour = getComputedStyle(node).backgroundColor;
    return colour === "rgba(0, 0, 0, 0)" ? behind(node.parentElement) : colour;
  };
  return [...document.body.querySelectorAll("*")]
    .filter((node) => node.checkVisibility() && [...node.childNodes].some((one) => one.data?.trim()))
    .map((node) => {
      const [text, back] = [light(getComputedStyle(node).color), light(behind(node))];
      return [node.textContent, Math.max(text / back, back / text)];
    });
}"""


@pytest.fixture(scope="module")
async def browser():
    path = program("chromium")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])
        yield browser
        await browser.close()


@pytest.fixture
async def page(browser):
    page, errors = await browser.new_page(viewport={"width": 1200, "height": 900}), []
    page.on("pageerror", lambda error: errors.append(error))
    await page.add_init_script(FAST_TIMERS)
    yield page
    await page.close()
    assert not errors


@pytest.fixture
async def proxy(provider):
    async with Proxy(f"{provider.url}/v1", {"defaults": {"breaker": {"open_for": "1h"}}}) as proxy:
        yield proxy


async def repair(provider, proxy, request_id):
    provider.play(SLOPPY)
    await Talk(proxy.url).ask(extra_headers={"X-Request-Id": request_id})


async def two_polls(page):
    for _ in range(2):
        await page.wait_for_event("response", lambda response: response.url.endswith("/status"))


async def test_it_goes_from_empty_to_live_and_shows_names_as_text(page, provider, proxy):
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))
    await page.set_viewport_size({"width": 360, "height": 700})
    await page.goto(proxy.ops)
    await expect(page.get_by_text(f"export OPENAI_BASE_URL={proxy.url}/v1")).to_be_visible()
    await expect(page.locator("#mode")).to_have_text("Enforcing")
    talk = Talk(proxy.url, "responses", tools=[wire.tool(MARKUP)])
    for _ in range(15):
        await use(provider, talk, MARKUP, DOWN)
    await expect(page.locator("#headline")).to_have_text(f"{SHORT} is failing")
    await expect(page.locator("#tools .name")).to_have_text(MARKUP)
    await expect(page.locator("#tools tr")).to_contain_text("the outage began")
    await expect(page.locator("#tools tr")).to_contain_text("Breaker open: calls are held back")
    await expect(page.locator("#tools i.tool_failure")).to_have_count(15)
    await expect(page.locator("#events")).to_contain_text(f"{MARKUP}Opened the breaker")
    await page.locator("#events [data-field=tool]").first.click()
    await expect(page.locator("[name=tool]")).to_have_value(MARKUP)
    await expect(page.locator("#empty")).to_be_hidden()
    assert (await page.locator("img").count(), await page.title()) == (0, "toolmend")
    assert await page.evaluate("document.documentElement.scrollWidth") == 360
    assert all(url.startswith(proxy.ops) for url in fetched)


async def test_healthy_is_said_only_on_evidence_and_not_after_the_proxy_stops(page, provider, proxy):
    await page.goto(proxy.ops)
    provider.play(GOOD, wire.Say("Done."))
    talk = Talk(proxy.url)
    await talk.ask()
    await expect(page.locator("#headline")).to_have_text("The health of get_weather is unknown")
    await talk.answer(FINE)
    await expect(page.locator("#headline")).to_have_text("All tools are healthy")
    await page.locator("main").select_text()
    proxy.kill()
    await expect(page.locator("#headline")).to_have_text("The proxy is not answering")
    assert "healthy" not in (await page.inner_text("body")).lower()


async def test_a_providers_outage_and_a_missed_prefix_show(page, provider, proxy, http):
    await page.goto(proxy.ops)
    await http.post(f"{proxy.url}/chat/completions", json={})
    await expect(page.locator("#warnings")).to_contain_text("/v1")
    provider.play(answering(503, {"error": {"message": "down"}}))
    for _ in range(6):
        await http.post(f"{proxy.url}/v1/chat/completions", json={"model": "m", "messages": []})
    await expect(page.locator("#headline")).to_have_text("The upstream is failing")
    await expect(page.locator("#upstreams")).to_contain_text(provider.url)


async def test_a_selection_survives_polls_while_the_rest_goes_on(page, provider, proxy):
    await repair(provider, proxy, "first")
    await page.goto(proxy.ops)
    await page.locator("#tools tr").select_text()
    selected = await page.evaluate("getSelection().toString()")
    await repair(provider, proxy, "second")
    await expect(page.locator("#summary [data-field=rescued]")).to_have_text("2")
    await expect(page.locator("#held")).to_be_visible()
    assert "get_weather" in selected and await page.evaluate("getSelection().toString()") == selected
    await page.locator("h1").click()
    await expect(page.locator("#tools [data-label=rescued]")).to_have_text("2")


async def test_events_stand_still_under_the_reader_and_can_be_filtered(page, provider, proxy):
    await repair(provider, proxy, "first")
    await page.goto(proxy.ops)
    events = page.locator("#events")
    await events.locator("li").first.hover()
    before = await events.inner_text()
    await repair(provider, proxy, "second")
    await expect(page.locator("#newer")).to_be_visible()
    assert await events.inner_text() == before
    await page.locator("h1").hover()
    await expect(events.locator("li").first).to_contain_text("second")
    await page.get_by_label("Pause").check()
    await repair(provider, proxy, "third")
    await two_polls(page)
    await expect(events).not_to_contain_text("third")
    await page.locator("#newer").click()
    await expect(events).to_contain_text("third")
    await expect(events.locator("li").first).to_contain_text("3 times since")
    await events.get_by_role("link", name="third").first.click()
    await expect(events).not_to_contain_text("times since")
    await page.get_by_label("Request id").fill("first")
    await expect(events).to_have_text(before, use_inner_text=True)
    await page.get_by_label("Action", exact=True).fill("replay")
    await expect(page.locator("#events-note")).to_contain_text("No intervention that is still kept matches")


@pytest.mark.parametrize("in_address", [False, True])
async def test_it_works_behind_a_token(browser, provider, in_address):
    async with Proxy(f"{provider.url}/v1", env=os.environ | {"TOOLMEND_TOKEN": "sesame"}) as proxy:
        page = await browser.new_page(http_credentials=None if in_address else {"username": "", "password": "sesame"})
        await page.goto(proxy.ops.replace("//", "//me:sesame@") if in_address else proxy.ops)
        await expect(page.locator("#headline")).to_have_text("Waiting for your agent")
        hint = await page.inner_text("#export")
        await page.close()
        provider.play(GOOD)
        shell = await asyncio.create_subprocess_exec(
            "sh",
            "-c",
            f'{hint}\necho "$OPENAI_BASE_URL"; echo "$OPENAI_CUSTOM_HEADERS"',
            env={"TOOLMEND_TOKEN": "sesame"},
            stdout=asyncio.subprocess.PIPE,
        )
        url, header = (await shell.communicate())[0].decode().splitlines()
        assert (await Talk(url.removesuffix("/v1")).ask(extra_headers=dict([header.split(": ")]))).calls


async def many_tools(provider, proxy):
    names = [f"tool_{number}" for number in range(150)]
    provider.play(wire.Say(calls=[(name, "{'q': 'x'}") for name in names]))
    await Talk(proxy.url, tools=list(map(wire.tool, names))).ask()


async def test_on_a_phone_the_list_of_all_tools_stays_on_the_screen(page, provider, proxy):
    await many_tools(provider, proxy)
    await page.set_viewport_size({"width": 360, "height": 640})
    await page.goto(proxy.ops)
    await page.locator("#all-tools").evaluate("button => button.scrollIntoView()")
    await page.get_by_text("Show all 150 tools").click()
    await expect(page.locator("#tools tr")).to_have_count(150)
    await expect(page.get_by_role("region", name="Tools")).to_be_in_viewport(ratio=0.95)


async def test_the_keyboard_passes_the_events_in_one_step_and_can_reach_their_links(page, provider, proxy):
    await many_tools(provider, proxy)
    await page.goto(proxy.ops)
    await expect(page.locator("#events li")).to_have_count(50)
    await page.get_by_label("Pause").focus()
    for key in ("Tab", "Tab"):
        await page.keyboard.press(key)
    await expect(page.locator("#older")).to_be_focused()
    for key in ("Shift+Tab", "ArrowRight", "ArrowRight", "Enter"):
        await page.keyboard.press(key)
    await expect(page.locator("[name=tool]")).to_have_value("tool_149")


async def test_counts_are_exact_and_each_column_adds_up_to_its_sum(page, provider, proxy):
    for _ in range(7):
        await many_tools(provider, proxy)
    provider.play(wire.call("no_such_tool", {}), wire.Say("Sorry."))
    await Talk(proxy.url).ask()
    await page.goto(proxy.ops)
    for field, label, total in (("rescued", "rescued", 1050), ("given_up", "given up", 1)):
        await expect(page.locator(f"#summary [data-field={field}]")).to_have_text(f"{total:,}")
        cells = await page.locator(f"#tool-part [data-label='{label}']").all_inner_texts()
        assert sum(int(cell.replace(",", "")) for cell in cells) == total


async def test_a_refund_incident_is_worked_from_the_page_across_a_restart(page, provider, tmp_path):
    async def run(command):
        env = proxy.env | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
        shell = await asyncio.create_subprocess_shell(command, env=env, cwd=tmp_path, stdout=asyncio.subprocess.PIPE)
        return (await shell.communicate())[0].decode(), shell.returncode

    async with Proxy(f"{provider.url}/v1", ONCE, "--store", f"sqlite:{tmp_path}/the shop's.db") as proxy:
        await page.set_viewport_size({"width": 360, "height": 700})
        await page.goto(proxy.ops)
        for result in (FINE, TIMEOUT):
            talk, order = await refunded(proxy, provider)
            await talk.answer(result)
        await expect(page.locator("#summary [data-field=withheld]")).to_have_text("4")
        assert "toolmend release" not in await page.inner_text("main")
        proxy.kill()
        await expect(page.locator("#headline")).to_have_text("The proxy is not answering")
        await proxy.__aenter__()

        await expect(page.locator("#headline")).to_have_text("The outcome of a write is unknown")
        await expect(page.locator("#locks .pill")).to_have_text(["Unknown", "Succeeded"])
        assert await page.evaluate("document.documentElement.scrollWidth") == 360
        assert order["order"] not in await page.content()
        await page.locator("#next-step code").click()
        said, _ = await run(await page.evaluate("getSelection().toString()"))
        assert f"refund order={order['order']}" in said and (await run(release := said.splitlines()[-1]))[1] == 0
        await expect(page.locator("#locks .pill")).to_have_text(["Succeeded"])
        await expect(page.locator("#next-step")).to_be_empty()

        assert (await talk.another().ask()).calls and (await run(release))[1] == 1
        await expect(page.locator("#events")).to_contain_text("an operator has released")


async def test_shadow_mode_counts_what_it_would_have_withheld_and_offers_no_command(page, provider):
    async with Proxy(f"{provider.url}/v1", ONCE | {"mode": "shadow"}) as proxy:
        talk, _ = await refunded(proxy, provider)
        await page.goto(proxy.ops)
        await two_polls(page)
        for _ in range(3):
            await talk.another().ask()
        await expect(page.locator("#summary [data-field=withheld]")).to_have_text("3")
        await expect(page.locator("#events")).to_contain_text("Would have withheld")
        assert "toolmend locks" not in await page.inner_text("main")


async def test_health_is_readable_at_every_width_and_a_made_up_name_has_none(page, provider, proxy):
    talk = Talk(proxy.url)
    for _ in range(4):
        await talk.another().after(("made_up", {}, DOWN), ("made_up", {}, DOWN)).ask()
        await use(provider, talk, "book", DOWN)
    await page.goto(proxy.ops)
    await expect(page.locator("#headline")).to_have_text("book is failing")
    for width in range(860, 1200, 40):
        await page.set_viewport_size({"width": width, "height": 700})
        assert (await page.locator("#tools .health .quiet").bounding_box())["width"] > 150
        assert await page.evaluate("document.documentElement.scrollWidth") == width


async def test_an_agent_without_the_token_is_not_waited_for(page, provider):
    async with Proxy(f"{provider.url}/v1", env=os.environ | {"TOOLMEND_TOKEN": "sesame"}) as proxy:
        assert (await Talk(proxy.url).post()).status == 401
        await page.set_extra_http_headers({"x-toolmend-token": "sesame"})
        await page.goto(proxy.ops)
        await expect(page.locator("#warnings")).to_contain_text("refused for lack of the proxy's token")
        await expect(page.locator("#headline")).to_contain_text("see the warning")


async def test_a_fitted_prompt_and_the_learnt_window_show(page, provider, proxy):
    talk = Talk(proxy.url)
    provider.play(GOOD, answering(400, OVERFLOW), wire.Say("Done."))
    await talk.ask()
    await talk.answer("a line of the result\n" * 2000)
    await page.goto(proxy.ops)
    await expect(page.locator("#upstreams")).to_contain_text("m: a window of 4,096 tokens")
    await expect(page.locator("#summary [data-field=fitted]")).to_have_text("1")


async def test_many_tools_do_not_bury_the_events(page, provider, proxy):
    await many_tools(provider, proxy)
    await page.goto(proxy.ops)
    await expect(page.locator("#events li").first).to_be_in_viewport()
    await page.get_by_text("Show all 150 tools").click()
    await expect(page.locator("#tools tr")).to_have_count(150)
    assert await page.locator("#events").evaluate("list => list.offsetTop") < 1100
    await page.locator("#older").click()
    await expect(page.locator("#events li")).to_have_count(100)


async def test_what_shadow_would_have_done_stays_apart_and_all_text_has_contrast(page, provider):
    async with Proxy(f"{provider.url}/v1", {"mode": "shadow"}) as proxy:
        provider.play(wire.call("get_weather", {"city": "Paris", "days": "3"}))
        await Talk(proxy.url).ask()
        for name, results in {"search": [DOWN] * 6, "book": [FINE] * 6}.items():
            for result in results:
                await use(provider, Talk(proxy.url), name, result)
        await page.goto(proxy.ops)
        await expect(page.locator("#summary")).to_contain_text("Would have rescued1")
        await expect(page.locator("#events li").last).to_contain_text("ShadowWould have")
        for scheme in ("light", "dark"):
            await page.emulate_media(color_scheme=scheme)
            contrasts = dict(await page.evaluate(CONTRASTS))
            assert {"Failing", "Healthy", "Unknown", await page.inner_text("#mode")} <= set(contrasts)
            assert {text: ratio for text, ratio in contrasts.items() if ratio < 4.5} == {}
        proxy.config.write_text(json.dumps({"mode": "enforce"}))
        await expect(page.locator("#mode")).to_have_text("Enforcing", timeout=15_000)
        await expect(page.locator("[data-key=enforce] [data-field=rescued]")).to_have_text("0")
        await expect(page.locator("[data-key=shadow]")).to_contain_text("Would have rescued1")


async def test_the_draft_is_the_one_that_suggest_gives_as_text(page, provider, proxy, http):
    talk = Talk(proxy.url, tools=[wire.tool(MARKUP)])
    await use(provider, talk, MARKUP, FINE)
    await page.goto(proxy.ops)
    await expect(page.locator("#drafted")).to_contain_text("Drafted at")
    for result in (DOWN, FINE, FINE) * 6:
        await use(provider, talk, MARKUP, result)
    await page.get_by_text("Draft again").click()
    await expect(page.locator("#draft")).to_contain_text(MARKUP)
    draft = await (await http.get(f"{proxy.ops}/suggest")).text()
    assert (await page.text_content("#draft")).partition("tools:")[2] == draft.partition("tools:")[2]
    assert await page.locator("img").count() == 0
