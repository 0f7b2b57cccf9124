"""The built-in datasets: bundled, downloaded or synthetic."""
