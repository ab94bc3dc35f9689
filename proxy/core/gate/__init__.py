"""The gate, which every reply passes just before it is delivered."""
