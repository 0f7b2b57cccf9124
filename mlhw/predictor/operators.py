"""Sort a traced pass's operators into kinds, and count each one's arithmetic and bytes for a job."""

from functools import lru_cache
from math import ceil, prod
from typing import NamedTuple

from mlhw.predictor.job import Job, parameter_bytes
from mlhw.predictor.optimizers import update_of
from mlhw.predictor.profiles import PRODUCTS, ModelProfile, Op
from mlhw.predictor.weights import adds_checkpointing, casts_weights, mean_width, trainable_bytes

MATMULS = ("matmul", "batched_matmul", "attention", "recurrent")
CONVOLUTIONS = ("conv_1x1", "conv", "conv_3x3", "conv_stem", "conv_grouped", "conv_by_group")
DEPTHWISE = ("depthwise", "depthwise_5x5", "depthwise_large")

# The first word that an operator's name holds gives its kind.
_KIND_BY_WORD = (
    ("batch_norm", "batch_norm"), ("layer_norm", "layer_norm"), ("rms_norm", "layer_norm"),
    ("group_norm", "group_norm"), ("softmax", "softmax"), ("max_pool", "max_pool"), ("pool", "pool"),
    ("upsample", "pool"), ("im2col", "index"), ("col2im", "index"), ("unfold", "index"), ("index", "index"),
    ("embedding", "index"), ("gather", "index"), ("scatter", "index"), ("roll", "index"), ("_to_copy", "cast"),
    ("dropout", "dropout"), ("dequantize", "cast"),
)  # fmt: skip
_REDUCTIONS = {"sum", "mean", "var", "std", "var_mean", "std_mean", "amax", "max", "min", "linalg_vector_norm"}
_COPIES = {"cat", "stack", "constant_pad_nd", "slice_backward", "select_backward", "repeat"}


class Kernel(NamedTuple):
    """One kind of call at the job's batch size. Everything but `calls` is for a single call."""

    kind: str
    backward: bool
    half: bool
    channels_last: bool
    calls: float
    bytes: float
    flops: float = 0
    padded_flops: float = 0  # with each matrix rounded up to whole tiles
    tiles: float = 0  # pieces that can run side by side; 0 where there are always enough
    aligned: bool = True  # tensor cores want widths in multiples of 8
    launches: float = 1


class Work(NamedTuple):
    """All that one optimizer step asks of the device and the host."""

    kernels: tuple[Kernel, ...]
    views: float
    optimizer_tensors: int  # parameter tensors times the optimizer's operators
    input_bytes: float
    optimizer_loops: bool  # the host calls each of `optimizer_tensors` apart

    @property
    def flops(self) -> float:
        return sum(kernel.flops * kernel.calls for kernel in self.kernels)

    @property
    def launches(self) -> float:
        return sum(kernel.launches * kernel.calls for kernel in self.kernels)


def calls_in_a_step(profile: ModelProfile, job: Job) -> list[tuple[Op, float]]:
    """Each traced operator, and how often one optimizer step calls it, with accumulation and recomputation."""
    traced = profile.pass_for(job.variant)
    recomputed = 0.0
    if adds_checkpointing(profile, job):
        recomputed = sum(end - start for start, end in traced.checkpoint_segments()) / traced.forward_end
    calls = [(op, op.calls * job.parts * (1 if op.backward else 1 + recomputed)) for op in traced.ops]
    return [*calls, *((op, op.calls) for op in traced.once)]


@lru_cache(maxsize=256)
def work_of(profile: ModelProfile, job: Job) -> Work:
    traced, calls = profile.pass_for(job.variant), calls_in_a_step(profile, job)
    size, parts = job.part_size, job.parts
    cast = casts_weights(profile, job)
    kernels = [_kernel(op, job, size, count, cast=cast) for op, count in calls]
    biases = [_bias(op, kernel, size) for (op, _), kernel in zip(calls, kernels, strict=True)]
    kernels += [bias for bias in biases if bias]
    tensors = profile.trainable_tensors
    trained_bytes = trainable_bytes(profile, job)
    update = update_of(job.optimizer if job.training else "none", mean_width(profile, job), fused=job.fused_optimizer)
    if parts > 1:
        each = 3 * trained_bytes / tensors
        kernels.append(Kernel("elementwise", True, job.half_weights, False, tensors * (parts - 1), each))
    if update.kernels:
        each = profile.trainable_parameters * update.element_bytes / update.kernels
        kernels.append(Kernel("optimizer", True, job.half_weights, False, update.kernels, each))
    input_bytes = job.batch_size * prod(profile.input_shape) * (8 if profile.takes_tokens else parameter_bytes(job))
    loops = update.one_by_one or job.torch_release < (2, 0)  # the foreach optimizers came with torch 2
    return Work(tuple(kernels), traced.views * parts, tensors * update.kernels, input_bytes, loops)


def _kernel(op: Op, job: Job, batch: int, calls: float, *, cast: bool) -> Kernel:
    dims = op.dims_at(batch)
    moved = op.bytes_at(batch) / (2 if cast and not op.half else 1)
    channels_last = op.strided or job.memory_format == "nhwc"
    base = Kernel(_memory_kind(op.name, op.strided), op.backward, op.half or cast, channels_last, calls, moved)
    if op.name in PRODUCTS:
        return _product(base, "matmul" if dims[0] == 1 else "batched_matmul", *dims)
    if op.name in ("convolution", "convolution_backward"):
        return _convolution(base, *dims)
    if op.name.startswith("_scaled_dot_product"):
        heads, queries, keys, width, causal = dims
        # Two products forward; backward recomputes one and adds four.
        products = (5 if op.backward else 2) * (0.5 if causal else 1)
        flops = 2 * products * heads * queries * keys * width
        padded = 2 * products * heads * round_up(queries, 64) * round_up(keys, 64) * round_up(width, 32)
        return base._replace(
            kind="attention", flops=flops, padded_flops=padded, tiles=heads * round_up(queries, 64) / 64
        )
    if op.name.startswith("recurrent"):
        samples, steps, width, hidden, layers, gates = dims
        # Time steps cannot overlap, so each is a small product and a gate kernel of its own.
        one = _product(
            base, "recurrent", 1, samples, gates * hidden, hidden + (width + hidden * (layers - 1)) // layers
        )
        repeats = steps * layers * (2 if op.backward else 1)
        return one._replace(flops=one.flops * repeats, padded_flops=one.padded_flops * repeats, launches=2 * repeats)
    if base.kind == "batch_norm" and len(dims) > 2 and not channels_last:
        return base._replace(tiles=dims[1])
    if base.kind == "layer_norm" and dims[-1] < 256:
        return base._replace(kind="layer_norm_narrow")
    return base


def _bias(op: Op, kernel: Kernel, batch: int) -> Kernel | None:
    """The kernel for a convolution's bias, if it has one: cuDNN adds it forward, and sums it backward, apart."""
    if kernel.kind not in CONVOLUTIONS:
        return None
    samples, inputs, outputs, groups, area, _, area_out, gradients = op.dims_at(batch)
    weight_bytes = inputs // groups * outputs * area * (2 if op.half else 4)
    if op.fixed_bytes <= weight_bytes * (2 if gradients & 2 else 1):
        return None
    output_bytes = samples * outputs * area_out * (2 if kernel.half else 4)
    kind, moved = ("reduction", output_bytes) if op.backward else ("strided", 2 * output_bytes)
    return Kernel(kind, op.backward, kernel.half, kernel.channels_last, kernel.calls, moved)


@lru_cache(maxsize=1024)
def _memory_kind(name: str, strided: bool) -> str:
    if name in _REDUCTIONS:
        return "reduction"
    if name in _COPIES:
        return "copy"
    if strided and name in ("clone", "copy_"):
        return "transpose"
    return next((kind for word, kind in _KIND_BY_WORD if word in name), "strided" if strided else "elementwise")


def _product(base: Kernel, kind: str, matrices: int, m: int, n: int, k: int) -> Kernel:
    # A long inner dimension is split among tiles too.
    tiles = matrices * (round_up(m, 128) / 128) * (round_up(n, 128) / 128) * max(1, k / 2048)
    return base._replace(
        kind=kind,
        flops=2.0 * matrices * m * n * k,
        padded_flops=2.0 * matrices * round_up(m, 64) * round_up(n, 64) * round_up(k, 32),
        tiles=tiles,
        aligned=n % 8 == 0 and (k % 8 == 0 or (kind == "matmul" and m % 8 == 0 and base.backward)),
    )


def _convolution(base: Kernel, *dims: int) -> Kernel:
    batch, inputs, outputs, groups, area, area_in, area_out, gradients = dims
    passes = max(1, gradients.bit_count())
    # A transposed convolution does its arithmetic at its input's size, which is the smaller.
    positions = batch * min(area_in, area_out)
    inputs, outputs = inputs // groups, outputs // groups
    flops = 2.0 * passes * positions * groups * inputs * outputs * area
    if groups > 1 and inputs == 1:
        return base._replace(kind=_depthwise_kind(area), flops=flops, launches=passes)
    if groups > 1:
        # cuDNN has kernels for a few group widths, and otherwise convolves each group apart.
        kind = "conv_grouped" if inputs == outputs and inputs in (4, 8, 16, 32) else "conv_by_group"
    elif inputs < 8:
        kind = "conv_stem"
    elif area == 1:
        kind = "conv_1x1"
    else:
        kind = "conv_3x3" if area == 9 and area_out >= area_in * 0.7 else "conv"
    padded = 2.0 * passes * groups * round_up(positions, 64) * round_up(outputs, 32 if groups > 1 else 64) * area
    return base._replace(
        kind=kind,
        bytes=base.bytes * (4 / 3 if passes == 2 else 1),  # each gradient's kernel reads the output's gradient
        flops=flops,
        padded_flops=padded * round_up(inputs, 4 if kind == "conv_stem" else 32),
        tiles=groups * (round_up(positions, 128) / 128) * (round_up(outputs, 128) / 128),
        aligned=kind == "conv_stem" or inputs % 8 == outputs % 8 == 0,
        launches=passes,
    )


def _depthwise_kind(kernel_area: int) -> str:
    if kernel_area <= 9:
        return "depthwise"
    return "depthwise_5x5" if kernel_area == 25 else "depthwise_large"


def round_up(size: int, multiple: int) -> int:
    """The size in whole tiles or registers of `multiple` elements, of which a kernel uses at least one."""
    return max(1, ceil(size / multiple)) * multiple
