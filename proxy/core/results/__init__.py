"""What a tool answered: classifying and shortening it."""
