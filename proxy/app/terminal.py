"""Showing text that came from a model, a tool or a file."""


def printable(line: str) -> str:
    """With an escape for each character that a terminal could take for a command."""
    return line if line.isprintable() else "".join(one if one.isprintable() else ascii(one)[1:-1] for one in line)
