"""One inspected request. Start at exchange.py."""
