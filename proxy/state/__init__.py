"""What requests share, and where it is kept."""
