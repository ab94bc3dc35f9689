"""Other forms of a request, for a provider that refuses it. Start at table.py."""
