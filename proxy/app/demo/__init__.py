"""`toolmend demo`: a faulty simulated world, and the same agent run in it with and without the proxy."""
