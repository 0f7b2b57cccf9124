"""What the analysis needs to know of a user's own script: its settings, and what to change in it."""
