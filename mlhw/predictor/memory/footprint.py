"""The least memory that a job takes, by arithmetic alone, and the batch that would fit instead.

A launch fills a `Footprint` from the model's name, and the engine from the real model. Neither needs a profile.
"""

import math
from typing import Any, NamedTuple

from mlhw import workloads
from mlhw.predictor.optimizers import OPTIMIZER_STATES
from mlhw.spec import RunSpec
from mlhw.workloads.dataset_info import DatasetInfo
from mlhw.workloads.mlp import mlp_parameters
from mlhw.workloads.registry import Shape, Size

MIB = 2**20
FLOAT_BYTES = 4
RUNTIME_MIB = 300  # Python with torch loaded
USABLE_RAM_SHARE = 0.7  # the rest is for the system, Python, and what the allocator wastes
ROOM_FOR_TRIALS = 3  # the tuned loop tries its faster paths only with this many times the memory that training needs
_BACKWARD_FACTOR = 1.5  # gradients in flight, workspaces and fragmentation, over what a forward pass keeps


class Footprint(NamedTuple):
    fixed_bytes: float  # weights, gradients, the optimizer's state and any data held
    sample_bytes: float = 0  # for each sample that is on the device at once

    def bytes_for(self, samples: int) -> float:
        return self.fixed_bytes + self.sample_bytes * samples

    def samples_within(self, available_bytes: float, limit: int) -> int:
        """How many samples at once should fit, as a power of two up to `limit`. 0 if none would."""
        spare_bytes = available_bytes - self.fixed_bytes
        if spare_bytes < 0:
            return 0
        if self.sample_bytes:
            limit = min(limit, int(spare_bytes / (self.sample_bytes * _BACKWARD_FACTOR)))
        return largest_power_of_two(limit)


def largest_power_of_two(limit: int) -> int:
    """The largest power of two that is at most `limit`, or 0 if there is none."""
    return int(2 ** (limit.bit_length() - 1)) if limit >= 1 else 0


def copies_of_a_weight(optimizer: str) -> int:
    """Tensors of a trained weight's size: itself, its gradient and the optimizer's state."""
    return 2 + OPTIMIZER_STATES[optimizer]


def samples_at_once(spec: RunSpec) -> int:
    """The samples in one forward pass of one process."""
    return math.ceil(spec.batch_size / (spec.accumulation * spec.nproc))


def ram_footprint(spec: RunSpec, data: DatasetInfo) -> Footprint:
    """A lower bound on the RAM of all of a run's processes, so that nothing that would run is refused."""
    values = math.prod(data.input_shape)
    if workloads.is_classical(spec.model):
        return Footprint(data.n_samples * values * FLOAT_BYTES)
    held = 0 if data.streamed else data.n_samples * values * (1 if data.kind == "image" else FLOAT_BYTES)
    size = model_size(spec.model, data.input_shape, data.n_outputs)
    if spec.device_kind == "cuda":  # only the fresh weights pass through RAM
        return Footprint(held + size.parameters * FLOAT_BYTES)
    weights = size.parameters * FLOAT_BYTES * copies_of_a_weight(spec.optimizer) * spec.nproc
    saved = 0 if spec.checkpointing else size.saved_bytes / (2 if spec.precision.startswith("amp") else 1)
    return Footprint(held + weights, max(saved, values * FLOAT_BYTES))


def model_size(name: str, input_shape: Shape, n_classes: int | None) -> Size:
    """A lower bound on a network's size. It is zero where only building would tell: timm, the Hub, a user's file."""
    model = workloads.model_info(name)
    if model.least_size:
        return model.least_size(input_shape)
    if model.family == "mlp":
        widths = workloads.mlp_widths(name, input_shape, n_classes)
        return Size(mlp_parameters(widths), sum(widths[:-1]) * FLOAT_BYTES)
    if model.family == "torchvision":
        known = workloads.torchvision_models()[model.name_in_family]
        pixels = math.prod(max(side, known.smallest) for side in input_shape[1:])
        return Size(known.parameters, known.saved_bytes_per_pixel * pixels)
    if model.family == "transformers" and len(input_shape) == 1:
        return _transformer_size(workloads.transformers_config(model.name_in_family) or {}, input_shape[0])
    return Size()


def _transformer_size(config: dict[str, Any], tokens: int) -> Size:
    def number(*names: str) -> int:
        return next((config[name] for name in names if isinstance(config.get(name), int)), 0)

    width, layers = number("hidden_size", "n_embd", "d_model"), number("num_hidden_layers", "n_layer", "num_layers")
    inner = number("intermediate_size", "n_inner", "ffn_dim", "d_ff") or 4 * width
    distinct = 1 if config.get("model_type") == "albert" else layers  # ALBERT's layers share their weights
    parameters = number("vocab_size") * (number("embedding_size") or width) + distinct * width * (4 * width + 2 * inner)
    return Size(parameters, tokens * layers * (8 * width + 2 * inner) * FLOAT_BYTES)
