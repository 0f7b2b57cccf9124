"""Check, queue, follow and find single runs."""
