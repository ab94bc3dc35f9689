"""Sockets and their limits."""
