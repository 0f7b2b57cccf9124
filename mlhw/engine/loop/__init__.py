"""The training loop: batches, steps and epochs."""
