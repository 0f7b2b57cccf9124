"""Who may enter, and what a visitor may reach."""
