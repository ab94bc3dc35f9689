import json

import jsonschema
import pytest
import yaml

from proxy.app.cli import main
from proxy.app.policy_schema import policy_schema
from proxy.server import policy_file
from tests.rig import ROOT

FITS = jsonschema.Draft202012Validator(policy_schema()).is_valid


def test_the_command_prints_a_valid_schema_with_descriptions(capsys):
    assert main(["schema"]) == 0
    schema = json.loads(capsys.readouterr().out)
    jsonschema.Draft202012Validator.check_schema(schema)
    assert "run again" in schema["$defs"]["ToolRules"]["properties"]["effect"]["description"]


@pytest.mark.parametrize(
    "text",
    [
        (ROOT / "policies.yaml").read_text(),
        (ROOT / "examples/policies.yaml").read_text(),
        "# nothing yet",
        "{upstream: , upstreams: , mcp: , repair: , limits: , log: , tracing: , defaults: , tools: }",
        "tools: {a: , b: {retry: , breaker: , results: , fallback: , patterns: , url: , rate: }}",
        "limits: {max_body: 1.5 MiB, memory: 512000000, drain: 0, max_stream: 1H, result_wait: '30'}",
        "defaults: {rate: 30 / min, timeout: 0.5, retry: {attempts: '4', multiplier: '1.5', wait: 500ms}}",
        "defaults: {rate: 5, classify: 'No', final: 1, workspace: 'on', hint: 404, fallback: {body: true}}",
        "defaults: {patterns: {ok: [200, '^fine']}, idempotency_arg: 7}",
        "tools: {a: {once: true}, b: {once: false}, c: {once: {by: [id], within: 1h}}, d: {once: {by: id}}}",
        "mcp: {shop: {url: 'http://shop', headers: {X-Version: 2}, aliases: [1]}}",
    ],
    ids=range(11),
)
def test_it_takes_what_check_takes(text):
    policy_file.parse(text.encode(), "policy")
    assert FITS(yaml.safe_load(text))


@pytest.mark.parametrize(
    "text",
    [
        "tools: {a: {efect: read}}",
        "mode: loud",
        "limits: {max_body: 5s}",
        "defaults: {timeout: soon}",
        "defaults: {rate: 5/year}",
        "defaults: {retry: {attempts: 21}}",
        "defaults: {classify: maybe}",
        "mcp: {shop: {uri: here}}",
        "upstreams: {other: {timeout: 5s}}",
    ],
)
def test_it_refuses_mistakes(text):
    with pytest.raises(policy_file.PolicyError):
        policy_file.parse(text.encode(), "policy")
    assert not FITS(yaml.safe_load(text))
