"""What the stored runs say of a job: its own earlier times, and how far the predictions for each GPU were off."""

from collections.abc import Callable
from contextlib import suppress

from mlhw.errors import InputError
from mlhw.lab.estimates import profiles
from mlhw.lab.runs import history
from mlhw.predictor.calibration import Observation
from mlhw.predictor.catalog import gpu_of_run
from mlhw.predictor.job import job_of
from mlhw.predictor.prediction import predict
from mlhw.results import Run, RunRow
from mlhw.workloads import is_classical, is_users_code

LATEST_ROWS = 1000
LATEST_RUNS = 40
_UNRELIABLE = ("disturbed", "throttled")


def earlier_runs(wanted: Callable[[RunRow], bool]) -> list[Run]:
    """The latest sound training runs among the `wanted` rows, newest first.

    Only our own engine's count: a user's script, or a published row, may differ in ways unknown.
    """
    rows = [
        row
        for row in history.list_runs(limit=LATEST_ROWS)
        if (row.status, row.provenance, row.task) == ("succeeded", "measured", "train") and wanted(row)
    ]
    runs = history.get_runs([row.id for row in rows[:LATEST_RUNS]])
    return [run for run in runs if run.source is None and not any(note.code in _UNRELIABLE for note in run.notices)]


def observations(*, trace: bool = False) -> list[Observation]:
    """Predicted against measured, for the latest runs on GPUs that the catalogue knows."""
    found = []
    for run in earlier_runs(lambda row: row.device.startswith("cuda") and row.steady_epoch_s is not None):
        # A stored run may have come in a bundle, and must not be able to name a file to execute.
        if not is_users_code(run.spec.model) and not is_classical(run.spec.model) and run.spec.nproc == 1:
            with suppress(InputError):
                found.append(_observe(run, trace=trace))
    return [observation for observation in found if observation]


def _observe(run: Run, *, trace: bool) -> Observation | None:
    gpu, setup = gpu_of_run(run), run.setup
    if gpu is None or setup is None or setup.data is None or not run.steady_epoch_s:
        return None
    data, cuda_graph = setup.data, setup.options.get("capture") is True
    job = job_of(run.spec, data)
    # A stored run is no reason to call the Hugging Face Hub.
    if not (profiles.is_instant(job) or (trace and not job.model.startswith("transformers:"))):
        return None
    predicted = predict(profiles.profile_for(job), job, gpu)
    return Observation(
        run_id=run.id,
        title=run.title,
        gpu=gpu.name,
        job=job,
        bound=predicted.step.bound,
        measured_epoch_s=run.steady_epoch_s,
        predicted_epoch_s=predicted.step.epoch(data.n_train).seconds,
        measured_mib=run.peak_gpu_mib,
        predicted_mib=None if cuda_graph else predicted.memory.peak_mib - predicted.memory.context_mib,
        cuda_graph=cuda_graph,
    )
