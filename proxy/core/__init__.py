"""Decisions. No I/O, no wire format, and time is an argument."""
