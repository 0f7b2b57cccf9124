"""The benchmarks and `mlhw probe`. Each task has a module of its name, whose `perform` logs readings or raises."""
