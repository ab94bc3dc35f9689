"""What an operator sees: logs, metrics, traces and the status page. None of it holds content."""
