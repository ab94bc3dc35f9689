"""What the model wrote: reading, repairing and judging its calls."""
