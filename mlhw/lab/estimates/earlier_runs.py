"""What the stored runs say of a job: its own earlier times, and how far the predictions for each GPU were off."""

from collections.abc import Callable
from contextlib import suppress

from mlhw.datasets.builtin.registry import BUILT_IN
from mlhw.errors import InputError
from mlhw.lab.estimates import profiles
from mlhw.lab.runs import history
from mlhw.machine.snapshot import machine_name
from mlhw.predictor.calibration import Observation
from mlhw.predictor.catalog import gpu_of_run
from mlhw.predictor.job import Job, job_of, runnable_on
from mlhw.predictor.prediction import predict
from mlhw.results import DOUBTS, Run, RunRow
from mlhw.spec import SCRIPT_DATA
from mlhw.workloads import is_classical, is_users_code, model_fingerprint
from mlhw.workloads.dataset_info import DatasetInfo
from mlhw.workloads.loop_options import AUTO, options_for
from mlhw.workloads.registry import REGISTRY, full_name

LATEST_ROWS = 1000
LATEST_RUNS = 40


def earlier_runs(wanted: Callable[[RunRow], bool]) -> list[Run]:
    """The latest sound training runs among the `wanted` rows, newest first.

    Only our own engine's count: a user's script, or a published row, may differ in ways unknown.
    """
    rows = [
        row
        for row in history.list_runs(limit=LATEST_ROWS)
        if (row.status, row.provenance, row.task) == ("succeeded", "measured", "train")
        and row.dataset != SCRIPT_DATA
        and wanted(row)
    ]
    runs = history.get_runs([row.id for row in rows[:LATEST_RUNS]])
    return [run for run in runs if run.source is None and run.spec.script is None and is_sound(run)]


def is_sound(run: Run) -> bool:
    return not run.pauses and not any(note.code in DOUBTS for note in run.notices)


def runs_of_job(
    model: str, dataset: str, data_fingerprint: str | None, device: str = "cpu", machine: str | None = None
) -> list[Run]:
    """A machine's latest sound runs, on one device, of this model as it is now and of data with this content.

    A job is its content: an edited file is another job, and a copy under another name is the same one.
    """
    place, content = (machine or machine_name(), device), model_fingerprint(model)

    def may_match(row: RunRow) -> bool:
        is_model = full_name(row.model) == full_name(model) or (content is not None and row.model not in REGISTRY)
        is_data = row.dataset == dataset or BUILT_IN.keys().isdisjoint((row.dataset, dataset))
        return (row.machine, row.device) == place and is_model and is_data

    return [
        run
        for run in earlier_runs(may_match)
        if run.setup
        and run.setup.data
        and data_fingerprint
        and (run.setup.model_fingerprint, run.setup.data.fingerprint) == (content, data_fingerprint)
    ]


def check_model_unchanged(run: Run) -> None:
    """Raise `InputError` unless the run's model is the one that its name gives today."""
    now, then = model_fingerprint(run.spec.model), run.setup.model_fingerprint if run.setup else None
    if now is None or now == then:
        return
    why = "The model's files have changed since the run" if then else "The run did not record its model's content"
    raise InputError(f"{why}, so a prediction could be for another model. Run it again.")


def job_of_run(run: Run, data: DatasetInfo) -> Job:
    """The step that a run really took. A loop that its source does not give is taken to be a plain, eager one."""
    if "preset" in run.unstated:
        return job_of(run.spec.but(preset="reference", options={}), data)
    used = dict(run.setup.options) if run.setup else {}
    if options_for(run.spec)["channels_last"] == AUTO:
        used.pop("channels_last", None)  # each device takes the layout that is faster on it
    return job_of(run.spec, data, used)


def observations(*, trace: bool = False) -> list[Observation]:
    """Predicted against measured, for the latest runs on GPUs that the catalogue knows."""
    found = []
    for run in earlier_runs(lambda row: row.device != "cpu" and row.steady_epoch_s is not None):
        # A stored run may have come in a bundle, and must not be able to name a file to execute.
        if not is_users_code(run.spec.model) and not is_classical(run.spec.model) and run.spec.nproc == 1:
            with suppress(InputError):
                found.append(_observe(run, trace=trace))
    return [observation for observation in found if observation]


def _observe(run: Run, *, trace: bool) -> Observation | None:
    gpu, setup = gpu_of_run(run), run.setup
    if gpu is None or setup is None or setup.data is None or not run.steady_epoch_s:
        return None
    check_model_unchanged(run)
    data = setup.data
    job = runnable_on(gpu, job_of(run.spec, data))
    # A stored run is no reason to call the Hugging Face Hub.
    if not (profiles.is_instant(job) or (trace and not job.model.startswith("transformers:"))):
        return None
    predicted = predict(profiles.profile_for(job), runnable_on(gpu, job_of_run(run, data)), gpu)
    cuda_graph = predicted.step.replayed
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
