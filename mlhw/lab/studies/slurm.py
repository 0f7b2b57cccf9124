"""Submit a study to Slurm as a job array, one task a run."""

import math
import os
import re
import shlex
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mlhw import datasets, units
from mlhw.errors import InputError, StoreError
from mlhw.events import Ended, advance
from mlhw.jobs import logs, slurm_tracking
from mlhw.jobs.slurm import client, records
from mlhw.jobs.slurm.options import SlurmOptions as SlurmOptions  # a public name of `mlhw.lab`
from mlhw.jobs.slurm.options import minutes_of
from mlhw.lab.estimates import forecasts
from mlhw.lab.runs import checks, queueing
from mlhw.lab.studies import plans, saved_studies
from mlhw.results import Run, SavedStudy
from mlhw.spec import RunSpec, Study
from mlhw.store import database, runs
from mlhw.store import studies as stored_studies

DEFAULT_CPUS = 4
# The prediction is for this machine's CPU or for a slow GPU, not for the node, and a limit that is hit loses the run.
SLOW_GPU = "T4"
MARGIN = 3
START_MINUTES = 10  # importing torch from a network file system alone can take minutes
UNPREDICTED_MINUTES = 120
BRIEF_SCRIPT_MINUTES = 20  # to load its data, compile its model and take a few steps


class TimeLimit(NamedTuple):
    minutes: int
    sentence: str  # the limit, and where it comes from


class Cluster(NamedTuple):
    unavailable: str | None  # why nothing can be submitted from this machine
    partitions: list[str]  # the default first; empty if Slurm does not answer


class Submission(NamedTuple):
    """A study as it would be submitted."""

    plan: Study
    options: SlurmOptions  # with the time limit filled in, so that submitting waits for no prediction
    runs: list[RunSpec]
    limit: TimeLimit

    @property
    def n_jobs(self) -> int:
        return len(self.runs)


def unavailable() -> str | None:
    """Why nothing can be submitted from here; None if it can."""
    return None if client.installed() else "This machine has no sbatch. Run mlhw on the cluster's login node."


def find_cluster() -> Cluster:
    reason = unavailable()
    return Cluster(reason, [] if reason else [partition.name for partition in _partitions()])


def load_study(file_or_name: str | Path, options: SlurmOptions) -> Study:
    """As `plans.load_study`, with a built-in study sized for the job and not for the login node."""
    return plans.load_for(file_or_name, _host(options))


def plan_runs(study: Study, options: SlurmOptions) -> list[RunSpec]:
    """The runs, with 'all' standing for the job's devices."""
    return _runs_and_options(study, options)[0]


def time_limit(study: Study, options: SlurmOptions, *, trace: bool = True) -> TimeLimit:
    """Each run's limit. Without `trace`, it never waits for a model's trace or a CPU probe."""
    return _time_limit(*_runs_and_options(study, options), trace=trace)


def draft_submission(plan: Study, options: SlurmOptions, *, trace: bool = True) -> Submission:
    limit = time_limit(plan, options, trace=trace)
    return Submission(plan, options.but(time=options.time or str(limit.minutes)), plan_runs(plan, options), limit)


def preview_submission(plan: Study, options: SlurmOptions) -> Submission:
    """The draft that a form shows for a plan that was loaded on this machine. Nothing is traced, so it is quick."""
    if plan.name in plans.BUILT_IN and plan == plans.load_study(plan.name):
        plan = load_study(plan.name, options)  # sized for the job, not for this login node
    return draft_submission(plan, options, trace=False)


def sbatch_script(study: Study, options: SlurmOptions) -> str:
    """A plain script for `sbatch`. Nothing is queued or fetched. Its runs enter this home by themselves."""
    from mlhw.jobs.slurm import submission

    planned, options = _runs_and_options(study, options)
    specs = [checks.check(spec, here=False) for spec in planned]
    on_data = dict.fromkeys(spec.dataset for spec in specs if checks.needs_dataset(spec))
    absent = [name for name in on_data if not datasets.is_ready(name)]
    return submission.script(
        _job_name(study),
        [spec.model_dump_json(exclude_defaults=True) for spec in specs],
        _with_time(specs, options),
        study=saved_studies.saved_as(study).model_dump_json(exclude_defaults=True),
        before=[f"The nodes may be offline, so first run: mlhw data fetch {shlex.quote(name)}" for name in absent],
    )


def submit_study(
    study: Study | str | Path,
    options: SlurmOptions | None = None,
    *,
    key: str | None = None,
    progress: datasets.OnProgress | None = None,
) -> SavedStudy:
    """Fetch the data, submit every run or none, and return at once. A `key` that was used before submits nothing."""
    if reason := unavailable():
        raise InputError(reason)
    options = options or SlurmOptions()
    plan = study if isinstance(study, Study) else load_study(study, options)
    cluster = client.cluster_name()
    planned, options = _runs_and_options(plan, options)
    specs = queueing.admit(planned, here=False, progress=progress)
    options = _with_time(specs, options)
    saved = saved_studies.saved_as(plan)
    with database.storage_errors():
        records.folder().mkdir(parents=True, exist_ok=True)  # its presence is what makes readers look for jobs
    earlier = stored_studies.get(saved.id)
    queued = queueing.enqueue(specs, key=key, study=saved, runner="slurm")
    folder = records.folder() / queued[0].id
    try:
        with database.storage_errors():
            if _claim(folder):
                _submit(plan, queued, options, folder, cluster)
    except BaseException:
        with suppress(StoreError):
            _withdraw(queued, saved, earlier, folder)
        raise
    return saved_studies.launched(saved, queued)


def _claim(folder: Path) -> bool:
    """Make the folder, unless it exists. Of two launches with one key, only the one that makes it submits."""
    try:
        folder.mkdir()
    except FileExistsError:
        return False
    return True


def _submit(plan: Study, queued: Sequence[Run], options: SlurmOptions, folder: Path, cluster: str) -> None:
    from mlhw.jobs.slurm import submission

    array = submission.submit(_job_name(plan), [run.id for run in queued], options, folder)
    try:
        for task, run in enumerate(queued):
            output = str(submission.output_file(folder, task))
            job = records.Job(id=f"{array}_{task}", cluster=cluster, user=os.getuid(), output=output)
            slurm_tracking.keep_job(run.id, job)
    except BaseException:
        with suppress(client.SlurmError):
            client.cancel([array])
        raise


def _withdraw(queued: Sequence[Run], saved: SavedStudy, earlier: SavedStudy | None, folder: Path) -> None:
    """Leave no trace of a submission that failed. A study that it joined is again as it was `earlier`."""
    for run in queued:
        runs.save(advance(run, [Ended(status="cancelled")]))
    logs.remove(runs.delete([run.id for run in queued]))
    if earlier:
        stored_studies.update(saved.id, lambda study: study.but(plan=earlier.plan, deleted=earlier.deleted))
    elif (stored := stored_studies.get(saved.id)) and not stored.runs:
        stored_studies.delete(saved.id)
    logs.mirror_study(saved.id)
    shutil.rmtree(folder, ignore_errors=True)


def _job_name(study: Study) -> str:
    return "mlhw-" + re.sub(r"[^A-Za-z0-9]+", "-", study.name).strip("-")[:40]


def _partitions() -> list[client.Partition]:
    try:
        return client.partitions() if client.installed() else []
    except client.SlurmError:
        return []


def _partition(options: SlurmOptions) -> client.Partition | None:
    named = options.partition or os.environ.get("SBATCH_PARTITION")
    return next((one for one in _partitions() if (one.name == named if named else one.is_default)), None)


def _host(options: SlurmOptions) -> plans.Host:
    partition = None if options.cpus else _partition(options)
    cores = options.cpus or min(DEFAULT_CPUS, partition.most_cpus if partition else DEFAULT_CPUS)
    return plans.Host(cores, ("cpu", *(f"cuda:{index}" for index in range(options.gpus or 0))))


def _runs_and_options(study: Study, options: SlurmOptions) -> tuple[list[RunSpec], SlurmOptions]:
    """The runs, and the options with the cores and GPUs that they need."""
    host = _host(options)
    specs = plans.plan_runs(study, host)
    if any(spec.device == "mps" for spec in specs):
        raise InputError("mps is Apple's GPU, which a Slurm node does not have. Use cpu or cuda.")
    on_gpus = [spec for spec in specs if spec.device_kind == "cuda"]
    gpus = max((int(spec.device.partition(":")[2]) + spec.nproc for spec in on_gpus), default=0)
    cores = max((spec.threads or 1) * spec.nproc for spec in specs)
    if options.gpus is not None and options.gpus < gpus:
        raise InputError(f"The plan needs {units.counted(gpus, 'GPU')} for a run. Ask for them: --gpus {gpus}.")
    if options.gpus and not gpus:
        raise InputError("The plan runs nothing on a GPU, which would stand idle. Add --device all, or drop --gpus.")
    if options.cpus and options.cpus < cores:
        raise InputError(
            f"The plan uses {cores} threads in a run, more than its {options.cpus} cores. Use --cpus {cores}."
        )
    return specs, options.but(cpus=max(host.cores, cores), gpus=max(options.gpus or 0, gpus))


def _with_time(specs: Sequence[RunSpec], options: SlurmOptions) -> SlurmOptions:
    return options if options.time else options.but(time=str(_time_limit(specs, options, trace=True).minutes))


def _time_limit(specs: Sequence[RunSpec], options: SlurmOptions, *, trace: bool) -> TimeLimit:
    if minutes := minutes_of(options.time or ""):
        return TimeLimit(minutes, f"Each run may take {_minutes_text(minutes)}.")
    longest_s, predicted = 0.0, True
    for cell in {spec.model_dump_json(exclude={"seed"}): spec for spec in specs if not spec.script}.values():
        try:
            if cell.device == "cpu":
                found = forecasts.forecast(cell.but(threads=cell.threads or options.cpus, machine=None), trace=trace)
            else:
                found = forecasts.forecast(cell, SLOW_GPU, trace=trace)
            longest_s = max(longest_s, found.job_high_s)
        except InputError:
            predicted = False
    minutes = START_MINUTES + math.ceil(MARGIN * longest_s / 60)
    why = f"{MARGIN} times the longest prediction ({units.duration(longest_s, 2)}), and {START_MINUTES} min to start"
    for spec in specs:
        if spec.script and spec.script.whole and not spec.time_limit:
            predicted = False
        elif spec.script:
            minutes, why = max((minutes, why), _script_limit(spec.time_limit))
    if not predicted and minutes < UNPREDICTED_MINUTES:
        minutes, why = UNPREDICTED_MINUTES, "a guess, since not every run could be predicted"
    partition = _partition(options)
    if partition and partition.most_minutes and partition.most_minutes < minutes:  # Slurm would hold it for ever
        minutes, why = partition.most_minutes, f"the most that the partition allows, where mlhw would ask {minutes} min"
    return TimeLimit(minutes, f"Each run may take {_minutes_text(minutes)}: {why}.")


def _script_limit(time_limit_s: float | None) -> tuple[int, str]:
    """The minutes for a script that is stopped, by its own time limit or after a few steps, and their reason."""
    if time_limit_s:
        return START_MINUTES + math.ceil(time_limit_s / 60), f"its own time limit, and {START_MINUTES} min to start"
    return START_MINUTES + BRIEF_SCRIPT_MINUTES, "a guess, for a script that is stopped after a few steps"


def _minutes_text(minutes: int) -> str:
    if minutes < 120:
        return f"{minutes} min"
    hours, rest = divmod(minutes, 60)
    return f"{hours} h {rest} min" if rest else f"{hours} h"
