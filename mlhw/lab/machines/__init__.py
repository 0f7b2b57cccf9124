"""Use cases about machines: list those that serve a store, check this one, and read the dashboard's settings."""
