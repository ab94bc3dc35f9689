"""The commands. cli.py reads the command line, and each command has a file or a folder."""
