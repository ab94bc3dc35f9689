"""What a tool answered, and whose fault a failure is."""
