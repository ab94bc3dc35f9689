"""Which upstream each client gets, and what the coding agents are told. Nothing here connects."""

import json
import tomllib
from pathlib import Path

import pytest

from proxy.app.run.agents import agent_for
from proxy.app.run.launch import Launch, Target, point_libraries
from proxy.app.run.routing import route
from proxy.core.errors import CommandError

PROXY, LOCAL = "http://127.0.0.1:1", "http://localhost:11434/v1"
OPENAI, ANTHROPIC, A, B = (f"https://{host}/v1" for host in ("api.openai.com", "api.anthropic.com", "a.test", "b.test"))
KEYS = {"OPENAI_API_KEY": "o", "ANTHROPIC_API_KEY": "a"}


@pytest.fixture
def point(tmp_path, monkeypatch):
    (tmp_path / ".git").mkdir()
    monkeypatch.chdir(tmp_path)
    homes = dict.fromkeys(("CODEX_HOME", "XDG_CONFIG_HOME"), str(tmp_path))

    def pointed(command, environment, stated="", token="", window=None):
        launch = Launch(tuple(command.split()), homes | environment)
        agent = agent_for(launch)
        routing = route(stated, launch.environment, agent.read(launch, stated))
        target = Target(PROXY, routing, token, window, tmp_path)
        behind = {url: upstream for upstream, url in routing.base_urls(PROXY).items()}
        return point_libraries(agent.point(launch, target), target), behind

    return pointed


@pytest.mark.parametrize(
    ("command", "environment", "stated", "openai", "anthropic"),
    [
        ("app", {}, "", OPENAI, None),
        ("app", KEYS, "", OPENAI, ANTHROPIC),
        ("app", {"OPENAI_API_BASE": A}, "", A, None),
        ("app", {"ANTHROPIC_BASE_URL": "https://b.test/"}, "", None, B),
        ("app", {"OPENAI_BASE_URL": A, "ANTHROPIC_BASE_URL": "https://b.test"}, "", A, B),
        ("app", {"OPENAI_BASE_URL": A, "ANTHROPIC_BASE_URL": "https://b.test"}, LOCAL, LOCAL, B),
        ("app", KEYS, A, A, ANTHROPIC),
        ("app", KEYS, LOCAL, LOCAL, ANTHROPIC),
        ("app", KEYS, ANTHROPIC, OPENAI, ANTHROPIC),
        ("app", KEYS | {"ANTHROPIC_BASE_URL": "https://b.test"}, B, OPENAI, B),
        ("app", {"ANTHROPIC_API_KEY": "a"}, LOCAL, LOCAL, LOCAL),
        ("claude", {"OPENAI_BASE_URL": A}, "", A, ANTHROPIC),
        ("/bin/claude", KEYS, B, OPENAI, B),
    ],
)
def test_each_api_keeps_its_own_upstream(point, command, environment, stated, openai, anthropic):
    launch, behind = point(command, environment, stated)
    got = launch.environment
    assert behind.get(got.get("OPENAI_BASE_URL")) == behind.get(got.get("OPENAI_API_BASE")) == openai
    assert behind.get(f"{got.get('ANTHROPIC_BASE_URL')}/v1") == anthropic


@pytest.mark.parametrize(("command", "stated"), [("claude", OPENAI), ("qwen", ANTHROPIC), ("codex", ANTHROPIC)])
def test_an_agent_is_not_sent_to_the_other_vendor(point, command, stated):
    with pytest.raises(CommandError, match="another provider's key"):
        point(command, KEYS, stated)


def test_variables_that_disagree_keep_their_upstreams_and_their_form(point):
    launch, behind = point("app", {"OPENAI_BASE_URL": A, "OPENAI_API_BASE": LOCAL, "ANTHROPIC_API_URL": B})
    names = "OPENAI_BASE_URL", "OPENAI_API_BASE", "ANTHROPIC_API_URL"
    assert [behind[launch.environment[name]] for name in names] == [A, LOCAL, B]


@pytest.mark.parametrize(("old", "new"), [("", "127.0.0.1"), ("corp", "corp,127.0.0.1"), ("*", "*")])
def test_an_http_proxy_is_bypassed_in_both_spellings(point, old, new):
    got = point("app", {"HTTP_PROXY": A, "NO_PROXY": old})[0].environment
    assert got["no_proxy"] == got["NO_PROXY"] == new


def test_claude_code_gets_the_window_and_keeps_its_headers(point):
    got = point("claude", {"ANTHROPIC_CUSTOM_HEADERS": "a: b"}, token="t", window=9000)[0].environment
    assert got["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] == "9000"
    assert got["ANTHROPIC_CUSTOM_HEADERS"] == "a: b\nx-toolmend-token: t"


def test_codex_keeps_its_provider_and_its_file(point, tmp_path):
    written = f'model_provider = "mine"\n[model_providers.mine]\nbase_url = "{A}"\n'
    (tmp_path / "config.toml").write_text(written)
    launch, behind = point("codex exec hi", KEYS, token="secret", window=9000)
    flags = tomllib.loads("\n".join(launch.command[2:-2:2]))
    assert behind[flags["model_providers"]["mine"]["base_url"]] == A and flags["model_context_window"] == 9000
    assert behind[launch.environment["OPENAI_BASE_URL"]] == OPENAI
    assert launch.command[-2:] == ("exec", "hi") and "secret" not in str(launch.command)
    assert (tmp_path / "config.toml").read_text() == written


def test_codex_with_no_provider_needs_a_key_or_an_upstream(point):
    assert 'model_provider="toolmend"' in point("codex", KEYS)[0].command
    with pytest.raises(CommandError, match="OPENAI_API_KEY"):
        point("codex", {})


def test_each_of_opencodes_providers_keeps_its_upstream(point, tmp_path):
    providers = {"a": {"options": {"baseURL": A}}, "b": {"options": {"baseURL": "{env:B}"}}}
    providers["openai"] = {"options": {"baseURL": "{file:url}"}}
    (tmp_path / "opencode.jsonc").write_text("// mine\n" + json.dumps({"model": "b/m", "provider": providers}))
    launch, behind = point("opencode", KEYS | {"B": B, "OPENCODE_CONFIG_CONTENT": '{"share": "x"}'}, window=8000)
    got = json.loads(launch.environment["OPENCODE_CONFIG_CONTENT"])
    urls = {name: behind[one["options"]["baseURL"]] for name, one in got["provider"].items()}
    assert urls == {"a": A, "b": B, "anthropic": ANTHROPIC} and got["share"] == "x"
    assert got["provider"]["b"]["models"] == {"m": {"limit": {"context": 8000, "output": 2000}}}


def test_qwen_code_keeps_the_systems_defaults(point, tmp_path):
    (old := tmp_path / "old.json").write_text('{"model": {"name": "m"}}')
    got = point("qwen", {"QWEN_CODE_SYSTEM_DEFAULTS_PATH": str(old)}, window=9000)[0].environment
    defaults = json.loads(Path(got["QWEN_CODE_SYSTEM_DEFAULTS_PATH"]).read_text())
    assert defaults == {"model": {"name": "m", "generationConfig": {"contextWindowSize": 9000}}}
    assert old.read_text() == '{"model": {"name": "m"}}'
