"""What is decided before the model is asked."""
