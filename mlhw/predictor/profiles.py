"""What one step of a model does, independent of any device: its operators and its tensors.

A profile is traced once for a model and an input size. Batch size, optimizer, accumulation,
checkpointing and cast weights all follow from it by arithmetic (see `prediction.py`).
"""

import json
import lzma
from dataclasses import asdict, dataclass, fields
from itertools import pairwise
from math import isqrt
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mlhw.predictor.job import Variant

# Raise this when the tracer or the file changes meaning: cached profiles are then traced again.
FORMAT = 1
DEFAULT_SEQ_LEN = 512
PRODUCTS = ("mm", "addmm", "bmm", "baddbmm")  # the operators that multiply matrices

Ints = NDArray[np.int64]
ACTIVATION, GRADIENT, WORKSPACE = range(3)


ALL_VARIANTS = tuple(
    Variant(training, autocast, eager)
    for training in (True, False)
    for autocast in (False, True)
    for eager in (False, True)
)


def role_of(*, gradient: bool, workspace: bool) -> int:
    if workspace:
        return WORKSPACE
    return GRADIENT if gradient else ACTIVATION


class Subject(NamedTuple):
    """What a profile is of. Whatever is None is left to the model."""

    model: str
    input_shape: tuple[int, ...] | None = None
    n_classes: int | None = None
    image_size: int | None = None
    seq_len: int | None = None


class Op(NamedTuple):
    """Identical calls of one ATen operator. A negative dimension is that much for each sample.

    `dims` holds, by family of operator:
      matrix product  (matrices, m, n, k)
      convolution     (batch, channels in, channels out, groups, kernel area, area in, area out,
                       gradients computed: 1 for the input's plus 2 for the weight's)
      attention       (batch x heads, queries, keys, head width, causal)
      recurrent       (batch, steps, width in, hidden width, layers x directions, gates)
      anything else   the shape of its first tensor
    """

    name: str
    backward: bool
    half: bool
    strided: bool  # its tensors are not laid out alike, so a kernel cannot read them as one flat run
    dims: tuple[float, ...]
    fixed_bytes: int
    sample_bytes: int
    calls: int

    def dims_at(self, batch: int) -> list[int]:
        return [int(size) if size >= 0 else max(1, round(-size * batch)) for size in self.dims]

    def bytes_at(self, batch: int) -> int:
        """The bytes that one call reads and writes."""
        return self.fixed_bytes + self.sample_bytes * batch


@dataclass(frozen=True, eq=False)
class Tensors:
    """Every allocation of a step, in order, one array a column. Time counts operators."""

    size_bytes: Ints  # at a batch of one
    batch_power: Ints  # the size is multiplied by the batch size to this power
    is_float32: Ints
    role: Ints  # ACTIVATION, GRADIENT (a parameter's, which outlives the step) or WORKSPACE (a convolution's scratch)
    born: Ints
    last_forward_use: Ints
    freed: Ints


@dataclass(frozen=True, eq=False)
class Pass:
    """One traced step: forward, and for training the loss and backward. No optimizer."""

    ops: tuple[Op, ...]
    views: int  # operators that cost the host a call and the device nothing
    tensors: Tensors
    forward_end: int
    blocks: tuple[tuple[int, int], ...]  # start and end times of the repeated blocks that checkpointing would recompute
    once: tuple[Op, ...] = ()  # what a script does once a step, however many parts it has, such as clipping gradients

    def checkpoint_segments(self) -> tuple[tuple[int, int], ...]:
        """The model's repeated blocks or, where it has none, about √n equal runs of its n operators."""
        if len(self.blocks) > 1 and sum(end - start for start, end in self.blocks) > self.forward_end / 2:
            return self.blocks
        edges = np.linspace(0, self.forward_end, max(2, isqrt(self.forward_end)) + 1).astype(int).tolist()
        return tuple(pairwise(edges))


class WeightGroup(NamedTuple):
    """The trained or the frozen weights of one type."""

    dtype: str  # torch's name, or "4 bits"
    trained: bool
    parameters: int
    size_bytes: int


@dataclass(frozen=True)
class ScriptFacts:
    """What the trace of a user's script found, where a named model leaves it to the job."""

    batch_size: int | None  # samples in one step, over all its parts. None if no input showed it
    accumulation: int
    has_loader: bool  # or else the batch is read from the shape of the model's input
    samples: int | None  # in one epoch
    precision: str
    tf32: str
    optimizer: str  # the job's optimizer that is nearest to its own
    optimizer_names: tuple[str, ...]
    fused_optimizer: bool
    optimizer_states: float  # their bytes, over those of the trained weights
    trainable_bytes: int
    frozen_bytes: int
    checkpointing: bool  # its passes already hold the recomputation
    copies_input: bool
    scales: bool  # its passes hold for another batch size
    other_precision: bool  # it was also traced with autocast switched the other way
    one_backward: bool  # in each pass, so that the effect of checkpointing can be worked out
    compiled: bool = False  # it was traced eagerly all the same
    cuda_graphs: bool = False

    @property
    def half_weights(self) -> bool:
        return self.precision in ("fp16", "bf16")


@dataclass(frozen=True, eq=False)
class ModelProfile:
    """A model at one input size. It compares by identity, so results can be cached on it."""

    model: str
    input_shape: tuple[int, ...]  # of one sample: (channels, height, width), (features,) or (tokens,)
    takes_tokens: bool
    parameter_sizes: tuple[tuple[int, int], ...]  # (elements, tensors of that size) of the trainable parameters
    frozen_parameters: int
    buffer_bytes: int
    uses_attention: bool
    passes: dict[Variant, Pass]
    notes: tuple[str, ...] = ()  # sentences on whatever makes this profile approximate
    script: ScriptFacts | None = None
    weight_groups: tuple[WeightGroup, ...] = ()  # empty where every weight is in float32
    uses_bfloat16: bool = False  # in its matrix products, whatever the job's precision
    recomputes: bool = False  # a model that has checkpointing built in, so that its passes hold the recomputation
    untraced_sample_bytes: int = 0  # what training may well take for each sample, beyond what was traced

    @property
    def trainable_parameters(self) -> int:
        return sum(size * count for size, count in self.parameter_sizes)

    @property
    def trainable_tensors(self) -> int:
        return sum(count for _, count in self.parameter_sizes)

    @property
    def parameters(self) -> int:
        return self.trainable_parameters + self.frozen_parameters

    @property
    def is_picture(self) -> bool:
        """Whether a textbook loader would pass each sample through PIL. Digits' 8×8 images are loaded as rows."""
        return len(self.input_shape) == 3 and min(self.input_shape[1:]) > 8

    @property
    def scales(self) -> bool:
        """Whether it holds for any batch size."""
        return self.script is None or self.script.scales

    @property
    def has_checkpointing(self) -> bool:
        """Whether the traced step itself recomputes its activations."""
        return self.recomputes or (self.script is not None and self.script.checkpointing)

    def has(self, variant: Variant) -> bool:
        return self._canonical(variant) in self.passes

    def pass_for(self, variant: Variant) -> Pass:
        return self.passes[self._canonical(variant)]

    def _canonical(self, variant: Variant) -> Variant:
        return variant if self.uses_attention else variant._replace(eager_attention=False)


@dataclass(frozen=True)
class CpuRates:
    """What work costs on this machine's CPU in float32, from a few seconds of timing small layers."""

    threads: int
    vector_floats: int  # in one register, to whole multiples of which convolutions pad their channels
    has_compiler: bool  # for the tuned preset's C kernels
    costs_s: dict[str, list[float]]  # by kind of kernel: the seconds for each of a `Load`'s amounts
    streamed_bytes: list[int]  # rising amounts of memory in use,
    streamed_byte_s: list[float]  # and the time to read or write a byte among that many
    fresh_byte_s: float  # one thread's time to write a byte that malloc has just taken from the system
    call_s: float  # one operator on tiny tensors, with its share of Python and autograd
    loader_row_s: float  # a textbook loader's time for a row of a table,
    loader_image_s: float  # for an image,
    loader_value_s: float  # and for each value in an image
    disturbed: bool = False  # other work competed for the cores, so these are partly scaled from one thread


def dump_profile(profile: ModelProfile) -> bytes:
    """The profile as compressed JSON."""
    passes = [
        vars(step) | {"variant": variant, "tensors": _dump_tensors(step.tensors)}
        for variant, step in profile.passes.items()
    ]
    document = vars(profile) | {"format": FORMAT, "passes": passes}
    for field in fields(profile):
        if document[field.name] == field.default and field.name != "notes":
            del document[field.name]
    if profile.script:
        document["script"] = asdict(profile.script)
    return lzma.compress(json.dumps(document, separators=(",", ":")).encode(), preset=4)


def load_profile(content: bytes) -> ModelProfile:
    """Read what `dump_profile` wrote. Raises ValueError if it is damaged or of another format."""
    try:
        document = json.loads(lzma.decompress(content))
        if document.pop("format") != FORMAT:
            raise ValueError("the profile was written by another version of mlhw")
        document["passes"] = {Variant(*raw["variant"]): _load_pass(raw) for raw in document["passes"]}
        document["parameter_sizes"] = tuple(map(tuple, document["parameter_sizes"]))
        document["input_shape"] = tuple(document["input_shape"])
        document["notes"] = tuple(document["notes"])
        document["weight_groups"] = tuple(map(WeightGroup._make, document.get("weight_groups", ())))
        if facts := document.get("script"):
            document["script"] = ScriptFacts(**facts | {"optimizer_names": tuple(facts["optimizer_names"])})
        return ModelProfile(**document)
    except (lzma.LZMAError, EOFError, KeyError, TypeError) as error:
        raise ValueError(f"the profile is damaged: {error}") from error


def _dump_tensors(tensors: Tensors) -> dict[str, list[int]]:
    # Repeated layers give repeated differences, which compress several times better than times.
    return {name: np.diff(column, prepend=0).tolist() for name, column in vars(tensors).items()}


def _load_pass(raw: dict[str, Any]) -> Pass:
    columns = {name: np.cumsum(steps, dtype=np.int64) for name, steps in raw["tensors"].items()}
    return Pass(
        ops=_load_ops(raw["ops"]),
        views=raw["views"],
        tensors=Tensors(**columns),
        forward_end=raw["forward_end"],
        blocks=tuple(map(tuple, raw["blocks"])),
        once=_load_ops(raw.get("once", [])),
    )


def _load_ops(rows: list[list[Any]]) -> tuple[Op, ...]:
    return tuple(Op._make([*op[:4], tuple(op[4]), *op[5:]]) for op in rows)
