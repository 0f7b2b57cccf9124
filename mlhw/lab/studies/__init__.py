"""Plan and launch grids of runs, compare runs, and write reports."""
