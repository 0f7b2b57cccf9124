"""What one run is expected to take, before it is launched."""

from collections.abc import Sequence
from statistics import median
from typing import Literal

from mlhw import datasets, workloads
from mlhw.advisor.assumptions import job_of
from mlhw.errors import InputError
from mlhw.lab.estimates import earlier_runs, predictions
from mlhw.lab.runs import queueing
from mlhw.machine.snapshot import machine_name, snapshot
from mlhw.predictor.calibration import correction_for
from mlhw.predictor.capacity import FIT_TEXT, MemoryFit, verdict
from mlhw.predictor.catalog import GpuSpec, find_gpu, match_gpu
from mlhw.predictor.job import Job
from mlhw.predictor.memory.gpu_peak import predict_memory
from mlhw.predictor.profiles import CpuRates, ModelProfile
from mlhw.predictor.timing.cpu_step import best_cpu_step
from mlhw.predictor.timing.gpu_step import StepPrediction, predict_step
from mlhw.results import Run
from mlhw.spec import Record, RunSpec
from mlhw.units import duration, memory
from mlhw.workloads import loop_options
from mlhw.workloads.dataset_info import DatasetInfo

# Reading the data and tuning, once the process has started: an allowance, as they vary with the disk and the caches.
START_S, START_LOW_S, START_HIGH_S = 2.0, 0.0, 15.0
EVALUATION_SHARE = 1 / 3  # of a training step's work, for each sample
CUDA_GRAPH_NOTE = "The run may replay its step as a CUDA graph, which holds more memory and launches kernels faster."


class Forecast(Record):
    """`low` and `high` bound an 80% range for a prediction, and are the extremes seen for a measurement."""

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

    This machine's stored runs of the same job come first. With `trace=False` nothing is traced or probed, so the
    answer is immediate. Raises `InputError` with the reason when there is no answer.
    """
    if spec.task != "train":
        raise InputError("Only training runs are forecast.")
    card = find_gpu(gpu) if gpu else None
    if card is None and (earlier := earlier_runs.earlier_runs(spec)):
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
    if not (trace or predictions.is_instant(job)):
        raise InputError("This model has not been traced on this data yet. The advisor does that in a few seconds.")
    profile = predictions.profile_for(job)
    return _on_gpu(spec, data, profile, job, card) if card else _on_cpu(spec, data, profile, job, probe=trace)


def rates_here(threads: int | None = None, *, probe: bool) -> CpuRates | None:
    """This CPU's rates. A probe would disturb a run under way, and keep the disturbed rates for good."""
    if (rates := predictions.cached_cpu_rates(threads)) or not probe:
        return rates
    if queueing.queue():
        raise InputError("Timing this CPU has to wait until no run is queued or running.")
    return predictions.cpu_rates(threads)


def _own_card(device: str) -> GpuSpec:
    card = next((card for card in snapshot().gpus if f"cuda:{card.index}" == device), None)
    known = match_gpu(card.name, card.memory_mib) if card else None
    if known is None:
        which = f"The {card.name} is not in the catalogue" if card else f"{device} is not an NVIDIA GPU of this machine"
        raise InputError(f"{which}, so its time cannot be predicted. `mlhw probe` measures it in ten batches.")
    return known


def _on_gpu(spec: RunSpec, data: DatasetInfo, profile: ModelProfile, job: Job, gpu: GpuSpec) -> Forecast:
    step, memory = predict_step(profile, job, gpu, spec.nproc), predict_memory(profile, job, gpu)
    correction = correction_for(earlier_runs.observations(), gpu.name, job, step.bound)
    notes = [*step.notes, *([correction.note] if correction else [])]
    if loop_options.options_for(spec)["capture"] and spec.nproc == 1 and not spec.checkpointing:
        notes.append(CUDA_GRAPH_NOTE)
    return _predicted(gpu.title, spec, data, step, correction.factor if correction else 1.0).but(
        peak_mib=memory.peak_mib,
        usable_mib=gpu.usable_mib,
        fit=verdict(memory, gpu.usable_mib),
        run_ids=correction.run_ids if correction else (),
        notes=tuple(notes),
    )


def _on_cpu(spec: RunSpec, data: DatasetInfo, profile: ModelProfile, job: Job, *, probe: bool) -> Forecast:
    rates = rates_here(spec.threads, probe=probe)
    if rates is None:
        raise InputError("This CPU has not been timed yet. The advisor does that in a few seconds.")
    # Processes share the same cores, so together they do the whole batch's work.
    step = best_cpu_step(profile, job.but(batch_size=job.batch_size * spec.nproc), rates)
    return _predicted("this CPU", spec, data, step)


def _predicted(name: str, spec: RunSpec, data: DatasetInfo, step: StepPrediction, factor: float = 1.0) -> Forecast:
    epoch_s = factor * step.epoch_s(data.n_train)
    low_s, high_s = epoch_s * step.low_ms / step.step_ms, epoch_s * step.high_ms / step.step_ms
    epochs = spec.epochs * (1 + EVALUATION_SHARE * data.n_test / data.n_train)
    return Forecast(
        device_name=name,
        provenance="predicted",
        epoch_s=epoch_s,
        epoch_low_s=low_s,
        epoch_high_s=high_s,
        job_s=START_S + epochs * epoch_s,
        job_low_s=START_LOW_S + epochs * low_s,
        job_high_s=START_HIGH_S + epochs * high_s,
        bound=step.bound,
        notes=step.notes,
    )


def _from_runs(spec: RunSpec, runs: Sequence[Run]) -> Forecast:
    epochs = [run.steady_epoch_s or run.first_epoch_s or (run.fit.fit_s if run.fit else 0) for run in runs]
    jobs = [_scaled_wall_s(run, epoch_s, spec.epochs) for run, epoch_s in zip(runs, epochs, strict=True)]
    setup = runs[0].setup
    return Forecast(
        device_name="this CPU" if spec.device == "cpu" or setup is None else setup.device_name,
        provenance="measured",
        epoch_s=median(epochs),
        epoch_low_s=min(epochs),
        epoch_high_s=max(epochs),
        job_s=median(jobs),
        job_low_s=min(jobs),
        job_high_s=max(jobs),
        peak_mib=runs[0].peak_gpu_mib,
        run_ids=tuple(run.id for run in runs),
    )


def _scaled_wall_s(run: Run, epoch_s: float, epochs: int) -> float:
    """The run's wall time, had it gone on for that many epochs."""
    spent_s = sum(epoch.train_s + epoch.eval_s for epoch in run.epochs)
    own_s = max(run.wall_s or 0, spent_s, epoch_s)
    if not run.epochs:
        return own_s
    each_s = epoch_s + median(epoch.eval_s for epoch in run.epochs)
    return max(own_s + (epochs - len(run.epochs)) * each_s, epochs * each_s)
