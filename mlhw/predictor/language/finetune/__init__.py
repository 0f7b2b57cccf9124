"""A fine-tune's step: traced from the model's shape without torch, then sized and timed for a GPU."""
