"""Streamed replies in any API. A dialect decodes and encodes events, and all else is here. Start at buffer.py."""
