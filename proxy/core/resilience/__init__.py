"""Failing tools: their health, their breakers, and when they are retried or masked."""
