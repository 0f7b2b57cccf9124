"""What a form shows before a study goes to Slurm: the cluster, and the jobs that would be submitted."""

from typing import NamedTuple

from mlhw.lab.studies import plans, slurm
from mlhw.spec import Study


class Cluster(NamedTuple):
    unavailable: str | None  # why nothing can be submitted from this machine
    partitions: list[str]


class Submission(NamedTuple):
    plan: Study
    options: slurm.SlurmOptions  # with the time limit filled in, so that submitting waits for no prediction
    n_jobs: int
    limit: slurm.TimeLimit


def find_cluster() -> Cluster:
    reason = slurm.unavailable()
    return Cluster(reason, [] if reason else slurm.partitions())


def preview_submission(plan: Study, options: slurm.SlurmOptions) -> Submission:
    """The study as it would be submitted with these options. Nothing is traced, so it is quick."""
    if plan.name in plans.BUILT_IN and plan == plans.load_study(plan.name):
        plan = slurm.load_study(plan.name, options)  # sized for the job, not for this login node
    limit = slurm.time_limit(plan, options, trace=False)
    n_jobs = len(slurm.plan_runs(plan, options))
    return Submission(plan, options.but(time=options.time or str(limit.minutes)), n_jobs, limit)
