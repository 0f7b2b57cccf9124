"""A study as a finished report, in HTML or Markdown."""
