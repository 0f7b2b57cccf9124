"""The device that a job runs on: its threads, its precision, and how to wait for it."""

import gc
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import torch

from mlhw.errors import InputError
from mlhw.machine import devices, snapshot
from mlhw.machine.allotment import allotted_cores
from mlhw.results import Notice
from mlhw.spec import Precision, RunSpec

_HALF_DTYPES = {"amp_fp16": torch.float16, "amp_bf16": torch.bfloat16}
_AMPERE = (8, 0)  # the first NVIDIA architecture with bfloat16 and TF32; older ones emulate or ignore them


@dataclass(frozen=True)
class Backend:
    device: torch.device
    name: str
    threads: int
    precision: Precision = "fp32"  # as really used, so never "amp"
    notices: tuple[Notice, ...] = ()

    @property
    def kind(self) -> str:
        return self.device.type

    @property
    def dtype(self) -> torch.dtype:
        """The number type of matrix products."""
        return _HALF_DTYPES.get(self.precision, torch.float32)

    def synchronize(self) -> None:
        if self.kind == "cuda":
            torch.cuda.synchronize(self.device)
        elif self.kind == "mps":
            torch.mps.synchronize()

    def empty_cache(self) -> None:
        """Hand back the GPU memory that earlier work has left in the allocator's cache."""
        if self.kind != "cpu":
            gc.collect()
            torch.get_device_module(self.device).empty_cache()

    def autocast(self) -> AbstractContextManager[object]:
        if self.dtype == torch.float32:
            return nullcontext()
        # CUDA graphs cannot capture the cache of cast weights.
        return torch.autocast(self.kind, self.dtype, cache_enabled=False)

    def move(self, tensor: torch.Tensor) -> torch.Tensor:
        """Copy to the device. MPS has no float64, and only a pinned copy to CUDA is safe without waiting."""
        if tensor.dtype == torch.float64:
            tensor = tensor.float()
        return tensor.to(self.device, non_blocking=self.kind == "cuda" and tensor.is_pinned())

    def total_gpu_bytes(self) -> int | None:
        """The GPU memory that this process could have: what is free, and what it already holds."""
        free_bytes = self.free_gpu_bytes()
        return None if free_bytes is None else free_bytes + torch.cuda.memory_reserved(self.device)

    def free_gpu_bytes(self) -> int | None:
        """The GPU's free memory, or None for a device that shares the machine's RAM."""
        return torch.cuda.mem_get_info(self.device)[0] if self.kind == "cuda" else None


def open_backend(spec: RunSpec) -> Backend:
    """Start the spec's device and set the threads. A device that is absent is an error, never the CPU."""
    threads = spec.threads or max(1, allotted_cores() // spec.nproc)
    torch.set_num_threads(threads)
    device = torch.device(spec.device)
    name, capability = snapshot.cpu_model(), None
    if device.type != "cpu":
        name = devices.require(spec.device).name
    if device.type == "mps" and not torch.backends.mps.is_available():
        raise InputError("mps was asked for, but this torch cannot use Apple's GPU. Update macOS and torch.")
    if device.type == "cuda":
        torch.cuda.set_device(device)
        capability = torch.cuda.get_device_capability(device)
    precision, notices = choose_precision(spec.precision, device.type, name, capability)
    if device.type == "cuda":
        # cuDNN would otherwise use TF32 unasked, and fp32 would mean different things on different devices.
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    backend = Backend(device, name, torch.get_num_threads(), precision, notices)
    torch.zeros(1, device=device)  # creates the context now, so that it counts as the device's start
    backend.synchronize()
    return backend


def choose_precision(
    asked: Precision, kind: str, name: str, capability: tuple[int, int] | None
) -> tuple[Precision, tuple[Notice, ...]]:
    """The precision that the device really has, with a notice where that is not what was asked for."""
    before_ampere = capability is not None and capability < _AMPERE
    if asked == "tf32" and (kind != "cuda" or before_ampere):
        return "fp32", (Notice(code="precision", text=f"The {name} has no TF32, so this ran in float32."),)
    if asked == "amp_bf16" and before_ampere:
        text = f"The {name} only emulates bfloat16, so this ran in float16 with a loss scaler."
        return "amp_fp16", (Notice(code="precision", text=text),)
    if asked == "amp":
        asked = "amp_fp16" if before_ampere or kind == "mps" else "amp_bf16"
    if kind == "cpu" and asked in _HALF_DTYPES and not _cpu_has(asked):
        dtype = "bfloat16" if asked == "amp_bf16" else "float16"
        text = f"The {name} has no instructions for {dtype}, so fp32 is likely to be faster."
        return asked, (Notice(code="precision", text=text),)
    return asked, ()


def _cpu_has(precision: Precision) -> bool:
    if precision == "amp_bf16" and torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        # oneDNN also says yes to any AVX-512 chip, on which it emulates.
        return bool(getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)())
    check = getattr(torch.ops.mkldnn, f"_is_mkldnn_{precision.removeprefix('amp_')}_supported", None)
    return check is None or bool(check())


def peak_gpu_mib(device: str) -> float | None:
    """The most GPU memory that PyTorch has reserved. MPS keeps no peak, but its pool does not shrink unasked."""
    if device.startswith("cuda") and torch.cuda.is_initialized():
        return torch.cuda.max_memory_reserved(device) / 2**20
    if device == "mps" and torch.backends.mps.is_available():
        return torch.mps.driver_allocated_memory() / 2**20
    return None
