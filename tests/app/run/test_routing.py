"""Which upstream each client gets, and what the coding agents are told. Nothing here connects."""

import json
from pathlib import Path

import pytest

from proxy.app.run.agents import agent_for
from proxy.app.run.env_files import variables_in_files
from proxy.app.run.launch import Launch, Target, point_libraries
from proxy.app.run.routing import Variables, route
from proxy.core.errors import CommandError

PROXY, LOCAL = "http://127.0.0.1:1", "http://localhost:11434/v1"
OPENAI, ANTHROPIC, A, B = (f"https://{host}/v1" for host in ("api.openai.com", "api.anthropic.com", "a.test", "b.test"))
KEYS = {"OPENAI_API_KEY": "o", "ANTHROPIC_API_KEY": "a"}


@pytest.fixture
def point(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def pointed(command, environment, stated="", token="", window=None, in_policy=""):
        launch = Launch(tuple(command.split()), {"HOME": str(tmp_path)} | environment)
        agent, variables = agent_for(launch), Variables(launch.environment, variables_in_files(launch.command))
        settings = agent.read(launch, stated or in_policy)
        routing = route(stated, in_policy, variables, settings)
        target = Target(PROXY, routing, token, window, tmp_path)
        behind = {url: upstream for upstream, url in routing.base_urls(PROXY).items()}
        pointed.warnings = " ".join(routing.warnings)
        return point_libraries(agent.point(launch, settings, target), target), behind

    return pointed


@pytest.mark.parametrize(
    ("command", "environment", "stated", "openai", "anthropic"),
    [
        ("app", {"OPENAI_API_KEY": "o"}, "", OPENAI, None),
        ("app", {"OPENAI_BASE_URL": A, "ANTHROPIC_BASE_URL": "https://b.test"}, "https://b.test", A, B),
        ("app", KEYS, "", OPENAI, ANTHROPIC),
        ("app", {"OPENAI_API_BASE": A}, "", A, None),
        ("app", {"ANTHROPIC_BASE_URL": "https://b.test/"}, "", None, B),
        ("app", {"OPENAI_BASE_URL": A, "ANTHROPIC_BASE_URL": "https://b.test"}, "", A, B),
        ("app", {"OPENAI_BASE_URL": A, "ANTHROPIC_BASE_URL": "https://b.test"}, LOCAL, LOCAL, B),
        ("app", KEYS, A, A, None),
        ("app", KEYS, LOCAL, LOCAL, None),
        ("app", KEYS, ANTHROPIC, None, ANTHROPIC),
        ("app", KEYS | {"ANTHROPIC_BASE_URL": "https://b.test"}, B, None, B),
        ("app", {"ANTHROPIC_API_KEY": "a"}, LOCAL, LOCAL, None),
        ("claude", {"OPENAI_BASE_URL": A, "ANTHROPIC_API_URL": B}, "", A, ANTHROPIC),
        ("/bin/claude", KEYS, B, None, B),
    ],
)
def test_each_api_keeps_its_own_upstream(point, command, environment, stated, openai, anthropic):
    launch, behind = point(command, environment, stated)
    got = launch.environment
    assert behind.get(got.get("OPENAI_BASE_URL")) == behind.get(got.get("OPENAI_API_BASE")) == openai
    assert behind.get(f"{got.get('ANTHROPIC_BASE_URL')}/v1") == anthropic


@pytest.mark.parametrize(("command", "stated"), [("claude", OPENAI), ("qwen", ANTHROPIC)])
def test_an_agent_is_not_sent_to_the_other_vendor(point, command, stated):
    with pytest.raises(CommandError, match="another provider's key"):
        point(command, KEYS, stated)


def test_variables_that_disagree_keep_their_upstreams_and_their_form(point):
    launch, behind = point("app", {"OPENAI_BASE_URL": A, "OPENAI_API_BASE": LOCAL, "ANTHROPIC_API_URL": B})
    names = "OPENAI_BASE_URL", "OPENAI_API_BASE", "ANTHROPIC_API_URL"
    assert [behind[launch.environment[name]] for name in names] == [A, LOCAL, B]


@pytest.mark.parametrize(("old", "new"), [("", "127.0.0.1"), ("corp", "corp,127.0.0.1"), ("*", "*")])
def test_an_http_proxy_is_bypassed_in_both_spellings(point, old, new):
    got = point("app", KEYS | {"HTTP_PROXY": A, "NO_PROXY": old})[0].environment
    assert got["no_proxy"] == got["NO_PROXY"] == new


def test_claude_code_gets_the_window_and_keeps_its_headers(point):
    got = point("claude", {"ANTHROPIC_CUSTOM_HEADERS": "a: b"}, token="t", window=9000)[0].environment
    assert got["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] == "9000"
    assert got["ANTHROPIC_CUSTOM_HEADERS"] == "a: b\nx-toolmend-token: t"


@pytest.mark.parametrize("first", [{}, {"OPENAI_BASE_URL": A}, {"OPENAI_BASE_URL": LOCAL}])
def test_a_stated_upstream_leaves_another_servers_variable_its_server(point, first):
    launch, behind = point("app", first | {"OPENAI_API_BASE": B}, A)
    assert [behind[launch.environment[name]] for name in ("OPENAI_BASE_URL", "OPENAI_API_BASE")] == [A, B]


def test_the_policys_server_is_only_for_a_command_that_names_none(point):
    for environment, upstream in (({}, B), ({"OPENAI_API_BASE": A}, A)):
        launch, behind = point("app", environment, in_policy=B)
        assert behind[launch.environment["OPENAI_BASE_URL"]] == upstream
    assert "upstream.base_url is not used" in point.warnings


def test_azure_is_routed_without_openais_variables(point):
    launch, behind = point("app", {"AZURE_OPENAI_ENDPOINT": "https://b.test/"})
    assert behind[launch.environment["AZURE_OPENAI_ENDPOINT"] + "/v1"] == B
    assert "OPENAI_BASE_URL" not in launch.environment


@pytest.mark.parametrize("file", [".env", ".env.local", "bot/.env", "bot/prod.env"])
def test_a_server_in_an_env_file_is_never_replaced_by_a_guess(point, tmp_path, file):
    (tmp_path / "bot").mkdir()
    (tmp_path / "bot/main.py").touch()
    command = "python bot/main.py --env-file=bot/prod.env"
    (tmp_path / file).write_text('\ufeffexport ANTHROPIC_BASE_URL="https://b.test"\r\n', "utf-8")
    for environment, stated in ((KEYS, LOCAL), (KEYS | {"OPENAI_BASE_URL": A}, "")):
        assert "ANTHROPIC_BASE_URL" not in point(command, environment, stated)[0].environment
        assert file in point.warnings
    (tmp_path / file).write_text(f"OPENAI_API_BASE={B}")
    with pytest.raises(CommandError, match=r"OPENAI_API_BASE is set in .*--upstream"):
        point(command, KEYS, in_policy=A)
    assert "OPENAI_API_BASE" not in point(command, KEYS, A)[0].environment
    assert "OPENAI_API_BASE" in point(command, KEYS, B)[0].environment


@pytest.mark.parametrize(
    ("command", "environment", "settings", "cause"),
    [
        ("claude", {"CLAUDE_CODE_USE_BEDROCK": "1"}, {}, "CLAUDE_CODE_USE_BEDROCK"),
        ("claude", {}, {"env": {"CLAUDE_CODE_USE_VERTEX": "true"}}, "CLAUDE_CODE_USE_VERTEX"),
        ("claude", {}, {"env": {"ANTHROPIC_BASE_URL": B}}, "own settings"),
        ("codex exec --oss", {}, {}, "--oss"),
        ("qwen --auth-type gemini", {"OPENAI_BASE_URL": A}, {}, "gemini"),
    ],
)
def test_an_agent_that_will_bypass_the_proxy_is_known_at_the_start(
    point, tmp_path, command, environment, settings, cause
):
    (tmp_path / ".claude").mkdir()
    (tmp_path / ".claude/settings.json").write_text(json.dumps(settings))
    point(command, environment)
    assert cause in point.warnings and "bypass" in point.warnings


def test_qwen_codes_server_is_not_guessed(point):
    with pytest.raises(CommandError, match="export OPENAI_BASE_URL"):
        point("qwen", KEYS, in_policy=A)


@pytest.mark.parametrize("command", ["./bot/main.py", "python -m bot.main", "uvicorn bot.main:app", "app"])
def test_openai_is_not_guessed_for_a_command_that_may_have_its_own_server(point, tmp_path, command):
    (tmp_path / "bot").mkdir()
    (tmp_path / "bot/main.py").touch()
    (tmp_path / "bot/.env").write_text(f"OPENAI_BASE_URL={A}")
    with pytest.raises(CommandError, match="--upstream"):
        point(command, KEYS if "bot" in command else {})


def test_an_agent_that_does_not_give_its_settings_is_not_run(point, tmp_path):
    (tmp_path / "opencode").write_text("#!/bin/sh\necho Its config is invalid >&2")
    (tmp_path / "opencode").chmod(0o700)
    with pytest.raises(CommandError, match="Its config is invalid"):
        point(f"{tmp_path}/opencode", KEYS)


def test_qwen_code_keeps_the_systems_defaults(point, tmp_path):
    (old := tmp_path / "old.json").write_text('{"model": {"name": "m"}}')
    got = point("qwen", {"QWEN_CODE_SYSTEM_DEFAULTS_PATH": str(old)}, A, window=9000)[0].environment
    defaults = json.loads(Path(got["QWEN_CODE_SYSTEM_DEFAULTS_PATH"]).read_text())
    assert defaults == {"model": {"name": "m", "generationConfig": {"contextWindowSize": 9000}}}
    assert old.read_text() == '{"model": {"name": "m"}}'
