"""The memory that a job takes: a quick lower bound, and a prediction from its profile."""
