"""Launch the hardware benchmarks, and read their results."""
