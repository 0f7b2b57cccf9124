"""The datasets that have a name from the start: bundled, downloaded or synthetic."""
