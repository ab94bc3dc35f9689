import re

import pytest

from proxy.core.policy.settings import Policy, Section
from proxy.server import policy_file as policy
from tests.rig import ROOT

pytestmark = pytest.mark.socket_free


def parsed(text):
    return policy.parse(text if isinstance(text, bytes) else text.encode(), "p.yaml")


def mistakes(text):
    with pytest.raises(policy.PolicyError) as caught:
        parsed(text)
    return str(caught.value).splitlines()


def test_the_shipped_file_sets_only_defaults_and_its_examples_are_valid():
    text = (ROOT / "policies.yaml").read_text()
    assert parsed(text).model_dump() == Policy().model_dump()
    head, _, tools = text.partition("\ntools:\n")
    assert len(parsed(f"{head}\ntools:\n{re.sub('(?m)^  # ?', '  ', tools)}").tools) == 4


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_people_save_it(encoding):
    text = "upstream:\r\n  timeout: 010\r\nlimits: {max_body: 64 MiB}\r\n"
    text += "repair: {lift: off}\r\ndefaults:\r\n  hint: no\r\n  retry:\r\n"
    got = parsed(text.encode(encoding))
    assert (got.upstream.timeout, got.limits.max_body, got.repair.lift, got.defaults.hint) == (10, 2**26, False, "no")


def test_tools_merge_over_defaults_and_an_exact_name_wins():
    got = parsed(
        "defaults: {retry: {attempts: 5}}\n"
        "tools:\n  a*: &r {effect: read, retry: {wait: 2s}}\n  ab:\n  c: {<<: *r, hint: x}"
    )
    assert (got.rules("ax").effect, got.rules("ax").retry.attempts, got.rules("ax").retry.wait) == ("read", 5, 2)
    assert [got.rules(name).effect for name in ("ab", "c", "z")] == ["write", "read", "write"]
    assert got.rules("final_answer").final


def test_the_most_specific_glob_wins_in_any_order():
    globs = ["order_*: {effect: read}", "order_create*: {effect: write}"]
    for written in (globs, globs[::-1]):
        assert parsed(f"tools: {{{', '.join(written)}}}").rules("order_create").effect == "write"


def test_every_mistake_is_reported_once_with_its_line_and_key():
    assert mistakes(
        "mode: fast\ndefaults:\n  breaker:\n    windwo: 1\ntools:\n  a: {timeout: soon}\n  a: {lenient: true}\n"
    ) == [
        "p.yaml:1: mode: expected 'enforce' or 'shadow', found 'fast'",
        "p.yaml:4: defaults.breaker.windwo: unknown key; did you mean 'window'?",
        "p.yaml:7: tools.a: duplicate key; it is also on line 6",
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a:\n\tb: 1", ":2: not YAML.*tabs"),
        ("tools:\n  *_x: {}", "in quotes"),
        (b"mode: \xe9t\xe9", "UTF-8"),
        ("- a", "expected keys and values"),
        ("a: &a [*a]", "refers to itself"),
        ("[" * 5000, "nested too deeply"),
        (
            "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            "more than 100000 values",
        ),
        ("#" * 2_000_000, "at most"),
        ("tools: {a: {lenient: true}}", "needs effect: read"),
        ("tools: {a: {patterns: {ok: ['(']}}}", "not a regular expression"),
        ("tools: {a: {rate: fast}}", "100/s"),
        ("tools: [a]", "tools: expected keys and values"),
        ("defaults: {breaker: {window: 3}}", "could never open"),
        ("effect: read", "belongs under 'defaults'"),
        ("upstream: {base_url: api.example.com}", "starts with http"),
        ("store: 'redis:/:hunter2@host'", "percent-encoded redis.* URL$"),
        ("store: redis://host?ssl=true", "with rediss://"),
        ("defaults: {patterns: {ok: ['a{99999999999}']}}", "not a regular expression"),
        (r'defaults: {hint: "\U00110000"}', "not YAML"),
    ],
    ids=range(19),
)
def test_the_message_names_the_cause(text, cause):
    assert re.search(cause, mistakes(text)[0])


@pytest.mark.parametrize(
    ("text", "doubt"),
    [
        ("defaults: {breaker: {failure_rate: 0.5}}\ntools: {a: {}}", "0.5 %, not 50 %"),
        ("tools: {a: {retry: {wait: 500}}}", "tools.a.retry.wait: 500 seconds"),
        ("tools: {a: {rate: 5/s}, b: {rate: 5/s, url: 'http://b'}}", "tools.a.rate: only the gateway"),
        ("upstream: {base_url: 'http://host/v1/chat/completions'}", "names one route"),
    ],
)
def test_a_valid_setting_that_is_seldom_meant_gets_one_warning(text, doubt):
    (said,) = policy.doubts(parsed(text))
    assert doubt in said


def test_every_key_is_in_the_reference():
    reference = (ROOT / "docs/policy.md").read_text("utf-8")
    keys = {key for section in Section.__subclasses__() for key in section.model_fields}
    assert {key for key in keys if not re.search(rf"[`.]{key}[`.]", reference)} == set()


def test_a_removed_key_names_its_upgrade_step():
    with pytest.raises(policy.PolicyError, match=r"ignore_model_key: this key was removed.*CHANGELOG"):
        parsed("tools: {pay: {ignore_model_key: true}}")
