"""Run a script of the user's own in its own interpreter, and measure its steps."""
