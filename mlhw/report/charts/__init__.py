"""Charts as plain data, and the two ways to draw them."""
