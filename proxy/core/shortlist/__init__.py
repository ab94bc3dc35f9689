"""Offering a model only some of the tools, when there are more than fit. Start at choice.py."""
