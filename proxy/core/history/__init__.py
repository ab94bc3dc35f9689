"""What the agent resends: healing, reviewing and folding a conversation."""
