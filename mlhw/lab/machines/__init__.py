"""The machines that serve a store: who they are, whether they are sound, and how the dashboard is served."""
