"""The time of a step on one GPU: the roofline's terms under their fitted factors, eager or as a CUDA graph."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from mlhw.predictor.catalog import GpuSpec
from mlhw.predictor.coefficients import coefficients
from mlhw.predictor.job import Job, varied
from mlhw.predictor.operators import work_of
from mlhw.predictor.profiles import ModelProfile
from mlhw.predictor.timing.roofline import CALL_S, Floats, allows_all_tf32, ideal_seconds
from mlhw.predictor.timing.step import Bound, overlapped_s
from mlhw.predictor.timing.traits import traits_of

# The host queues kernels while the device runs earlier ones. A p-norm stands for their imperfect overlap.
OVERLAP_POWER = 3
HOST_BOUND_SHARE = 0.7  # a step counts as waiting for a host whose time is over this share of the device's
# Around a graph's replay, the engine still cuts the samples and the labels, copies both in, and adds up the loss.
_KERNELS_AROUND_A_GRAPH = 5
# The least that a kernel takes within a graph. It is judgement: an eager step hides this time behind the host's.
_GRAPH_KERNEL_FLOOR_S = 2e-6
# torch.compile and its graphs take only the model, so the host still does these.
_OUTSIDE_A_MODEL = ("host step", "host optimizer", "host optimizer_loop")

_BOUND_OF: dict[str, Bound] = {
    "compute": "compute", "padding": "compute", "misaligned": "compute", "underfill": "compute",
    "bandwidth": "bandwidth", "cache": "bandwidth", "elements": "bandwidth", "layout": "bandwidth",
    "launch": "launch", "host": "launch", "input": "input",
}  # fmt: skip


class GpuTime(NamedTuple):
    seconds: float
    bound: Bound
    waits_for_host: bool
    kernels_s: float
    copy_s: float


@lru_cache(maxsize=4096)
def one_gpu_time(profile: ModelProfile, job: Job, gpu: GpuSpec, host_slowdown: float, *, graph: bool) -> GpuTime:
    """A step's time, with the layout settled where the job leaves it open."""
    if job.memory_format != "auto":
        return _with_tf32_in_order(profile, job, gpu, host_slowdown, graph)
    # In float32, cuDNN has few channels-last kernels, and no reading covers them. Nor does any on a Mac.
    layouts = ("nchw",) if job.precision == "fp32" or gpu.is_mac else ("nchw", "nhwc")
    jobs = (varied(job, memory_format=layout) for layout in layouts)
    return min(_with_tf32_in_order(profile, laid_out, gpu, host_slowdown, graph) for laid_out in jobs)


def _with_tf32_in_order(profile: ModelProfile, job: Job, gpu: GpuSpec, host_slowdown: float, graph: bool) -> GpuTime:
    """The time, held to the rule that allowing TF32 never slows a step, since the libraries may still do without it.

    The two kinds of kernel are fitted apart, and may come out the other way round. PyTorch's default, which most
    readings have, then stands: forbidding TF32 is no faster than it, and allowing more is no slower.
    """
    asked = _priced(profile, job, gpu, host_slowdown, graph)
    default = with_default_tf32(job)
    if job == default:
        return asked
    in_order = min if allows_all_tf32(job) else max
    return in_order(asked, _priced(profile, default, gpu, host_slowdown, graph))


def with_default_tf32(job: Job) -> Job:
    return varied(job, tf32="default", precision="fp32" if job.precision == "tf32" else job.precision)


def _priced(profile: ModelProfile, job: Job, gpu: GpuSpec, host_slowdown: float, graph: bool) -> GpuTime:
    terms, ideal_s = ideal_seconds(profile, job, gpu)
    seconds = ideal_s * _factors(terms, job, gpu)
    totals = dict(zip(_BOUND_OF, (_layout(terms)[2] @ seconds).tolist(), strict=True))
    host_s, input_s = totals.pop("host"), totals.pop("input")
    if graph:
        left_s = (_KERNELS_AROUND_A_GRAPH + 1) * CALL_S * float(_factors(("host other",), job, gpu)[0])
        if job.cuda_graphs:
            left_s += sum(spent_s for term, spent_s in zip(terms, seconds, strict=True) if term in _OUTSIDE_A_MODEL)
        host_s = min(host_s, left_s)
        floor_s = (work_of(profile, job).launches + _KERNELS_AROUND_A_GRAPH) * _GRAPH_KERNEL_FLOOR_S
        totals["launch"] += max(0.0, floor_s - sum(totals.values()))
    host_s, device_s = host_s * host_slowdown, sum(totals.values())
    busy_s = overlapped_s(host_s, device_s, OVERLAP_POWER)
    shares: dict[Bound, float] = {"compute": 0, "bandwidth": 0, "launch": 0, "input": input_s}
    for resource, spent_s in totals.items():
        shares[_BOUND_OF[resource]] += spent_s
    if host_s > device_s:
        shares["launch"] = busy_s
    bound = max(shares, key=lambda resource: shares[resource])
    return GpuTime(busy_s + input_s, bound, host_s > device_s * HOST_BOUND_SHARE, device_s, input_s)


def _factors(terms: tuple[str, ...], job: Job, gpu: GpuSpec) -> Floats:
    """The fitted factor of each term, for this software on this GPU."""
    tags, tagged, _ = _layout(terms)
    by_trait = coefficients()["time"]["log_factors"]
    log_factors = np.zeros(len(tags))
    for trait, strength in ({"all": 1.0} | traits_of(gpu, job)).items():
        if trait in by_trait:
            log_factors += strength * _tag_factors(trait, tags)
    factors: Floats = np.exp(tagged @ log_factors)
    return factors


def tags_of(term: str) -> list[str]:
    """Everything that a factor can be attached to: the term, its resource, and each of its words."""
    resource, *words = term.split()
    if resource == "host" and term not in _OUTSIDE_A_MODEL:
        return [resource, "host in the model", term]
    if resource in ("host", "launch", "input"):
        return [resource, term]
    return ["device", resource, *words, f"{resource} {words[0]}", f"={term}"]


@lru_cache(maxsize=256)
def _layout(terms: tuple[str, ...]) -> tuple[tuple[str, ...], Floats, Floats]:
    """All the tags, which terms have each, and which terms draw on each resource."""
    each = [set(tags_of(term)) for term in terms]
    tags = tuple(sorted(set().union(*each)))
    tagged = np.array([[tag in own for tag in tags] for own in each], dtype=float)
    resources = np.array([[term.split()[0] == resource for term in terms] for resource in _BOUND_OF], dtype=float)
    return tags, tagged, resources


@lru_cache(maxsize=1024)
def _tag_factors(trait: str, tags: tuple[str, ...]) -> Floats:
    factors = coefficients()["time"]["log_factors"][trait]
    return np.array([factors.get(tag, 0.0) for tag in tags])
