"""What one run is expected to take, before it is launched."""

from collections.abc import Sequence
from statistics import median
from typing import Any, Literal

from mlhw import datasets, workloads
from mlhw.errors import InputError
from mlhw.lab.estimates import profiles
from mlhw.lab.estimates.cpu_rates import rates_here
from mlhw.lab.estimates.earlier_runs import earlier_runs, observations
from mlhw.machine.snapshot import machine_name, snapshot
from mlhw.predictor.capacity import FIT_TEXT, MemoryFit
from mlhw.predictor.catalog import GpuSpec, card_at, find_gpu, match_gpu
from mlhw.predictor.job import job_of
from mlhw.predictor.prediction import Prediction, predict
from mlhw.results import Run
from mlhw.spec import Record, RunSpec
from mlhw.time_range import TimeRange
from mlhw.units import duration, memory
from mlhw.workloads.dataset_info import DatasetInfo
from mlhw.workloads.loop_options import options_for

# Reading the data and tuning, once the process has started: an allowance, as they vary with the disk and the caches.
SET_UP = TimeRange(2.0, 0.0, 15.0)
EVALUATION_SHARE = 1 / 3  # of a training step's work, for each sample
CUDA_GRAPH_NOTE = "The run may replay its step as a CUDA graph, which holds more memory and launches kernels faster."
_SAME_TIME = {"epochs", "seed", "lr", "machine"}  # these change no epoch's time


class Forecast(Record):
    """A run's expected time and memory. Each time and its `low` and `high` are a `TimeRange`, laid flat."""

    device_name: str
    provenance: Literal["measured", "predicted"]
    epoch_s: float  # training only, once warm
    epoch_low_s: float
    epoch_high_s: float
    job_s: float  # every epoch, with evaluation and start-up
    job_low_s: float
    job_high_s: float
    bound: str | None = None  # compute, bandwidth, launch or input
    peak_mib: float | None = None
    usable_mib: float | None = None
    fit: MemoryFit | None = None
    run_ids: tuple[str, ...] = ()  # the stored runs that it was measured in, or corrected by
    notes: tuple[str, ...] = ()

    @property
    def sentence(self) -> str:
        """The forecast in plain text, with how it is known."""
        whole = duration(self.job_s, 2)
        if self.provenance == "measured":
            text = f"About {whole} on {self.device_name}, from this job's earlier runs there"
        else:
            spread = f"{duration(self.job_low_s, 2)} to {duration(self.job_high_s, 2)}"
            text = f"Predicted: about {whole} on {self.device_name} ({spread})"
        text += f", at {duration(self.epoch_s, 2)} an epoch."
        if self.fit is None:
            return text
        return f"{text} It {FIT_TEXT[self.fit]}: {memory(self.peak_mib)} of {memory(self.usable_mib)} usable."


def forecast(spec: RunSpec, gpu: str | None = None, *, trace: bool = True) -> Forecast:
    """The time and memory that a run should take, on its own device here or on a catalogue GPU.

    This machine's stored runs of the same job come first. With `trace=False` nothing is traced or timed, so the
    answer is immediate. Raises `InputError` with the reason when there is no answer.
    """
    if spec.task != "train":
        raise InputError("Only training runs are forecast.")
    card = find_gpu(gpu) if gpu else None
    if card is None and (earlier := _runs_of(spec)):
        return _from_runs(spec, earlier)
    if workloads.is_classical(spec.model):
        raise InputError("A scikit-learn model's time cannot be predicted. Run it once to measure it.")
    if card is None and spec.machine not in (None, machine_name()):
        raise InputError(f"{spec.machine} has not run this job, and its speed cannot be probed from here.")
    if card is None and spec.device != "cpu":
        card = _own_card(spec.device)
    data = datasets.describe(spec.dataset, spec.target, spec.image_size, spec.seq_len)
    workloads.check_pair(spec, data)
    spec = spec if gpu is None else spec.but(device="cuda")
    job = job_of(spec, data)
    if not (trace or profiles.is_instant(job)):
        raise InputError("This model has not been traced on this data yet. The advisor does that in a few seconds.")
    profile = profiles.profile_for(job)
    if card:
        return _on_gpu(spec, data, predict(profile, job, card, spec.nproc, observations()))
    rates = rates_here(spec.threads, measure=trace)
    if rates is None:
        raise InputError("This CPU has not been timed yet. The advisor does that in a few seconds.")
    # Processes share the same cores, so together they do the whole batch's work.
    return _predicted("this CPU", spec, data, predict(profile, job.but(batch_size=job.batch_size * spec.nproc), rates))


def _runs_of(spec: RunSpec) -> list[Run]:
    """The earlier runs of this spec on its machine."""
    wanted = (spec.machine or machine_name(), spec.model, spec.dataset, spec.device)
    runs = earlier_runs(lambda row: (row.machine, row.model, row.dataset, row.device) == wanted)
    return [run for run in runs if run.spec.model_dump(exclude=_SAME_TIME) == spec.model_dump(exclude=_SAME_TIME)]


def _own_card(device: str) -> GpuSpec:
    card = card_at(snapshot(), device)
    known = match_gpu(card.name, card.memory_mib) if card else None
    if known is None:
        which = f"The {card.name} is not in the catalogue" if card else f"{device} is not an NVIDIA GPU of this machine"
        raise InputError(f"{which}, so its time cannot be predicted. `mlhw probe` measures it from a few batches.")
    return known


def _on_gpu(spec: RunSpec, data: DatasetInfo, prediction: Prediction) -> Forecast:
    notes, correction = list(prediction.step.notes), prediction.correction
    if correction:
        notes.append(correction.note)
    if options_for(spec)["capture"] and spec.nproc == 1 and not spec.checkpointing:
        notes.append(CUDA_GRAPH_NOTE)
    return _predicted(prediction.gpu.title, spec, data, prediction).but(
        peak_mib=prediction.memory.peak_mib,
        usable_mib=prediction.gpu.usable_mib,
        fit=prediction.fit,
        run_ids=correction.run_ids if correction else (),
        notes=notes,
    )


def _predicted(device_name: str, spec: RunSpec, data: DatasetInfo, prediction: Prediction) -> Forecast:
    step = prediction.step
    epoch = step.epoch(data.n_train)
    whole = SET_UP + epoch * (spec.epochs * (1 + EVALUATION_SHARE * data.n_test / data.n_train))
    return _forecast(epoch, whole, device_name=device_name, provenance="predicted", bound=step.bound, notes=step.notes)


def _from_runs(spec: RunSpec, runs: Sequence[Run]) -> Forecast:
    epochs = [run.steady_epoch_s or run.first_epoch_s or (run.fit.fit_s if run.fit else 0) for run in runs]
    jobs = [_scaled_wall_s(run, epoch_s, spec.epochs) for run, epoch_s in zip(runs, epochs, strict=True)]
    setup = runs[0].setup
    return _forecast(
        TimeRange.of_measurements(epochs),
        TimeRange.of_measurements(jobs),
        device_name="this CPU" if spec.device == "cpu" or setup is None else setup.device_name,
        provenance="measured",
        peak_mib=runs[0].peak_gpu_mib,
        run_ids=tuple(run.id for run in runs),
    )


def _forecast(epoch: TimeRange, whole: TimeRange, **fields: Any) -> Forecast:
    return Forecast(
        epoch_s=epoch.seconds, epoch_low_s=epoch.low_s, epoch_high_s=epoch.high_s,
        job_s=whole.seconds, job_low_s=whole.low_s, job_high_s=whole.high_s, **fields,
    )  # fmt: skip


def _scaled_wall_s(run: Run, epoch_s: float, epochs: int) -> float:
    """The run's wall time, had it gone on for that many epochs."""
    spent_s = sum(epoch.train_s + epoch.eval_s for epoch in run.epochs)
    own_s = max(run.wall_s or 0, spent_s, epoch_s)
    if not run.epochs:
        return own_s
    each_s = epoch_s + median(epoch.eval_s for epoch in run.epochs)
    return max(own_s + (epochs - len(run.epochs)) * each_s, epochs * each_s)
