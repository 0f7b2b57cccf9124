"""The tables and rules of the hardware guide, the published tutorial that mlhw checks."""
