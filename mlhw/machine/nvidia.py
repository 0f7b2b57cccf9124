"""NVIDIA GPUs as the driver reports them through NVML, which needs neither torch nor a CUDA context."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import pynvml

from mlhw.results import Gpu

T = TypeVar("T")
NUMBERING = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}  # has a process number the cards as NVML and nvidia-smi do


class Driver(NamedTuple):
    version: str
    cuda: tuple[int, int]  # the newest CUDA that it can run
    gpus: tuple[Gpu, ...]  # those that CUDA_VISIBLE_DEVICES leaves, numbered as CUDA will
    n_hidden: int
    n_unsliced: int = 0  # cards in MIG mode with no slice for us


class NoDriver(NamedTuple):
    installed: bool  # the library is there, but does not work
    detail: str


def driver() -> Driver | NoDriver:
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        return NoDriver(error.value != pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, str(error))
    try:
        # A card that this job may not open (Slurm's device cgroup) is one that CUDA does not number either.
        found = (optional(pynvml.nvmlDeviceGetHandleByIndex, index) for index in range(pynvml.nvmlDeviceGetCount()))
        handles = [handle for handle in found if handle is not None]
        visible = _visible(handles)
        usable = [handle for handle in map(_usable_part, visible) if handle is not None]
        gpus = tuple(_describe(index, handle) for index, handle in enumerate(usable))
        cuda = pynvml.nvmlSystemGetCudaDriverVersion()
        version = pynvml.nvmlSystemGetDriverVersion()
        n_hidden, n_unsliced = max(0, len(handles) - len(visible)), len(visible) - len(usable)
        return Driver(version, (cuda // 1000, cuda % 1000 // 10), gpus, n_hidden, n_unsliced)
    except pynvml.NVMLError as error:
        return NoDriver(True, str(error))
    finally:
        optional(pynvml.nvmlShutdown)


def optional(query: Callable[..., T], *arguments: Any) -> T | None:
    """Make an NVML query, and return None if this card does not support it."""
    try:
        return query(*arguments)
    except (pynvml.NVMLError, UnicodeDecodeError):  # under WSL 2, driver 555 garbles the card's name
        return None


def _visible(handles: list[Any]) -> list[Any]:
    """Apply CUDA_VISIBLE_DEVICES, which NVML ignores. CUDA stops at the first entry that names no device."""
    setting = os.environ.get("CUDA_VISIBLE_DEVICES")
    if setting is None:
        return handles
    visible = []
    for entry in map(str.strip, setting.split(",")):
        if entry.isdecimal():
            matches = handles[int(entry) : int(entry) + 1]
        elif entry.startswith("MIG-"):
            matches = [optional(pynvml.nvmlDeviceGetHandleByUUID, entry)]
        else:
            matches = [handle for handle in handles if entry and pynvml.nvmlDeviceGetUUID(handle).startswith(entry)]
        if len(matches) != 1 or matches[0] is None:
            break
        visible += matches
    return visible


def _usable_part(handle: Any) -> Any:
    """The card, or the slice that was named. CUDA runs on a card in MIG mode only through its first slice, if any."""
    mode = optional(pynvml.nvmlDeviceGetMigMode, handle)
    if not mode or mode[0] != pynvml.NVML_DEVICE_MIG_ENABLE:
        return handle
    places = range(optional(pynvml.nvmlDeviceGetMaxMigDeviceCount, handle) or 0)
    slices = (optional(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, handle, place) for place in places)
    return next((found for found in slices if found is not None), None)


def _describe(index: int, handle: Any) -> Gpu:
    memory = optional(pynvml.nvmlDeviceGetMemoryInfo, handle)
    card = optional(pynvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle, handle)  # None unless this is a slice
    capability = optional(pynvml.nvmlDeviceGetCudaComputeCapability, handle if card is None else card)
    limit_mw = optional(pynvml.nvmlDeviceGetEnforcedPowerLimit, handle)
    return Gpu(
        index=index,
        name=optional(pynvml.nvmlDeviceGetName, handle) or "NVIDIA GPU",
        memory_mib=memory.total / 2**20 if memory else 0,
        compute_capability=f"{capability[0]}.{capability[1]}" if capability else None,
        uuid=optional(pynvml.nvmlDeviceGetUUID, handle),
        power_limit_w=limit_mw / 1000 if limit_mw else None,
    )
