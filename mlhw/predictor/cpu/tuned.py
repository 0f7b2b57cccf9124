"""The kernels that the tuned preset puts in place of PyTorch's when it replays a step. See `engine/capture/`."""

from collections.abc import Iterator, Sequence
from math import isqrt, prod
from typing import NamedTuple

from mlhw.predictor.cpu.loads import FLOAT_BYTES, Calls, Load, attention, pooled_values, product
from mlhw.predictor.profiles import PRODUCTS, Op

ONEDNN = "onednn_matmul"
# The engine's own limits.
_WORTH_TIMING, _WORTH_COMPILING = 2_000_000, 10_000_000  # multiplications
_SMALL_MAP_PLACES = 16
_MAX_WEIGHTS, _MAX_AREA = 600_000, 49
_CHANNEL_MULTIPLE = 16
_TAP_PLACES, _TAP_CHANNELS, _FEWEST_IDLE = 64, 16, 100_000
_KEYS_A_WIDTH = 4
_TINY_STEP_FLOPS, _MOST_JOINED_CALLS, _MOST_JOINED_VALUES = 2e8, 300, 2**15
_JOINED_KINDS = ("elementwise", "sum", "softmax", "softmax backward", "transpose")
_OWN_ARITHMETIC = 1.4  # mlhw's matrix product, as a multiple of the least that any kernel's arithmetic costs
_PASSED_BY_RELU = 0.5
_RELU = ("relu", "relu_", "threshold_backward")


class PooledConvolution(NamedTuple):
    """A convolution whose output is max-pooled, with at most a ReLU between."""

    convolution: Op
    pool: Op


def as_onednn(load: Load) -> Load | None:
    """A matrix product through oneDNN, if the engine would try that."""
    return load._replace(kind=ONEDNN) if load.kind == "matmul" and load.flops >= 2 * _WORTH_TIMING else None


def as_matrices(op: Op, batch: int) -> Calls | None:
    """A channels-last convolution over a few pixels as matrix products, if the engine would try that."""
    if not op.name.startswith("convolution"):
        return None
    samples, inputs, outputs, groups, area, area_in, area_out, gradients = op.dims_at(batch)
    rows = samples * area_out
    if groups > 1 or area_out > _SMALL_MAP_PLACES or rows * inputs * outputs * area < _WORTH_TIMING:
        return None
    live = _live_taps(area, area_in, area_out)
    width = inputs * live
    products = [] if gradients else [product(1, rows, outputs, width)]
    copied = 2 * (samples * area_in * inputs + rows * width)
    if gradients & 1:
        products.append(product(1, rows, width, outputs))
        copied *= 3
    if gradients & 2:
        products.append(product(1, outputs, width, rows))
    if live < area:
        copied += outputs * (4 * width + inputs * area) if gradients & 2 else 2 * outputs * width
    copies = 3 * len(products)
    gathering = Load("elementwise", FLOAT_BYTES * copied / copies)
    return [*((load._replace(kind=ONEDNN), 1) for load in products), (gathering, copies)]


def _live_taps(area: int, area_in: int, area_out: int) -> int:
    """How many positions of a filter meet a pixel anywhere. The others only ever meet padding."""
    return min(area, (isqrt(area_in) + isqrt(area_out) - 1) ** 2)


def as_own_products(op: Op, batch: int, *, channels_last: bool) -> Calls | None:
    """A product, short attention or a convolution over a small map in mlhw's C kernel, if the engine would try that."""
    dims = op.dims_at(batch)
    if op.name in PRODUCTS:
        load = product(*dims)
    elif op.name.startswith("_scaled_dot_product") and dims[2] <= _KEYS_A_WIDTH * dims[3]:
        load = attention(dims, backward=op.backward)
        kept = load._replace(bytes=load.bytes + 2 * FLOAT_BYTES * load.pieces)  # the probabilities, not made again
        load = kept._replace(flops=load.flops * 4 / 5) if op.backward else kept
    elif channels_last and _goes_by_taps(op, batch):
        samples, inputs, outputs, _, area, area_in, area_out, gradients = dims
        blocks = _meetings(isqrt(area), isqrt(area_in), isqrt(area_out)) ** 2 * max(1, gradients.bit_count())
        block = product(1, samples, outputs, inputs)
        load = Load("matmul", blocks * FLOAT_BYTES * samples * (inputs + outputs), blocks * block.flops)
    else:
        return None
    if load.flops < 2 * _WORTH_TIMING:
        return None
    return [(_in_own_kernel(load), 1)]


def _in_own_kernel(load: Load) -> Load:
    """It is not timed, as it would have to be built: its bytes cost what an elementwise kernel's do."""
    return Load("elementwise", load.moved_bytes, _OWN_ARITHMETIC * load.flops)


def _goes_by_taps(op: Op, batch: int) -> bool:
    if op.name not in ("convolution", "convolution_backward"):
        return False
    _, inputs, _, groups, _, area_in, area_out, _ = op.dims_at(batch)
    return groups == 1 and inputs >= _TAP_CHANNELS and area_out <= min(area_in, _TAP_PLACES)


def _meetings(kernel: int, side_in: int, side_out: int) -> int:
    """Along one side, how often a tap meets a pixel. The padding is taken to be half the kernel."""
    stride = round(side_in / side_out)
    places = (place * stride + tap - kernel // 2 for place in range(side_out) for tap in range(kernel))
    return sum(0 <= pixel < side_in for pixel in places)


def idle_weights(ops: Sequence[Op], batch: int) -> int:
    """The weights that a replay leaves out of the update, since they only ever meet padding."""
    total = 0
    for op in ops:
        if op.name == "convolution_backward" and _goes_by_taps(op, batch):
            _, inputs, outputs, _, area, area_in, area_out, gradients = op.dims_at(batch)
            idle = inputs * outputs * (area - _live_taps(area, area_in, area_out))
            if gradients & 2 and idle >= _FEWEST_IDLE:
                total += idle * op.calls
    return total


def is_joined(calls: Calls) -> bool:
    """Whether a step of these calls is so small that the engine joins them in C."""
    flops, count = sum(load.flops * count for load, count in calls), sum(count for _, count in calls)
    return flops < _TINY_STEP_FLOPS and count <= _MOST_JOINED_CALLS


def as_joined(load: Load) -> Load | None:
    """A call's work in a joined step, where the call itself costs nothing, or None if it stays PyTorch's."""
    if load.kind in ("matmul", "batched_matmul") and load.flops < 2 * _WORTH_TIMING:
        return _in_own_kernel(load)
    if load.kind in _JOINED_KINDS and load.bytes <= 3 * FLOAT_BYTES * _MOST_JOINED_VALUES:
        return Load("elementwise", load.bytes, load.flops)
    return None


def pooled_convolutions(ops: Sequence[Op], batch: int) -> Iterator[PooledConvolution]:
    """Those that the C kernels suit. A trace lists each operator where it was first called."""
    last = None
    for op in ops:
        if op.name == "convolution":
            last = op
        elif last and op.name == "max_pool2d_with_indices":
            samples, inputs, outputs, groups, area, _, area_out, _ = last.dims_at(batch)
            weights = inputs * outputs * area
            fits = groups == 1 and area <= _MAX_AREA and weights <= _MAX_WEIGHTS
            is_pooled = _map_of(op, batch) == (outputs, area_out)
            if fits and is_pooled and samples * area_out * weights >= _WORTH_COMPILING:
                yield PooledConvolution(last, op)
        elif op.name not in _RELU:
            last = None


def with_c_kernel(op: Op, chain: PooledConvolution, batch: int, usual: Calls) -> Calls | None:
    """What is left of an operator's `usual` loads once C kernels run the chain, or None if it is no part of it."""
    *geometry, _ = chain.convolution.dims_at(batch)
    _, inputs, outputs, _, area, _, area_out = geometry
    values, pooled = prod(chain.pool.dims_at(batch)), pooled_values(chain.pool, batch)
    fused = outputs % _CHANNEL_MULTIPLE == 0 and 4 * pooled == values
    if op.name == "convolution_backward" and op.dims[:-1] == chain.convolution.dims[:-1]:
        # Each pooled value that passed the ReLU meets one patch, which its int64 index finds.
        flops = 2 * int(op.dims[-1]).bit_count() * pooled * _PASSED_BY_RELU * inputs * area
        return [(Load("conv nhwc", 0, flops), 1), (Load("search", 8 * pooled), 1)]
    if op == chain.convolution and fused:
        ((load, _),) = usual
        return [(load._replace(bytes=load.bytes - FLOAT_BYTES * (values - 3 * pooled)), 1)]
    if op == chain.pool:
        return [] if fused else None
    if op.name in _RELU and _map_of(op, batch) == (outputs, area_out):
        return [] if fused or op.backward else [(Load("elementwise", 2 * FLOAT_BYTES * pooled), 1)]
    if op.name == "max_pool2d_with_indices_backward" and prod(op.dims_at(batch)) == pooled:
        return []
    return None


def _map_of(op: Op, batch: int) -> tuple[int, int]:
    """The channels and the area of an operator's first tensor."""
    shape = op.dims_at(batch)
    return prod(shape[1:2]), prod(shape[2:])
