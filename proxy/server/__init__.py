"""The running proxy: its policy file, ports and routes. Start at serve.py."""
