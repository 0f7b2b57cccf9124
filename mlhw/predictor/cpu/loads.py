"""Sort traced operators into the kinds of kernel that a CPU runs, and count what each kind's time depends on.

The CPU probe counts its own layers with the same functions, so a cost that it finds means the same here.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple

from mlhw.predictor.operators import round_up
from mlhw.predictor.profiles import PRODUCTS, Op

FLOAT_BYTES = 4
# The first word that an operator's name holds gives its kind. Any other is elementwise.
_KIND_BY_WORD = (
    ("layer_norm", "layer_norm"), ("rms_norm", "layer_norm"), ("softmax", "softmax"), ("group_norm", "group_norm"),
    ("pool", "pool"), ("upsample", "pool"), ("hardtanh", "clamp"), ("hardswish", "clamp"), ("hardsigmoid", "clamp"),
    ("relu", "elementwise"), ("gelu", "gelu"), ("silu", "silu"), ("elu", "elu"), ("mish", "elu"), ("softplus", "elu"),
)  # fmt: skip
_KIND_BY_NAME = {
    **dict.fromkeys(("tanh", "erf", "log", "sin", "cos"), "tanh"),
    **dict.fromkeys(("sigmoid", "exp", "glu", "glu_backward"), "sigmoid"),
    **dict.fromkeys(("sum", "mean", "amax", "linalg_vector_norm"), "sum"),
    **dict.fromkeys(("max", "min", "var", "std", "var_mean", "std_mean"), "search"),
    **dict.fromkeys(("embedding_dense_backward", "index", "index_put", "index_add", "gather", "scatter"), "index"),
    **dict.fromkeys(("im2col", "col2im", "unfold_backward", "scatter_add"), "index"),
}
_BY_DIRECTION = ("layer_norm", "softmax", "group_norm", "pool", "clamp", "gelu", "silu", "elu")
_BY_LAYOUT = ("pool", "group_norm")
# PyTorch has no fused GRU or plain RNN for a CPU. By gates: the elementwise calls of a time step, forward and backward.
_CALLS_A_STEP = {1: (1, 4), 3: (9, 19)}
_LSTM_GATES = 4
_STEM_CHANNELS = 3


class Load(NamedTuple):
    """What one call of a kernel does. Its time is the sum of each amount times its kind's cost for that amount."""

    kind: str
    bytes: float  # of activations and their gradients, read or written
    flops: float = 0
    weight_bytes: float = 0  # which a kernel may have to rearrange first
    pieces: float = 0  # that the kernel starts one by one: the planes of images, matrices, rows or time steps

    @property
    def moved_bytes(self) -> float:
        """What must come from memory, if it is not in the cache."""
        return self.bytes + self.weight_bytes

    @property
    def amounts(self) -> tuple[float, ...]:
        """The call itself, and then the fields."""
        return 1, self.bytes, self.flops, self.weight_bytes, self.pieces


Calls = list[tuple[Load, float]]


def loads_of(op: Op, batch: int, vector_floats: int, *, channels_last: bool) -> Calls:
    """The kernels behind one call of an operator that was traced by a GPU's rules, and how often each runs."""
    dims, name = op.dims_at(batch), op.name.removesuffix("_")
    moved = op.bytes_at(batch) * (2 if op.half else 1)
    layout = layout_name(channels_last=(channels_last or op.strided) and len(dims) >= 4)
    if name in PRODUCTS:
        return [(product(*dims), 1)]
    if name in ("convolution", "convolution_backward"):
        return [(convolution(dims, layout, vector_floats), 1)]
    if name.startswith("_scaled_dot_product"):
        return [(attention(dims, backward=op.backward), 1)]
    if name.startswith("recurrent"):
        return _recurrent(op, dims)
    if "batch_norm" in name:
        return [(batch_norm(dims, layout, backward=op.backward), 1)]
    if "max_pool" in name and "backward" not in name:
        return [(max_pool(prod(dims), pooled_values(op, batch), layout), 1)]
    if "max_pool" in name:
        return [(Load(f"max_pool {layout} backward", moved), 1)]
    if name == "native_dropout":
        size = prod(dims) * FLOAT_BYTES
        return [(Load("random", size), 1), (Load("elementwise", 2.5 * size), 2)]  # a mask, scaled and applied
    if name in ("bernoulli", "uniform", "normal", "rand", "rand_like", "randn", "randn_like"):
        return [(Load("random", prod(dims) * FLOAT_BYTES), 1)]
    if op.strided and name in ("clone", "copy"):
        return [(Load("transpose", moved), 1)]
    kind = _kind_of(name)
    rows = prod(dims[:-1]) if kind in ("layer_norm", "softmax") else 0
    if kind in _BY_DIRECTION:
        placed = f"{kind} {layout}" if kind in _BY_LAYOUT else kind
        kind = directed(placed, backward="backward" in name)
    return [(Load(kind, moved, pieces=rows), 1)]


@lru_cache(maxsize=1024)
def _kind_of(name: str) -> str:
    return _KIND_BY_NAME.get(name) or next((kind for word, kind in _KIND_BY_WORD if word in name), "elementwise")


def layout_name(*, channels_last: bool) -> str:
    return "nhwc" if channels_last else "nchw"


def directed(kind: str, *, backward: bool) -> str:
    return f"{kind} backward" if backward else kind


def product(matrices: int, m: int, n: int, k: int) -> Load:
    flops = 2.0 * matrices * m * n * k
    if matrices > 1:
        return Load("batched_matmul", FLOAT_BYTES * matrices * (m * k + k * n + m * n), flops, pieces=matrices)
    # The factors are packed before they are multiplied, and the result is only written.
    return Load("matmul", FLOAT_BYTES * m * n, flops, FLOAT_BYTES * (m + n) * k)


def convolution(dims: Sequence[int], layout: str, vector_floats: int) -> Load:
    """A convolution's load, from its `Op.dims`."""
    batch, inputs, outputs, groups, area, area_in, area_out, gradients = dims
    passes = max(1, gradients.bit_count())
    moved = FLOAT_BYTES * batch * (inputs * area_in + outputs * area_out) * passes
    weight_bytes = FLOAT_BYTES * inputs // groups * outputs * area * passes
    # A transposed convolution does its arithmetic at its input's size, which is the smaller.
    taps = 2.0 * passes * batch * min(area_in, area_out) * area
    width_in, width_out = inputs // groups, outputs // groups
    if groups > 1 and width_in == 1:
        flops = taps * outputs
        if area <= min(9, area_in):
            load = Load("depthwise", moved, flops, pieces=batch * outputs)
        else:
            # Past 3×3, or on a smaller map, oneDNN has no kernel for the weights' gradient, and takes each plane apart.
            load = Load("depthwise_wide", moved, flops, weight_bytes * batch if gradients else 0, batch * outputs)
    elif groups > 1:
        half = max(1, vector_floats // 2)
        load = Load(
            "grouped", moved, taps * groups * round_up(width_in, half) * round_up(width_out, half), weight_bytes
        )
    elif inputs <= _STEM_CHANNELS:
        load = Load("stem", moved, taps * inputs * round_up(outputs, vector_floats))
    else:
        flops = taps * round_up(inputs, vector_floats) * round_up(outputs, vector_floats)
        # Channels that fill no whole registers take slower kernels and copies.
        ragged = moved if inputs % vector_floats or outputs % vector_floats else 0
        load = Load("pointwise" if area == 1 else "conv", moved, flops, weight_bytes, ragged)
    return load._replace(kind=directed(f"{load.kind} {layout}", backward=gradients > 0))


def attention(dims: Sequence[int], *, backward: bool) -> Load:
    heads, queries, keys, width, _ = dims
    # Two products forward; backward recomputes one and adds four.
    flops = 2.0 * (5 if backward else 2) * heads * queries * keys * width
    moved = FLOAT_BYTES * heads * (queries + keys) * width * (4 if backward else 2)
    return Load(directed("attention", backward=backward), moved, flops, pieces=heads * queries * keys)


def batch_norm(shape: Sequence[int], layout: str, *, backward: bool) -> Load:
    if prod(shape[2:]) == 1:
        layout = "nhwc"  # with one place a sample, the channels lie side by side
    planes = prod(shape[:2]) if layout == "nchw" else 0
    moved = FLOAT_BYTES * prod(shape) * (3 if backward else 2)
    return Load(directed(f"batch_norm {layout}", backward=backward), moved, pieces=planes)


def pooled_values(pool: Op, batch: int) -> float:
    """How many values a max-pooling gives. Its bytes are its input's, its output's and those of an int64 for each."""
    width = 2 if pool.half else FLOAT_BYTES
    return max(1.0, (pool.bytes_at(batch) - width * prod(pool.dims_at(batch))) / (width + 8))


def max_pool(values: float, pooled: float, layout: str) -> Load:
    """The window is not traced. It is taken to be 3×3 where the map keeps its size, and else not to overlap."""
    comparisons = 9 * pooled if pooled > values / 2 else values
    return Load(f"max_pool {layout}", FLOAT_BYTES * (values + 3 * pooled), comparisons)


def lstm(batch: int, steps: int, width: int, hidden: int, *, backward: bool) -> Load:
    """One direction of one layer, which oneDNN runs as a single kernel."""
    weights = _LSTM_GATES * hidden * (width + hidden)
    moved = FLOAT_BYTES * batch * steps * hidden * (_LSTM_GATES + 2)
    flops = 2.0 * (2 if backward else 1) * batch * steps * weights
    return Load(directed("lstm", backward=backward), moved, flops, FLOAT_BYTES * weights, steps)


def _recurrent(op: Op, dims: Sequence[int]) -> Calls:
    batch, steps, first_width, hidden, layers, gates = dims
    # The layers' mean width in. Only the weights' size tells whether later ones read both directions.
    weights = op.fixed_bytes / (2 if op.half else FLOAT_BYTES) / (2 if op.backward else 1)
    width = max(1, min(round(weights / (layers * gates * hidden)) - hidden, max(first_width, 2 * hidden)))
    if gates == _LSTM_GATES:
        return [(lstm(batch, steps, width, hidden, backward=op.backward), layers)]
    state_bytes, wide, all_steps = FLOAT_BYTES * batch * hidden, gates * hidden, steps * layers
    calls: Calls = [(Load("elementwise", 3 * state_bytes), all_steps * _CALLS_A_STEP[gates][op.backward])]
    if not op.backward:
        calls += [(product(1, batch * steps, wide, width), layers), (product(1, batch, wide, hidden), all_steps)]
        return [
            *calls,
            (Load("tanh", 2 * state_bytes), all_steps),
            (Load("sigmoid", 2 * state_bytes * (gates - 1)), all_steps),
        ]
    calls += [(product(1, batch * steps, width, wide), layers), (product(1, wide, width, batch * steps), layers)]
    calls += [(product(1, batch, hidden, wide), all_steps), (product(1, wide, hidden, batch), all_steps)]
    return [*calls, (Load("elementwise", 3 * FLOAT_BYTES * wide * hidden), all_steps)]  # the weights' gradient adds up
