"""Parts of the Hardware guide page."""
