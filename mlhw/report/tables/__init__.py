"""Tables as rows of text, for pages, the terminal and reports."""
