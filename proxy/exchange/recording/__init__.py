"""`--record`: keeping both sides of each exchange that was changed."""
