"""Make torch.cuda answer as if this machine had one current NVIDIA GPU, with more memory than any script asks for."""

from __future__ import annotations

from abc import ABCMeta
from collections import defaultdict
from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any

import torch
import torch.utils._device

from mlhw.engine.trace.shapes import META

CUDA = torch.device("cuda", 0)
_NAME = "mlhw stand-in GPU"
_MEMORY_BYTES = 2**40
# Libraries choose their kernels by these. They are made up, to be those of a card of the A100's generation.
_PROPERTIES = SimpleNamespace(
    name=_NAME, major=8, minor=0, total_memory=_MEMORY_BYTES, multi_processor_count=108, warp_size=32,
    memory_clock_rate=1_200_000, memory_bus_width=5120,
)  # fmt: skip
_TYPES = {
    "Float": torch.float32, "Double": torch.float64, "Half": torch.float16, "BFloat16": torch.bfloat16,
    "Long": torch.int64, "Int": torch.int32, "Byte": torch.uint8, "Bool": torch.bool,
}  # fmt: skip
_DO_NOTHING = (
    "_lazy_init", "empty_cache", "init", "ipc_collect", "manual_seed", "manual_seed_all", "reset_max_memory_allocated",
    "reset_max_memory_cached", "reset_accumulated_memory_stats", "reset_peak_memory_stats", "seed", "seed_all",
    "set_device", "set_device_index", "set_per_process_memory_fraction", "set_rng_state", "set_rng_state_all",
    "set_stream", "synchronize",
)  # fmt: skip
_ZERO = (
    "current_device", "current_device_index", "initial_seed", "max_memory_allocated", "max_memory_cached",
    "max_memory_reserved", "memory_allocated", "memory_cached", "memory_reserved", "utilization",
)  # fmt: skip


class _Done:
    """A stream or an event whose work is always done."""

    def __init__(self, *_: Any, **__: Any) -> None:
        self.device = CUDA

    def _itself(self, *_: Any, **__: Any) -> _Done:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def is_capturing(self) -> bool:
        return False

    def elapsed_time(self, _other: Any) -> float:
        return 1.0

    __enter__ = query = record = record_event = synchronize = wait = wait_event = wait_stream = _itself


class TypedTensor:
    """Stands for a class such as torch.cuda.FloatTensor."""

    def __init__(self, name: str) -> None:
        self.dtype, self._on_cpu = _TYPES[name], getattr(torch, f"{name}Tensor")

    def __call__(self, *args: Any) -> Any:
        return self._on_cpu(*args).to(CUDA)

    def __instancecheck__(self, value: Any) -> bool:
        return isinstance(value, torch.Tensor) and value.is_cuda and value.dtype == self.dtype


def is_cuda(device: Any) -> bool:
    """Whether an argument names a GPU."""
    if isinstance(device, torch.device):
        return device.type == "cuda"
    return type(device) is int or (isinstance(device, str) and device.startswith("cuda"))


def pretend() -> None:
    state = torch.zeros(16, dtype=torch.uint8)
    answers: dict[str, Any] = {
        **dict.fromkeys(_DO_NOTHING),
        **dict.fromkeys(_ZERO, 0),
        **dict.fromkeys(("is_available", "is_bf16_supported", "is_tf32_supported"), True),
        **dict.fromkeys(("current_stream", "default_stream"), _Done()),
        **dict.fromkeys(("mem_get_info", "get_memory_info"), (_MEMORY_BYTES, _MEMORY_BYTES)),
        **dict.fromkeys(("stream", "device_index"), nullcontext()),
        "current_accelerator": torch.device("cuda"),
        "device_count": 1,
        "get_device_capability": (_PROPERTIES.major, _PROPERTIES.minor),
        "get_device_name": _NAME,
        "get_device_properties": _PROPERTIES,
        "get_rng_state": state,
        "get_rng_state_all": [state],
        "is_current_stream_capturing": False,
        "memory_stats": defaultdict(int),
        "memory_summary": "",
    }
    modules = [torch.cuda, torch.cuda.random, torch.cuda.memory, getattr(torch, "accelerator", None)]
    for name, answer in answers.items():
        for module in modules:
            if hasattr(module, name):
                setattr(module, name, _answering(answer))
    for name in ("Stream", "Event", "device", "device_of"):
        stand_in = type(name, (_Done,), {})
        for base in getattr(torch.cuda, name).__bases__:
            if isinstance(base, ABCMeta):  # older releases check for it
                base.register(stand_in)
        setattr(torch.cuda, name, stand_in)
    for name in _TYPES:
        setattr(torch.cuda, f"{name}Tensor", TypedTensor(name))
    for name in ("range_push", "range_pop", "mark"):
        setattr(torch.cuda.nvtx, name, _answering(0))
    _replace_what_calls_the_driver()


def _answering(answer: Any) -> Any:
    return lambda *_, **__: answer


def _replace_what_calls_the_driver() -> None:
    patched: Any = torch
    generator, start_context = torch.Generator, torch.utils._device.DeviceContext.__init__

    class AnyGenerator(type(generator)):  # type: ignore[misc]
        def __call__(cls, device: Any = "cpu") -> torch.Generator:
            return generator("cpu" if is_cuda(device) else device)

        def __instancecheck__(cls, value: Any) -> bool:
            return isinstance(value, generator)

    patched.Generator = AnyGenerator("Generator", (generator,), {})
    patched.utils._device.DeviceContext.__init__ = lambda context, device: start_context(
        context, META if is_cuda(device) else device
    )
    patched.nn.RNNBase.flatten_parameters = _answering(None)
    patched.nn.DataParallel.forward = lambda wrapper, *args, **kwargs: wrapper.module(*args, **kwargs)
    patched.backends.cudnn.version = _answering(90100)
