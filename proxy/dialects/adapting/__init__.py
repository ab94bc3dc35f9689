"""Putting a request that a provider refuses in a form that it takes, and undoing that in the reply."""
