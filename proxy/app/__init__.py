"""The process: its command line, policy file, ports and routes."""
