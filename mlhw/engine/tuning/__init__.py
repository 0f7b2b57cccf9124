"""Choose the loop's options for one model on this machine."""
