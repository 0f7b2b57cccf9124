"""Keep a script that will be cut short from changing the user's files."""
