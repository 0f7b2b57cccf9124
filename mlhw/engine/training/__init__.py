"""A training run from its spec to its last event."""
