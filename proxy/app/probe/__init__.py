"""`toolmend probe`: a model's tool calling, with and without the proxy."""
