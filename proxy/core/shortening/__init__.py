"""Showing the model less than the agent sent. Start at shorten.py."""
