"""What the stored runs say of a job: its own earlier times, and how far the predictions for each GPU were off."""

from collections.abc import Callable
from contextlib import suppress

from mlhw.advisor.assumptions import job_of
from mlhw.errors import InputError
from mlhw.lab.estimates import predictions
from mlhw.lab.runs import history
from mlhw.lab.studies.datasheets import catalogued
from mlhw.machine.snapshot import machine_name
from mlhw.predictor.calibration import Observation
from mlhw.predictor.job import Job
from mlhw.predictor.memory.gpu_peak import predict_memory
from mlhw.predictor.timing.gpu_step import predict_step
from mlhw.results import Run, RunRow
from mlhw.spec import RunSpec
from mlhw.workloads import is_classical, is_users_code

LATEST_ROWS = 1000
LATEST_RUNS = 40
_UNRELIABLE = ("disturbed", "throttled")
_SAME_TIME = {"epochs", "seed", "lr", "machine"}  # these change no epoch's time


def earlier_runs(spec: RunSpec) -> list[Run]:
    """This machine's runs of the same job, newest first."""
    wanted = spec.model_dump(exclude=_SAME_TIME)
    runs = _runs(
        spec.machine or machine_name(),
        lambda row: (row.model, row.dataset, row.device) == (spec.model, spec.dataset, spec.device),
    )
    return [run for run in runs if run.spec.model_dump(exclude=_SAME_TIME) == wanted]


def earlier_cpu_runs(job: Job, dataset: str) -> list[Run]:
    """This machine's runs of a job in the engine's usual set-up for it."""
    runs = _runs(machine_name(), lambda row: row.device == "cpu" and row.model == job.model)
    return [
        run
        for run in runs
        if run.steady_epoch_s and run.setup and (data := run.setup.data) and data.name == dataset
        if not run.spec.options and run.spec.threads is None and run.spec.nproc == 1 and job_of(run.spec, data) == job
    ]


def observations(*, trace: bool = False) -> list[Observation]:
    """Predicted against measured, for the latest runs on GPUs that the catalogue knows."""
    found = []
    for run in _runs(None, lambda row: row.device.startswith("cuda") and row.steady_epoch_s is not None):
        # A stored run may have come in a bundle, and must not be able to name a file to execute.
        if not is_users_code(run.spec.model) and not is_classical(run.spec.model) and run.spec.nproc == 1:
            with suppress(InputError):
                found.append(_observe(run, trace=trace))
    return [observation for observation in found if observation]


def _observe(run: Run, *, trace: bool) -> Observation | None:
    gpu, setup = catalogued(run), run.setup
    if gpu is None or setup is None or setup.data is None or not run.steady_epoch_s:
        return None
    data, cuda_graph = setup.data, setup.options.get("capture") is True
    job = job_of(run.spec, data)
    # A stored run is no reason to call the Hugging Face Hub.
    if not (predictions.is_instant(job) or (trace and not job.model.startswith("transformers:"))):
        return None
    profile = predictions.profile_for(job)
    step, memory = predict_step(profile, job, gpu), predict_memory(profile, job, gpu)
    return Observation(
        run_id=run.id,
        title=run.title,
        gpu=gpu.name,
        job=job,
        bound=step.bound,
        measured_epoch_s=run.steady_epoch_s,
        predicted_epoch_s=step.epoch_s(data.n_train),
        measured_mib=run.peak_gpu_mib,
        predicted_mib=None if cuda_graph else memory.peak_mib - memory.context_mib,
        cuda_graph=cuda_graph,
    )


def _runs(machine: str | None, wanted: Callable[[RunRow], bool]) -> list[Run]:
    """Sound training runs of our own engine: a user's script, or a published row, may differ in ways unknown."""
    rows = [
        row
        for row in history.list_runs(limit=LATEST_ROWS)
        if (row.status, row.provenance, row.task) == ("succeeded", "measured", "train")
        if machine in (None, row.machine) and wanted(row)
    ]
    runs = history.get_runs([row.id for row in rows[:LATEST_RUNS]])
    return [run for run in runs if run.source is None and not any(note.code in _UNRELIABLE for note in run.notices)]
