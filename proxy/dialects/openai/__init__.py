"""OpenAI's two APIs."""
