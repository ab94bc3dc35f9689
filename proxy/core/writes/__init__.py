"""The guards of writes, which stand behind the gate: `once` and idempotency keys. Start at guards.py."""
