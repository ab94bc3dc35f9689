"""A tool's JSON Schema: what it accepts, what it says of each place, and its portable form."""
