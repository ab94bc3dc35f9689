"""Calls that a model wrote into its text, in its own family's syntax."""
