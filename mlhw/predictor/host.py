"""The computer around a GPU, whose CPU makes the step's calls and runs its loader."""

from functools import cache
from math import prod
from typing import Any, NamedTuple

from mlhw.paths import shipped_toml
from mlhw.predictor.catalog import GpuSpec
from mlhw.predictor.job import Job, varied
from mlhw.predictor.profiles import CpuRates, ModelProfile


class Host(NamedTuple):
    title: str
    slowdown: float  # of one core, against a current server's, which the published timings are taken to have had
    cores: int | None = None  # None where there are taken to be enough

    @property
    def note(self) -> str:
        return f"The host is taken to be {self.title}."


def usual_host() -> Host:
    return _shipped("usual")


def host_of(gpu: GpuSpec) -> Host:
    """The host that this GPU is most often met in."""
    return _shipped(_hosts()["by_gpu"].get(gpu.name, "usual"))


def this_host(rates: CpuRates, cores: int) -> Host | None:
    """The machine whose CPU was timed, unless it was busy then. Its loader's pace stands for all its Python."""
    if rates.disturbed:
        return None
    return Host("this computer", rates.loader_image_s / _hosts()["loader"]["image_s"], cores)


def loader_sample_s(profile: ModelProfile, host: Host) -> float:
    """The time that a textbook DataLoader takes over one sample, on a GPU's host."""
    usual = _hosts()["loader"]
    return sample_loading_s(profile, usual["row_s"], usual["image_s"], usual["value_s"]) * host.slowdown


def sample_loading_s(profile: ModelProfile, row_s: float, image_s: float, value_s: float) -> float:
    """A textbook DataLoader's time for one sample, from its times for a row, an image and each value in an image."""
    return image_s + prod(profile.input_shape) * value_s if profile.is_picture else row_s


def within_cores(job: Job, host: Host) -> Job:
    """The job with no more loader workers than can run at once, and with a measured input slowed to match."""
    if host.cores is None or job.loader_workers <= host.cores:
        return job
    fewer_cores = max(1.0, (job.input_cores or 1) / host.cores)
    return varied(
        job, loader_workers=host.cores, input_sample_s=job.input_sample_s and job.input_sample_s * fewer_cores
    )


@cache
def _shipped(name: str) -> Host:
    hosts = _hosts()
    return Host(hosts[name]["title"], hosts["usual"]["coremark"] / hosts[name]["coremark"], hosts[name].get("cores"))


@cache
def _hosts() -> dict[str, Any]:
    return shipped_toml("catalog/hosts.toml")
