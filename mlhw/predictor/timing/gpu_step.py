"""Predict the time of one step on a GPU, or on several with data parallelism."""

from math import hypot, log, log2
from typing import Any, NamedTuple

from mlhw.errors import InputError
from mlhw.predictor.catalog import GpuSpec
from mlhw.predictor.coefficients import coefficients
from mlhw.predictor.host import Host, host_of, loader_sample_s, within_cores
from mlhw.predictor.job import Job, varied
from mlhw.predictor.memory.footprint import MIB, ROOM_FOR_TRIALS
from mlhw.predictor.memory.timeline import tensor_bytes
from mlhw.predictor.memory.unified import as_run_on
from mlhw.predictor.profiles import ModelProfile
from mlhw.predictor.ranges import Gap, time_range
from mlhw.predictor.rates import architecture_of
from mlhw.predictor.timing.one_gpu import GpuTime, one_gpu_time
from mlhw.predictor.timing.step import Bound, StepParts, StepPrediction, with_loader
from mlhw.predictor.timing.step_range import PARTLY_COVERED_LOG_WIDTH, fitted_log_width, gaps_of
from mlhw.predictor.weights import trainable_bytes

# Our judgement of the extra width for a step that is all loading, and for one whose whole time a graph would save.
_LOADER_LOG_WIDTH = 1.0
_GRAPH_LOG_WIDTH = 0.7
_HOST_WORTH_A_NOTE = 0.1  # of the step
CUDA_GRAPH_NOTE = (
    "The step is predicted as a CUDA graph, as mlhw's tuned loop replays it if the model can be recorded. No published "
    "timing covers that, so the range is wider, and the graph's own memory comes on top."
)
OWN_GRAPH_NOTE = (
    "No published timing shows what CUDA graphs save on a small step, so that is reasoned and the range is wider. The "
    "graphs' own memory comes on top."
)
COMPILE_NOTE = (
    "The time is that of the whole step under torch.compile, once it is compiled, which can take minutes. The memory "
    "is an eager step's, which is usually more."
)
NOT_COMPILED_NOTE = "torch.compile is not predicted on this GPU, so its time is an eager step's."
NO_GRAPH_NOTE = "CUDA graphs are predicted only on a single NVIDIA or AMD GPU, so they are left out."


class _Step(NamedTuple):
    """A step's time as it is built up, with what each addition adds to its range."""

    seconds: float
    bound: Bound
    gaps: tuple[Gap, ...] = ()


def predict_step(
    profile: ModelProfile, job: Job, gpu: GpuSpec, n_gpus: int = 1, host: Host | None = None
) -> StepPrediction:
    """The time of one optimizer step, whether or not the job fits. `job.batch_size` is for each GPU.

    Without a `host`, the GPU is in the one that it is most often met in.
    """
    check_gpu_count(gpu, n_gpus)
    if gpu.is_mac and n_gpus > 1:
        raise InputError(f"A Mac has only one {gpu.title}. Leave n_gpus out.")
    host = host or host_of(gpu)
    job, compile_gaps = _as_the_gpu_runs_it(profile, job, gpu)
    eager = one_gpu_time(profile, job, gpu, host.slowdown, graph=False)
    is_graph = n_gpus == 1 and _runs_as_graph(profile, job, gpu)
    alone = one_gpu_time(profile, job, gpu, host.slowdown, graph=True) if is_graph else eager
    together = _with_exchange(alone, profile, job, gpu, n_gpus)
    fed = _with_loading(together, profile, job, host)
    parts = StepParts(
        kernels_s=alone.kernels_s,
        calls_s=alone.seconds - alone.kernels_s - alone.copy_s,
        input_s=alone.copy_s + fed.seconds - together.seconds,
        exchange_s=together.seconds - alone.seconds,
    )
    gaps = [
        *compile_gaps,
        *gaps_of(profile, job, gpu, coefficients()["time"]["measured_architectures"]),
        *_graph_gaps(job, eager, alone if is_graph else None),
        *fed.gaps,
    ]
    notes = [*profile.notes, *(gap.note for gap in gaps if gap.note)]
    if parts.calls_s + parts.input_s > _HOST_WORTH_A_NOTE * fed.seconds and not gpu.is_mac:
        notes.append(host.note)
    fitted_width = fitted_log_width(profile, job, gpu, host_bound=eager.waits_for_host)
    time = time_range(fed.seconds, hypot(fitted_width, *(gap.log_width for gap in gaps)))
    return StepPrediction(time, fed.bound, job.batch_size * n_gpus, tuple(notes), replayed=is_graph, parts=parts)


def check_gpu_count(gpu: GpuSpec, n_gpus: int) -> None:
    if n_gpus < 1:
        raise InputError(f"The number of GPUs cannot be {n_gpus}. Give 1 or more.")
    if gpu.slice and n_gpus > 1:
        raise InputError("Several slices of a GPU cannot be predicted together. Give one, or name the whole card.")


def _as_the_gpu_runs_it(profile: ModelProfile, job: Job, gpu: GpuSpec) -> tuple[Job, list[Gap]]:
    """The job with this GPU's attention, and compiled only if the GPU compiles; and the note on compiling."""
    job = as_run_on(gpu, job) if profile.uses_attention else job
    if not job.compile:
        return job, []
    return varied(job, compile=gpu.compiles), [Gap(0, COMPILE_NOTE if gpu.compiles else NOT_COMPILED_NOTE)]


def _graph_gaps(job: Job, eager: GpuTime, graph: GpuTime | None) -> list[Gap]:
    """What a CUDA graph adds to the range, which is the more the more time it saves. `graph` is None without one."""
    if graph is None:
        return [Gap(0, NO_GRAPH_NOTE)] if job.cuda_graphs else []
    saved_width = _GRAPH_LOG_WIDTH * (1 - graph.seconds / eager.seconds)
    return [Gap(hypot(PARTLY_COVERED_LOG_WIDTH, saved_width), OWN_GRAPH_NOTE if job.cuda_graphs else CUDA_GRAPH_NOTE)]


def _with_exchange(alone: GpuTime, profile: ModelProfile, job: Job, gpu: GpuSpec, n_gpus: int) -> _Step:
    """The step on all the GPUs, which in training exchange their gradients."""
    if n_gpus == 1 or not job.training:
        return _Step(alone.seconds, alone.bound)
    scaling = coefficients()["scaling"]
    seconds = data_parallel_s(alone.seconds, trainable_bytes(profile, job), n_gpus, link_of(gpu), scaling)
    gap = Gap(scaling["log_width"] * slowdown_scale(seconds / alone.seconds), "")
    return _Step(seconds, "communication" if seconds > 2 * alone.seconds else alone.bound, (gap,))


def _with_loading(step: _Step, profile: ModelProfile, job: Job, host: Host) -> _Step:
    """The step with its wait for a textbook DataLoader, if the job has one."""
    if not job.textbook_loader:
        return step
    seconds, bound = with_loader(step.seconds, step.bound, loader_sample_s(profile, host), within_cores(job, host))
    return _Step(seconds, bound, (*step.gaps, Gap(_LOADER_LOG_WIDTH * (1 - step.seconds / seconds), "")))


def _runs_as_graph(profile: ModelProfile, job: Job, gpu: GpuSpec) -> bool:
    if gpu.vendor not in ("NVIDIA", "AMD"):
        return False
    if job.may_replay and job.replay == "auto" and not job.cuda_graphs:
        return ROOM_FOR_TRIALS * sum(tensor_bytes(profile, job)) / MIB < gpu.usable_mib
    return job.may_replay or job.cuda_graphs


def link_of(gpu: GpuSpec) -> str:
    """How the GPUs of one machine exchange gradients."""
    lineage, _ = architecture_of(gpu)
    if "SXM" in gpu.name or (lineage in ("data-centre chips", "CDNA") and "PCIe" not in gpu.name):
        return "nvlink"
    if lineage in ("before tensor cores", "first tensor cores"):
        return "pcie 3"
    # A GeForce has no peer-to-peer copies, so its gradients go through the host's memory.
    return "pcie 4 through the host" if gpu.name.startswith("GeForce") else "pcie 4"


def data_parallel_s(step_s: float, gradient_bytes: float, n_gpus: int, link: str, fitted: dict[str, Any]) -> float:
    """A step on several GPUs: a ring all-reduce, less what backward hides, and the wait for the slowest GPU."""
    exchange_s = 2 * (n_gpus - 1) / n_gpus * gradient_bytes / (fitted["gb_per_s"][link] * 1e9)
    exchange_s *= (n_gpus / 2) ** fitted["crowding"]
    return float(step_s * (1 + fitted["straggle"] * log2(n_gpus)) + exchange_s)


def slowdown_scale(slowdown: float) -> float:
    """How much several GPUs widen the range: the more that the exchange costs, the more the wiring matters."""
    return 0.1 + log(slowdown)
