"""Backoff, breakers, rates and idempotency, each as a pure function."""
