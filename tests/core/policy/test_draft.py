import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from proxy.core.policy.advice import SOUNDS_DOWN, ToolEvidence
from proxy.core.policy.draft import MAX_TOOLS, draft
from proxy.core.policy.settings import Policy
from proxy.server import policy_file

FLAKY = ToolEvidence(calls=12, results=12, failures=4, errors=4, error_lengths=1, recoveries=4)
FINAL = ToolEvidence(calls=5, unanswered=5)
EVERYTHING = FLAKY.replace(
    errors=12, error_lengths=9, sampled=5, sounded_down=3, cut=1, longest=170_500, schema_misses=5, unanswered=3
)


def loaded(text):
    return policy_file.parse(text.encode(), "draft", may_be_empty=False)


def uncommented(text):
    return re.sub(r"(?m)^    # (?=[a-z_]+: )", "    ", text)


def drafted(seen, **policy):
    return draft({"search": seen}, Policy.model_validate(policy))


@pytest.mark.parametrize("mode", ["shadow", "enforce"])
def test_with_nothing_seen_the_draft_is_a_valid_policy(mode):
    text = draft({}, Policy(mode=mode))
    assert loaded(text) == Policy() and ("shadow mode" in text) == (mode == "shadow")


def test_a_flaky_tool_is_read_only_once_a_person_uncomments_it():
    text = drafted(FLAKY)
    assert "# effect: read  # 4 of 12 results were failures" in text
    assert [loaded(one).rules("search").effect for one in (text, uncommented(text))] == ["write", "read"]


@pytest.mark.parametrize("rules", [{"effect": "write"}, {"effect": "read"}, {"idempotency_arg": "key"}])
def test_an_effect_that_the_policy_has_settled_is_not_questioned(rules):
    assert "Nothing to suggest" in drafted(FLAKY, tools={"search": rules})


def test_an_outage_is_neither_flaky_nor_misread():
    assert "Nothing to suggest" in drafted(ToolEvidence(calls=14, results=14, failures=14, errors=14, error_lengths=1))


def test_every_guess_is_commented_and_valid_when_uncommented():
    text = drafted(EVERYTHING)
    assert loaded(text).rules("search") == Policy().defaults
    rules = loaded(uncommented(text)).rules("search")
    assert (rules.effect, rules.classify, rules.results.max_chars) == ("read", False, 171_000)
    assert rules.patterns.tool_failure == (SOUNDS_DOWN,)


def test_a_few_long_results_suggest_a_lower_limit():
    text = drafted(ToolEvidence(results=40, usual=2048, longest=45_000))
    assert loaded(uncommented(text)).rules("search").results.max_chars == 8000


def test_a_tool_is_final_only_if_it_never_had_a_result():
    never = drafted(FINAL)
    assert "may crash" in never and not loaded(never).rules("search").final
    assert loaded(uncommented(never)).rules("search").final
    sometimes = drafted(FINAL.replace(calls=6, results=1))
    assert "may crash" in sometimes and not loaded(uncommented(sometimes)).rules("search").final


def test_a_tool_under_a_glob_gets_advice_and_no_key():
    text = drafted(FLAKY, tools={"sea*": {"timeout": 3}})
    assert "copy the glob's keys" in text and "`effect: read`" in text and not loaded(uncommented(text)).tools


def test_an_entry_names_an_mcp_tools_own_key():
    policy = Policy.model_validate({"mcp": {"shop": {"url": "http://127.0.0.1:9/mcp"}}})
    assert 'its key is "mcp:shop/lookup"' in draft({"mcp__shop__lookup": FLAKY}, policy)


@given(st.text(min_size=1) | st.text("\n\r\x85\u2028\u2029\ud800\"'\\#:*?[]<{} aé", min_size=1))
@example("*")
@example("<<")
@example("null")
@example("body")
@example("x\n")
@example('x": {effect: read} #')
@example("x\u2028    effect: read")
def test_text_from_a_model_sets_rules_for_no_other_tool(name):
    text = draft({"a": FINAL, name: EVERYTHING.replace(faults={name: 5})}, Policy())
    assert all(line.isprintable() for line in text.split("\n"))
    assert all(rules.effect == "write" for rules in loaded(text).tools.values())
    tools = loaded(uncommented(text)).tools
    assert tools.keys() <= {"a", name} and not set("".join(tools)) & set("*?[")
    assert name == "a" or tools["a"].model_fields_set == {"final"}


def test_the_largest_draft_is_still_a_valid_policy():
    seen = EVERYTHING.replace(faults={"\U0001d49c" * 250 + str(at): 5 for at in range(16)})
    text = draft({"\U0001d49c" * 250 + str(at): seen for at in range(1000)}, Policy())
    assert len(loaded(uncommented(text)).tools) == MAX_TOOLS and "of the 1,000 tools" in text
