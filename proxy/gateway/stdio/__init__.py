"""`toolmend mcp`: the gateway between one client and one stdio server. Start at wrapper.py."""
