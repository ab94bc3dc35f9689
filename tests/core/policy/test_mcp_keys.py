import pytest

from proxy.core.policy.draft import draft
from proxy.core.policy.mcp_links import annotated, link
from proxy.core.policy.settings import Policy
from proxy.server.policy_file import doubts
from tests.core.policy.test_draft import FLAKY

READ, WRITE = {"effect": "read"}, {"effect": "write"}


def policy_of(tools, servers=("wiki", "shop"), **rest):
    mcp = {name: {"url": "http://127.0.0.1:9/mcp"} for name in servers}
    return Policy.model_validate({"mcp": mcp, "tools": tools} | rest)


@pytest.mark.parametrize(
    ("tools", "effects"),
    [
        ({"mcp:wiki/query": READ}, "read write"),
        ({"mcp:wiki/*": READ}, "read write"),
        ({"mcp:*/qu*": READ}, "read read"),
        ({"query": READ | {"lenient": True}}, "write write"),
        ({"*": {"effect": "idempotent"}}, "write write"),
        ({"query": READ, "mcp:wiki/*": READ}, "read write"),
        ({"query": WRITE, "mcp:wiki/query": READ}, "read write"),
        ({"que*": WRITE, "mcp:wiki/*": READ}, "write write"),
    ],
)
def test_of_two_servers_only_a_qualified_key_makes_a_tool_repeatable(tools, effects):
    found = [policy_of(tools).rules(f"mcp:{server}/query") for server in ("wiki", "shop")]
    assert [rules.effect for rules in found] == effects.split() and not any(rules.lenient for rules in found)


def test_a_bare_key_keeps_its_other_uses():
    tools = {"query": READ | {"timeout": 7}}
    assert policy_of(tools, ["wiki"]).rules("mcp:wiki/query").effect == "read"
    assert policy_of(tools, defaults=READ).rules("mcp:wiki/query").effect == "read"
    assert policy_of(tools).rules("query").effect == "read"
    demoted = policy_of(tools).rules("mcp:wiki/query")
    assert demoted.timeout == 7 and annotated(demoted, "read").effect == "read"


@pytest.mark.parametrize(("key", "effects"), [("mcp:wiki/query", "read write write"), ("*query", "write write write")])
def test_model_traffic_gets_the_gateways_effect(key, effects):
    names = ["mcp__wiki__query", "mcp__shop__query", "query"]
    links = link(names, ["mcp:wiki/query", "mcp:shop/query"], {}, policy_of({key: READ}))
    assert [links.policy.rules(name).effect for name in names] == effects.split()


@pytest.mark.parametrize(
    ("key", "ending"),
    [
        ("query", 'use the key "mcp:wiki/query" or "mcp:shop/query"'),
        ("mcp__wiki__query", 'use the key "mcp:wiki/query"'),
        ("mcp:wika/query", "list a stdio server there too, as NAME: {}"),
        ("mcp:wiki", 'write "mcp:wiki/*"'),
    ],
)
def test_a_key_that_does_not_do_what_it_says_gets_a_warning(key, ending):
    (doubt,) = doubts(policy_of({key: READ}))
    assert doubt.endswith(ending)


def test_a_key_that_works_gets_no_warning():
    assert not [*doubts(policy_of({"mcp:wiki/*": READ, "pay": WRITE})), *doubts(policy_of({"query": READ}, ["wiki"]))]


def test_a_draft_names_the_qualified_key_and_never_hides_a_bare_entry():
    assert 'its key is "mcp:SERVER/query"' in draft({"query": FLAKY}, policy_of({}))
    assert '\n  "mcp:wiki/query":' in draft({"mcp:wiki/query": FLAKY}, policy_of({}))
    assert '\n  "mcp:wiki/query":' not in draft({"mcp:wiki/query": FLAKY}, policy_of({"query": {"timeout": 7}}))
