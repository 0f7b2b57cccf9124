"""What the script trains, and how: its models, optimizers, precision, device and peak memory."""

from __future__ import annotations

import resource
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import nn

from mlhw.engine.script.inside.boot import versions

_WRAPPERS = ("_orig_mod", "module", "_forward_module")  # of torch.compile, of DDP and DataParallel, and of Fabric
_HALF_WEIGHTS = {torch.float16: "fp16", torch.bfloat16: "bf16"}


class Facts:
    """It holds the script's objects weakly, so as to keep none of them in memory."""

    def __init__(self) -> None:
        self.models: WeakValueDictionary[int, nn.Module] = WeakValueDictionary()
        self.optimizers: WeakValueDictionary[int, Any] = WeakValueDictionary()
        self.trained: WeakValueDictionary[int, torch.Tensor] = WeakValueDictionary()
        self.device = torch.device("cpu")
        self.autocast: dict[str, torch.dtype] = {}  # by kind of device
        self.checkpointing = False

    def add_weights(self, weights: Iterable[torch.Tensor]) -> None:
        for weight in weights:
            self.trained[id(weight)] = weight
            if self.device.type == "cpu":
                self.device = weight.device

    def is_trained(self, model: nn.Module) -> bool:
        return any(id(weight) in self.trained for weight in model.parameters())

    def report(self) -> dict[str, Any]:
        models = self._outermost_models()
        weights: dict[int, torch.Tensor] = {id(weight): weight for model in models for weight in model.parameters()}
        # A sharded or mixed-precision optimizer holds copies, which are no further parameters.
        if not weights or weights.keys() & self.trained.keys():
            weights.update(self.trained)
        distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
        return {
            "device": str(self.device),
            "device_name": torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else None,
            "threads": torch.get_num_threads(),
            "processes": torch.distributed.get_world_size() if distributed else 1,
            "precision": self._precision(weights.values()),
            "models": [{"name": _name(model), "n_parameters": _count(model.parameters())} for model in models],
            "n_parameters": _count(weights.values()),
            "optimizers": [type(optimizer).__name__ for optimizer in self.optimizers.values()],
            "fused": all(group.get("fused") for one in self.optimizers.values() for group in one.param_groups),
            "compiled": compiled_graphs() > 0,
            "checkpointing": self.checkpointing,
            "versions": versions(),
            **self.peaks(),
        }

    def peaks(self) -> dict[str, float | None]:
        return {
            "peak_ram_mib": _peak_ram_mib(),
            "peak_gpu_mib": torch.cuda.max_memory_reserved(self.device) / 2**20 if self.device.type == "cuda" else None,
        }

    def _outermost_models(self) -> list[nn.Module]:
        models = list(self.models.values())
        inner = {id(part) for model in models for part in model.modules() if part is not model}
        return [model for model in models if id(model) not in inner]

    def _precision(self, weights: Iterable[torch.Tensor]) -> str:
        if (autocast := self.autocast.get(self.device.type)) in _HALF_WEIGHTS:
            return f"amp_{_HALF_WEIGHTS[autocast]}"
        largest = max(weights, key=lambda weight: _count([weight]), default=None)
        if largest is not None and largest.dtype in _HALF_WEIGHTS:
            return _HALF_WEIGHTS[largest.dtype]
        if largest is not None and largest.dtype == torch.float64:
            return "fp64"
        return "tf32" if self.device.type == "cuda" and _allows_tf32(self.device) else "fp32"


def compiled_graphs() -> int:
    """How many graphs torch.compile has made so far."""
    counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", {})
    return int(counters.get("stats", {}).get("unique_graphs", 0))


def _allows_tf32(device: torch.device) -> bool:
    """Whether matrix products may use TF32. Since torch 2.9, reading the old setting fails once the new one is set."""
    matmul = torch.backends.cuda.matmul
    asked = matmul.fp32_precision == "tf32" if hasattr(matmul, "fp32_precision") else matmul.allow_tf32
    return bool(asked) and torch.cuda.get_device_capability(device) >= (8, 0)


def _count(weights: Iterable[torch.Tensor]) -> int:
    return sum(weight.numel() for weight in weights if not isinstance(weight, nn.UninitializedParameter))


def _name(model: nn.Module) -> str:
    while len(model._modules) == 1 and next(iter(model._modules)) in _WRAPPERS:
        model = next(model.children())
    return type(model).__name__


def _peak_ram_mib() -> float:
    # Linux's ru_maxrss would include the peak of the process that started this one.
    with suppress(OSError, StopIteration), open("/proc/self/status", "rb") as status:
        return int(next(line for line in status if line.startswith(b"VmHWM")).split()[1]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 1024)
