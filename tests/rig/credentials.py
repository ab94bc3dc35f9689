"""Policies, each with the key that holds its credentials if any does. The proxy and the chart must agree on them."""

URL = "http://127.0.0.1:1"
CREDENTIALS = [
    ({"mcp": {"shop": {"url": URL, "headers": {"Authorization": "Bearer hush"}}}}, "mcp.shop.headers"),
    ({"mcp": {"shop": {"url": f"{URL}/mcp?key=hush"}}}, "mcp.shop.url"),
    ({"mcp": {"shop": {"url": f"{URL}/3f2b8c1e-7a4d-4e9b-b6c2-0d5e8f1a2b3c/mcp"}}}, "mcp.shop.url"),
    ({"tools": {"pay": {"url": f"{URL}/pay?api-version=1&code=hush"}}}, "tools.pay.url"),
    ({"tools": {"post": {"url": f"{URL}/hooks/hush4Zk81Lq0Xw7Rt2Vb9Nc3"}}}, "tools.post.url"),
    ({"defaults": {"url": f"{URL}?hush"}, "tools": {"pay": {}}}, "defaults.url"),
    ({"upstream": {"base_url": f"{URL}/v1?key=hush"}}, "upstream.base_url"),
    ({"upstreams": {"other": {"base_url": f"{URL}/v1?key=hush"}}}, "upstreams.other.base_url"),
    ({"upstream": {"base_url": f"{URL}/v1?api-version=2024-10-21"}}, None),
    (
        {"mcp": {"shop": {"url": URL, "headers": {}}}, "tools": {"a": {"url": f"{URL}/v2/getCustomerOrderHistory"}}},
        None,
    ),
]
