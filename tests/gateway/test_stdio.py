"""`toolmend mcp` between the official client and real servers, which die."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters
from mcp.types import CreateMessageResult, ElicitResult, ListRootsResult, Root, TextContent

from tests.rig import ROOT, program, wire
from tests.rig.servers import until
from tests.rig.stdio import RawClient, till, wrapped
from tests.rig.talk import DONE, Talk

SESSIONS, STATELESS, LONG = "legacy", "2026-07-28", "trigger-long-running-operation"
READ, ONCE = {"effect": "read", "retry": {"wait": "1ms"}}, {"once": {"by": ["tag"]}}


def client_of(command, mode=SESSIONS, **callbacks):
    return Client(StdioServerParameters(command=command[0], args=command[1:], cwd=ROOT), mode=mode, **callbacks)


def shop(folder, policy=None, *flags):
    return wrapped(folder, [sys.executable, "tests/rig/mcp_shop.py", "stdio", folder / "ledger"], policy, *flags)


def events(folder, event="began"):
    return (folder / "ledger").read_text().count(event) if (folder / "ledger").exists() else 0


def everything(folder, policy=None):
    """The reference server from npm, which leaves its process id in a file."""
    script = f'echo $$ > "$1"; exec {program("mcp-server-everything")}'
    return wrapped(folder, ["sh", "-c", script, "sh", folder / "pid"], policy)


def words(result):
    return " ".join(one.text for one in result.content)


async def toolmend(folder, *words):
    command = [sys.executable, "-m", "proxy", *words, "--config", folder / "policy.yaml"]
    return await asyncio.to_thread(subprocess.check_output, command, text=True)


def is_running(pid):
    stat = Path(f"/proc/{pid}/stat")
    return stat.exists() and " Z " not in stat.read_text()


@pytest.mark.parametrize("is_read", [False, True])
async def test_a_real_server_is_killed_in_mid_call(tmp_path, is_read):
    steps = []

    async def progress(step, *_):
        steps.append(step)
        if len(steps) == 1:
            os.kill(int((tmp_path / "pid").read_text()), signal.SIGKILL)

    async with client_of(everything(tmp_path, {"tools": {LONG: READ}} if is_read else None)) as client:
        first = await client.call_tool(LONG, {"duration": 1, "steps": 3}, progress_callback=progress)
        second = await client.call_tool("echo", {"message": "still here"})
    assert (steps, bool(first.is_error)) == (([1, 2, 3], False) if is_read else ([1], True))
    assert ("completed" if is_read else "outcome is unknown") in words(first) and "still here" in words(second)
    assert ["may be gone" in words(one) for one in (first, second)] == [is_read, not is_read]


@pytest.mark.filterwarnings("ignore:resources/subscribe is removed")
async def test_sampling_roots_and_subscriptions_work_after_a_restart(tmp_path):
    heard = []

    async def model(*_):
        return CreateMessageResult(role="assistant", content=TextContent(type="text", text="A sample."), model="m")

    async def roots(*_):
        return ListRootsResult(roots=[Root(uri="file:///quay")])

    async def hear(message):
        heard.append(getattr(message, "method", ""))

    callbacks = {"sampling_callback": model, "list_roots_callback": roots, "message_handler": hear}
    async with client_of(everything(tmp_path), **callbacks) as client:
        await client.subscribe_resource((await client.list_resources()).resources[0].uri)
        os.kill(pid := int((tmp_path / "pid").read_text()), signal.SIGKILL)
        await until(lambda: (tmp_path / "pid").read_text().strip() not in ("", str(pid)))
        await client.list_tools()
        assert "A sample." in words(await client.call_tool("trigger-sampling-request", {"prompt": "Hello"}))
        assert "file:///quay" in words(await client.call_tool("get-roots-list", {}))
        await client.call_tool("toggle-subscriber-updates", {})
        await until(lambda: "notifications/resources/updated" in heard)


@pytest.mark.parametrize("mode", [SESSIONS, STATELESS])
async def test_calls_run_side_by_side_are_retried_cancelled_and_outlive_a_crash(tmp_path, mode):
    async with client_of(shop(tmp_path, {"tools": {"lookup": READ}}), mode) as client:
        slow = asyncio.create_task(client.call_tool("charge", {"tag": "slow", "seconds": 60}))
        assert words(await client.call_tool("lookup", {"tag": "flaky", "failures": 2})) == "run 3"
        slow.cancel()
        await until(lambda: events(tmp_path, "cancelled"))
        assert "outcome is unknown" in words(await client.call_tool("crash", {"tag": "crash"}))
        assert words(await client.call_tool("charge", {"tag": "next"})).startswith("run 1")
    assert events(tmp_path) == 6


async def test_a_rate_a_fallback_and_trusted_annotations_apply_as_at_the_gateway(tmp_path):
    tools = {"hurried": {"rate": "1/m"}, "greeting": READ | {"fallback": {"body": "Hello"}}}
    policy = {"mcp": {"shop": {"trust_annotations": True}}, "defaults": {"retry": READ["retry"]}, "tools": tools}
    async with client_of(shop(tmp_path, policy)) as client:
        await client.list_tools()
        hurried = [await client.call_tool("hurried", {"tag": "hurried"}) for _ in range(2)]
        assert [bool(one.is_error) for one in hurried] == [False, True] and events(tmp_path) == 1
        assert words(await client.call_tool("greeting", {"tag": "down", "failures": 9})) == "Hello"
        assert words(await client.call_tool("browse", {"tag": "flaky", "failures": 1})) == "run 2"


@pytest.mark.parametrize(
    ("policy", "opens"),
    [
        (None, False),
        ({"tools": {"charge": READ}}, False),
        ({"tools": {"look*": {"timeout": "1m"}}}, True),
        ({"defaults": {"breaker": {"window": 5}}}, True),
    ],
)
async def test_only_a_tool_that_the_policy_covers_has_a_breaker(tmp_path, policy, opens):
    async with client_of(shop(tmp_path, policy)) as client:
        for target in "abcde":
            assert (await client.call_tool("lookup", {"tag": target, "failures": 1})).is_error
        assert ("breaker is open" in words(await client.call_tool("lookup", {"tag": "good"}))) == opens


async def test_a_call_that_the_servers_sdk_refused_can_be_corrected_under_the_documented_pattern(tmp_path):
    pattern = r"^Error executing tool (\w+): \d+ validation errors? for \1Arguments"
    assert pattern in (ROOT / "docs/payments.md").read_text()
    async with client_of(shop(tmp_path, {"tools": {"crash": ONCE | {"patterns": {"not_run": [pattern]}}}})) as client:
        assert "validation error" in words(await client.call_tool("crash", {"tag": 7}))
        assert "outcome is unknown" in words(await client.call_tool("crash", {"tag": "7"})) and events(tmp_path) == 1


async def test_with_no_name_a_stored_answer_stays_with_its_environment(tmp_path, monkeypatch):
    command = wrapped(tmp_path, till(tmp_path), {"tools": {"charge": {"once": True}}})
    del command[command.index("--name") : command.index("--config")]
    for account, is_answered in (("test", True), ("live", False), ("test", True)):
        monkeypatch.setenv("SHOP_ACCOUNT", account)
        async with RawClient(command) as raw:
            assert bool((await raw.call("charge", key="A1")).get("isError")) != is_answered
    assert events(tmp_path, "A1") == 1


async def test_with_no_policy_it_needs_no_place_for_a_store(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", os.devnull)
    async with RawClient([sys.executable, "-m", "proxy", "mcp", "--", *till(tmp_path)]) as raw:
        assert (await raw.call("charge", key="A1"))["content"][0]["text"] == "A1"


async def test_a_write_that_lost_its_server_runs_again_once_each_of_its_locks_is_released(running, provider, tmp_path):
    policy = {"tools": {"*crash": ONCE}, "store": f"sqlite:{tmp_path / 'state.db'}"}
    url = (await running(policy)).url

    async def runs_after_a_task():
        provider.play(wire.call("mcp_shop__crash", {"tag": "A1"}), DONE)
        got = await (talk := Talk(url, tools=[wire.tool("mcp_shop__crash", tag="string")])).ask()
        while got.calls:
            got = await talk.answer(words(await client.call_tool("crash", got.calls[0][1])))
        return events(tmp_path)

    async with client_of(shop(tmp_path, policy)) as client:
        assert [await runs_after_a_task() for _ in range(2)] == [1, 1]
        first, second = json.loads(await toolmend(tmp_path, "locks", "--json"))
        assert [(one["outcome"], one["by"]) for one in (first, second)] == [("unknown", {"tag": "A1"})] * 2
        assert second["id"] in await toolmend(tmp_path, "release", first["id"])
        assert "will run" in await toolmend(tmp_path, "release", second["id"])
        assert await runs_after_a_task() == 2


async def test_a_stateless_subscription_outlives_a_crash(tmp_path):
    async with client_of(shop(tmp_path), STATELESS) as client, client.listen(tools_list_changed=True) as changes:
        await client.call_tool("crash", {"tag": "crash"})
        await client.list_tools()
        await client.call_tool("restock", {})
        assert await asyncio.wait_for(anext(aiter(changes)), 10)


async def test_no_timeout_runs_while_a_person_is_asked(tmp_path):
    async def person(*_):
        await asyncio.sleep(1.5)
        return ElicitResult(action="accept", content={"left": 2})

    async with client_of(shop(tmp_path, None, "--timeout", "1s"), elicitation_callback=person) as client:
        assert words(await client.call_tool("confirm", {})) == "2 confirmed"


async def test_a_server_that_times_out_is_replaced_only_if_it_is_silent(tmp_path):
    async with client_of(shop(tmp_path, None, "--timeout", "1s")) as client:
        before = words(await client.call_tool("restock", {}))
        assert (await client.call_tool("charge", {"tag": "slow", "seconds": 60})).is_error
        assert words(await client.call_tool("restock", {})) == before
    async with RawClient(wrapped(tmp_path, till(tmp_path), None, "--timeout", "1s")) as raw:
        before = await raw.pids()
        assert (await raw.call("hang"))["isError"] and await raw.pids() != before


async def test_an_answer_to_a_dead_servers_question_never_reaches_the_next(tmp_path):
    async with RawClient(wrapped(tmp_path, till(tmp_path))) as raw:
        pid, old = (await raw.pids())[0], await raw.ask("tools/call", name="ask", arguments={"key": "Pay 5?"})
        os.kill(pid, signal.SIGKILL)
        assert (await raw.read())["method"] == "notifications/cancelled" and (await raw.read())["result"]["isError"]
        new = await raw.ask("tools/call", name="ask", arguments={"key": "Pay 500?"})
        raw.send(id=old["id"], result={"action": "accept"})
        raw.send(id=new["id"], result={"action": "decline"})
        assert json.loads((await raw.read())["result"]["content"][0]["text"])["result"] == {"action": "decline"}


async def test_noise_goes_to_the_log_and_a_long_line_fails_its_call_alone(tmp_path):
    async with RawClient(wrapped(tmp_path, till(tmp_path), {"limits": {"max_body": "100KB"}})) as raw:
        before = await raw.pids()
        assert (await raw.call("noisy", size=1))["content"][0]["text"] == "x"
        for result in (await raw.call("large", size=3_000_000), await raw.call("charge", key="k" * 200_000)):
            assert result["isError"] and "limits.max_body" in result["content"][0]["text"]
        assert await raw.pids() == before
    assert b'Connecting...\n{"level": "info"}' in raw.log and not (tmp_path / "ledger").exists()


async def test_a_call_that_is_under_way_outlives_anothers_timeout_and_the_end_of_input(tmp_path):
    async with RawClient(wrapped(tmp_path, till(tmp_path), {"tools": {"look": {"timeout": "100ms"}}})) as raw:
        raw.send(id="long", method="tools/call", params={"name": "hang", "arguments": {"size": 5}})
        assert (await raw.call("look"))["isError"]
        await asyncio.sleep(3.5)
        raw.process.stdin.close()
        assert (await raw.read())["result"]["content"][0]["text"] == "xxxxx"


@pytest.mark.parametrize(
    ("ending", "launcher"), [(None, []), (signal.SIGTERM, []), (signal.SIGKILL, []), (signal.SIGKILL, ["setsid"])]
)
async def test_a_busy_server_and_its_children_end_with_the_wrapper(tmp_path, ending, launcher):
    async with RawClient(wrapped(tmp_path, [*launcher, *till(tmp_path)])) as raw:
        pids = await raw.pids(children=2)
        raw.send(id="last", method="tools/call", params={"name": "hang", "arguments": {}})
        if ending:
            raw.process.send_signal(ending)
    await until(lambda: not any(map(is_running, pids)))
    assert raw.process.returncode == (-9 if ending == signal.SIGKILL else 0)


@pytest.mark.parametrize(
    ("server", "line"), [("no-such-server", "cannot start no-such"), ("false", "died at 5 starts")]
)
async def test_a_server_that_can_not_run_gives_one_line(tmp_path, server, line):
    pipe = subprocess.PIPE
    process = await asyncio.create_subprocess_exec(*wrapped(tmp_path, [server]), stdin=pipe, stdout=pipe, stderr=pipe)
    assert await asyncio.wait_for(process.wait(), 20) == 1 and not await process.stdout.read()
    (said,) = (await process.stderr.read()).decode().splitlines()
    assert line in said


async def test_with_the_models_traffic_in_toolmend_too_retries_do_not_multiply_and_a_write_runs_once(
    running, provider, tmp_path
):
    policy = {"tools": {"lookup": READ, "charge": ONCE}}
    tools = [wire.tool(name, tag="string", failures="integer") for name in policy["tools"]]
    url = (await running(policy)).url
    async with client_of(shop(tmp_path, policy)) as client:
        for name, runs in (("lookup", 3), ("charge", 4), ("charge", 4)):
            provider.play(wire.call(name, {"tag": name, "failures": 9 * (name == "lookup")}), DONE)
            got = await (talk := Talk(url, tools=tools, key="one agent")).ask()
            while got.calls:
                got = await talk.answer(words(await client.call_tool(*got.calls[0])))
            assert events(tmp_path) == runs
    assert "succeeded" in (listed := await toolmend(tmp_path, "locks")) and "mcp:shop/charge" in listed
