"""The real Codex and opencode under `toolmend run`, with their settings in each place that they read.

One loopback server stands for two by its paths. Whatever a lower place says leads to /wrong. The egress proxy is that
server too, so a request to any other host would be seen there and would go no further.
"""

import asyncio
import json
import os
import subprocess
import sys

import pytest

from tests.rig import ROOT, program

QUIET_CODEX = """model = "m"
check_for_update_on_startup = false
web_search = "disabled"
analytics = {enabled = false}
feedback = {enabled = false}
features = {plugins = false, apps = false}
"""
QUIET_OPENCODE = {
    f"OPENCODE_DISABLE_{one}": "1" for one in ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
}


@pytest.fixture
def run(provider, tmp_path):
    async def running(name, words, files, variables, flags=(), key="key"):
        def filled(text):
            for place in ("RIGHT", "WRONG"):
                text = text.replace(place, f"{provider.url}/{place.lower()}/v1")
            return text.replace("HERE", str(tmp_path))

        for path, text in ({"work/.git/HEAD": ""} | files).items():
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).write_text(filled(text))
        environment = {
            "HOME": str(tmp_path),
            "TMPDIR": str(tmp_path),
            "PATH": os.environ["PATH"],
            "PYTHONPATH": str(ROOT),
        }
        environment |= {
            "HTTPS_PROXY": provider.url,
            "OPENAI_API_KEY": "key",
            "npm_config_offline": "true",
            **QUIET_OPENCODE,
        }
        environment |= {variable: filled(value) for variable, value in variables.items()}
        command = [sys.executable, "-m", "proxy", "run", *map(filled, flags), "--", program(name), *map(filled, words)]
        options = {"env": environment, "cwd": tmp_path / "work", "stdin": subprocess.DEVNULL, "timeout": 120}
        done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True, **options)
        if done.returncode == 125:
            assert not provider.requests
            return done.stderr
        reached = {(one.path.split("/")[1], one.headers.get("Authorization")) for one in provider.requests}
        assert reached == {("right", f"Bearer {key}")} and "Done." in done.stdout, done.stderr
        assert f"model requests: {sum(one.method == 'POST' for one in provider.requests)}," in done.stderr
        return None

    return running


def codex_provider(name, url, chosen=True):
    choice = f'model_provider = "{name}"\n' * chosen
    return f'{choice}model_providers.{name} = {{name = "{name}", base_url = "{url}", env_key = "OPENAI_API_KEY"}}\n'


WRONG_PROVIDER, USER = codex_provider("low", "WRONG"), ".codex/config.toml"
TRUST = 'projects."HERE/work".trust_level = "trusted"\n'


@pytest.mark.parametrize(
    ("words", "files", "variables"),
    [
        ([], {USER: codex_provider("own", "RIGHT")}, {"OPENAI_BASE_URL": "WRONG"}),
        (
            [],
            {USER: WRONG_PROVIDER, "own/config.toml": QUIET_CODEX + codex_provider("own", "RIGHT")},
            {"CODEX_HOME": "HERE/own"},
        ),
        (["-p", "work"], {USER: WRONG_PROVIDER, ".codex/work.config.toml": codex_provider("own", "RIGHT")}, {}),
        (["-c", "model_provider=own"], {USER: WRONG_PROVIDER + codex_provider("own", "RIGHT", chosen=False)}, {}),
        (["--config=model_providers.low.base_url=RIGHT"], {USER: WRONG_PROVIDER}, {}),
        ([], {USER: codex_provider("own", "RIGHT") + TRUST, "work/.codex/config.toml": WRONG_PROVIDER}, {}),
        ([], {USER: 'openai_base_url = "RIGHT"'}, {}),
    ],
    ids=["user", "CODEX_HOME", "profile", "-c provider", "-c URL", "a project, which it ignores", "openai_base_url"],
)
async def test_codex_reaches_only_its_own_server_and_only_through_the_proxy(run, words, files, variables):
    files = files | {USER: QUIET_CODEX + files[USER]}
    assert await run("codex", ["exec", "--skip-git-repo-check", *words, "Hi"], files, variables) is None


@pytest.mark.parametrize(("url", "flags", "key"), [("RIGHT", [], "kept"), ("WRONG", ["--upstream", "RIGHT"], "key")])
async def test_the_key_that_codex_keeps_goes_only_to_its_own_server(run, url, flags, key):
    files = {USER: f'{QUIET_CODEX}openai_base_url = "{url}"', ".codex/auth.json": '{"OPENAI_API_KEY": "kept"}'}
    assert await run("codex", ["exec", "--skip-git-repo-check", "Hi"], files, {}, flags, key) is None


async def test_codex_is_not_sent_to_a_variables_server_that_it_would_ignore(run):
    assert "--upstream" in await run("codex", ["exec", "Hi"], {USER: QUIET_CODEX}, {"OPENAI_BASE_URL": "WRONG"})


def gateway(url, **provider):
    own = {"options": {"apiKey": "key"} | ({"baseURL": url} if url else {}), "models": {"m": {}}} | provider
    return json.dumps({"provider": {"openai": own}, "model": "openai/m", "share": "disabled", "snapshot": False})


GLOBAL = ".config/opencode/config.json"


@pytest.mark.parametrize(
    ("words", "files", "variables"),
    [
        ([], {GLOBAL: gateway("RIGHT")}, {"OPENAI_BASE_URL": "WRONG"}),
        ([], {".config/opencode/opencode.jsonc": "// Ours.\n" + gateway("{file:HERE/url}"), "url": "RIGHT"}, {}),
        ([], {"own/opencode.json": gateway("RIGHT")}, {"OPENCODE_CONFIG_DIR": "HERE/own"}),
        ([], {"own.json": gateway("RIGHT")}, {"OPENCODE_CONFIG": "HERE/own.json"}),
        ([], {}, {"OPENCODE_CONFIG_CONTENT": gateway("{env:URL}"), "URL": "RIGHT"}),
        ([], {"work/opencode.json": gateway("RIGHT")}, {}),
        (["--dir", "HERE/other"], {"other/.opencode/opencode.json": gateway("RIGHT")}, {}),
        ([], {GLOBAL: gateway("", api="RIGHT")}, {}),
    ],
    ids=["config.json", "jsonc", "CONFIG_DIR", "CONFIG", "CONFIG_CONTENT", "project", ".opencode under --dir", "api"],
)
async def test_opencode_reaches_only_its_own_server_and_only_through_the_proxy(run, words, files, variables):
    files = {GLOBAL: gateway("WRONG")} | files
    assert await run("opencode", ["run", "--pure", "--title", "t", *words, "Hi"], files, variables) is None
