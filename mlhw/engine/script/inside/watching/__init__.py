"""Watch a script train, and report each update of its weights. The engine makes steps and epochs of the reports."""
