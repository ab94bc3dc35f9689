"""The loop from a request to its one answer. Start at loop.py."""
