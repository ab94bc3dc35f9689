"""Writing a default value under `defaults` or `repair` changes nothing."""

from proxy.core.policy.mcp_links import annotated
from proxy.core.policy.settings import Policy
from proxy.dialects.clients import usage_setting

WRITTEN = Policy.model_validate(Policy().model_dump(exclude_none=True) | {"tools": {"*": {"hint": "Wait."}}})


def test_a_final_tool_stays_final():
    assert WRITTEN.rules("final_answer").final


def test_a_known_client_still_gets_the_last_usage():
    assert [usage_setting({"User-Agent": agent}, WRITTEN.repair) for agent in ("codex/1", "curl")] == ["last", "sum"]


def test_only_a_tools_own_effect_overrules_a_trusted_annotation():
    assert annotated(WRITTEN.rules("query"), "read").effect == "read"
    own = Policy.model_validate({"tools": {"query": {"effect": "write"}}})
    assert annotated(own.rules("query"), "read").effect == "write"
