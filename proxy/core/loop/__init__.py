"""The loop from a request to its one answer. Start at rules.py."""
