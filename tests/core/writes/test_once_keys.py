import pytest

from proxy.core.policy.settings import Once, Policy
from proxy.core.writes.once_keys import key_of, own_name

UUID = "0f8fad5b-d9cb-469f-a165-70867728950e"
ORDERS = [
    ["ORD-7", "ord-7", "#ORD-7", "ORD-7 ", " # ord-007", "ORD\u20117", "\uff2f\uff32\uff24-7", "ORD\u200b-7"],
    ["7", "007", 7, "7.0", "+7", "7e0", "#07"],
    ["1000", "1,000", "1e3"],
    ["caf\u00e9", "cafe\u0301", "CAF\u00c9"],
    ["stra\u00dfe", "STRASSE"],
    [UUID, UUID.upper()],
    [True, "true"],
    *([one] for one in ("ORD-70", "70", "-7", "1.05", "1.5", "v1.05", "v1.5", "7-1", "71", "9" * 40, "9" * 39 + "8")),
]


@pytest.mark.parametrize("rule", [Once(by=("order",)), Once()])
def test_every_spelling_of_a_value_is_one_key_and_no_other_value_is(rule):
    keys = [{key_of(rule, {"order": one}, "") for one in spellings} for spellings in ORDERS]
    assert [len(one) for one in keys] == [1] * len(ORDERS) and len(set().union(*keys)) == len(ORDERS)


def test_a_clients_prefix_is_no_part_of_a_tools_name():
    policy = Policy.model_validate({"mcp": {"shop": {"url": "http://127.0.0.1:1"}}})
    names = "refund", "mcp__store__refund", "shop__refund", "shop_refund", "mcp_shop_refund", "mcp:shop/refund"
    assert {own_name(name, policy) for name in names} == {"refund"}
    assert "refund" not in {own_name(name, policy) for name in ("undo_refund", "taxes__refund")}
