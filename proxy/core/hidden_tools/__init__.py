"""Tools that the proxy offers the model and answers by itself. Start at table.py."""
