"""Parts of the Advisor page."""
