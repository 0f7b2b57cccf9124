"""The benchmarks, `mlhw probe` and the self-test: a module for each task, whose `perform` logs readings or raises."""
