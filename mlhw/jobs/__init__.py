"""Run jobs in child processes, by a worker or by Slurm, and bring their logs into the store."""
