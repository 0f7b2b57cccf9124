"""This machine's hardware, our share of it, its locks, and its load during a run. Nothing here imports torch."""
