"""Measure the CPU's rates on a few small real layers. The predictor works out a model's time from them."""

import time
from collections.abc import Callable
from dataclasses import replace

import psutil
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset, TensorDataset

from mlhw.engine.memory import keep_freed_memory
from mlhw.machine.allotment import allowed_cpus
from mlhw.predictor.profiles import CpuRates

_BUDGET_S = 0.06
_QUIET_CORES = 0.3
_SHARED_BY_CORES = ("uncached", "fresh pages", "dropout")  # the memory bus, the kernel, and one random generator
_COSTS = ("call_s", "optimizer_call_s", "loader_row_s", "loader_image_s", "loader_value_s")
_LAYOUTS = {"nchw": torch.contiguous_format, "nhwc": torch.channels_last}
# Channels in, channels out, kernel, groups, pixels a side.
_CONVOLUTIONS = {
    "conv": (96, 96, 3, 1, 28),
    "conv_1x1": (256, 128, 1, 1, 28),
    "conv_stem": (3, 32, 3, 1, 96),
    "depthwise": (96, 96, 3, 96, 28),
}


def measure_cpu(threads: int) -> CpuRates:
    """Measure the CPU's rates on this many threads, in about three seconds."""
    torch.set_num_threads(threads)
    started, others_before_s = time.perf_counter(), _others_s()
    rates = _measure(threads)
    other_cores = (_others_s() - others_before_s) / (time.perf_counter() - started)
    if other_cores <= max(0, len(allowed_cpus()) - threads) + _QUIET_CORES:
        return rates
    if threads > 1:
        # Threads that wait for one another on busy cores can take a hundred times as long. One alone hardly suffers.
        torch.set_num_threads(1)
        rates = _best_of(rates, _measure(1))
    return replace(rates, disturbed=True)


def _best_of(together: CpuRates, alone: CpuRates) -> CpuRates:
    """Each rate as measured on all the threads, or as one thread's times their number, whichever is higher."""

    def faster(all_threads: dict[str, float], one: dict[str, float]) -> dict[str, float]:
        return {
            kind: max(rate, one[kind] * (1 if kind in _SHARED_BY_CORES else together.threads))
            for kind, rate in all_threads.items()
        }

    costs = {name: min(getattr(together, name), getattr(alone, name)) for name in _COSTS}
    return replace(
        together,
        peak_flops_per_s=max(together.peak_flops_per_s, alone.peak_flops_per_s * together.threads),
        flops_per_s=faster(together.flops_per_s, alone.flops_per_s),
        bytes_per_s=faster(together.bytes_per_s, alone.bytes_per_s),
        **costs,
    )


def _others_s() -> float:
    """CPU time that everything else has spent on the cores that this process may use."""
    allowed = set(allowed_cpus())
    cores = [core for index, core in enumerate(psutil.cpu_times(percpu=True)) if index in allowed]
    return sum(core.user + core.nice + core.system for core in cores) - time.process_time()


def _measure(threads: int) -> CpuRates:
    # More cores need more work to show what they can do.
    batch = 8 * max(1, min(threads, 32) // 2)
    flops_per_s, bytes_per_s = {}, {}
    # malloc maps fresh pages for every tensor this large, until it is told to keep them, as the tuned preset does.
    large = torch.ones(12 * 2**20)
    fresh_s = _best_s(lambda: large + large)
    keep_freed_memory()
    kept_s = _best_s(lambda: large + large)
    bytes_per_s["uncached"] = 3 * large.nbytes / kept_s
    bytes_per_s["fresh pages"] = large.nbytes / max(fresh_s - kept_s, kept_s / 100)
    square = torch.randn(1024, 1024)
    peak = 2 * 1024**3 / _best_s(lambda: square @ square)
    flops_per_s["matmul"] = 6 * 32 * batch * 768**2 / _layer_s(nn.Linear(768, 768), torch.randn(32 * batch, 768))
    heads = torch.randn(batch, 8, 128, 64)
    attention_s = _layer_s(lambda x: functional.scaled_dot_product_attention(x, x, x), heads)
    flops_per_s["attention"] = 14 * heads.numel() * 128 / attention_s
    for layout, memory_format in _LAYOUTS.items():
        for kind, (inputs, outputs, kernel, groups, side) in _CONVOLUTIONS.items():
            layer = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, groups=groups, bias=False)
            images = torch.randn(batch, inputs, side, side).contiguous(memory_format=memory_format)
            first = kind == "conv_stem"  # the first layer's input needs no gradient
            flops = (4 if first else 6) * batch * side**2 * layer.weight.numel()
            flops_per_s[f"{kind} {layout}"] = flops / _layer_s(layer, images, input_gradient=not first)
        maps = torch.randn(batch, 64, 48, 48).contiguous(memory_format=memory_format)
        bytes_per_s[f"batch_norm {layout}"] = 5 * maps.nbytes / _layer_s(nn.BatchNorm2d(64), maps)
        bytes_per_s[f"max_pool {layout}"] = 4.5 * maps.nbytes / _layer_s(nn.MaxPool2d(2), maps)
    rows = torch.randn(256 * batch, 512)
    bytes_per_s["softmax"] = 5 * rows.nbytes / _layer_s(lambda x: x.softmax(-1), rows)
    bytes_per_s["dropout"] = 4.5 * rows.nbytes / _layer_s(nn.Dropout(0.1), rows)
    bytes_per_s["cached"] = 3 * rows.nbytes / _best_s(lambda: rows + rows)
    call_s, optimizer_call_s = _call_costs()
    small_s, large_s = _loader_s(_Pictures(16)), _loader_s(_Pictures(96))
    value_s = max(0.0, large_s - small_s) / (3 * (96**2 - 16**2))
    return CpuRates(
        threads=threads,
        peak_flops_per_s=max(peak, flops_per_s["matmul"]),
        flops_per_s=flops_per_s,
        bytes_per_s=bytes_per_s,
        call_s=call_s,
        optimizer_call_s=optimizer_call_s,
        loader_row_s=_loader_s(TensorDataset(torch.randn(64, 64), torch.zeros(64))),
        loader_image_s=small_s,
        loader_value_s=value_s,
    )


def _best_s(action: Callable[[], object]) -> float:
    """The quickest of several calls after a warm-up, since other load can only slow one down."""
    action()
    times: list[float] = []
    while len(times) < 3 or sum(times) < _BUDGET_S:
        started = time.perf_counter()
        action()
        times.append(time.perf_counter() - started)
    return min(times)


def _layer_s(layer: Callable[[Tensor], Tensor], inputs: Tensor, *, input_gradient: bool = True) -> float:
    """The time of a layer's forward and backward pass."""
    inputs = inputs.detach().requires_grad_(input_gradient)
    gradient = torch.ones_like(layer(inputs))
    wanted = [inputs] if input_gradient else []
    if isinstance(layer, nn.Module):
        wanted += layer.parameters()
    return _best_s(lambda: torch.autograd.grad(layer(inputs), wanted, gradient))


def _call_costs() -> tuple[float, float]:
    """The overhead of one operator and of one optimizer call, on a network too small for its arithmetic to count."""
    model = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 8))
    inputs, labels = torch.randn(8, 8), torch.zeros(8, dtype=torch.int64)
    optimizer = torch.optim.Adam(model.parameters())

    def forward_and_backward() -> None:
        optimizer.zero_grad()
        functional.cross_entropy(model(inputs), labels).backward()

    # The tracer counts 20 operators in this step, and Adam has 7 for each of the 6 tensors.
    return _best_s(forward_and_backward) / 20, _best_s(optimizer.step) / 42


def _loader_s(samples: Dataset[tuple[Tensor, ...]]) -> float:
    loader = DataLoader(samples, batch_size=64, shuffle=True)
    return _best_s(lambda: list(loader)) / 64


class _Pictures(Dataset[tuple[Tensor, ...]]):
    """What torchvision's datasets do for each sample: array, to PIL image, to normalised tensor."""

    def __init__(self, side: int) -> None:
        from torchvision import transforms

        self._pixels = torch.zeros(side, side, 3, dtype=torch.uint8).numpy()
        self._label = torch.tensor(0)
        self._convert = transforms.Compose([transforms.ToTensor(), transforms.Normalize((0.5,), (0.5,))])

    def __len__(self) -> int:
        return 64

    def __getitem__(self, index: int) -> tuple[Tensor, ...]:
        return self._convert(Image.fromarray(self._pixels)), self._label
