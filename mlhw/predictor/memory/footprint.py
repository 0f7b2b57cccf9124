"""The least RAM that a job takes, by arithmetic alone: quick enough to ask before every launch."""

import math
from typing import Any, NamedTuple

from mlhw import workloads
from mlhw.spec import RunSpec
from mlhw.workloads.dataset_info import DatasetInfo

FLOAT_BYTES = 4
_COPIES_OF_WEIGHTS = {"adam": 4, "adamw": 4, "sgd_momentum": 3, "sgd": 2}  # with the gradients


class Size(NamedTuple):
    parameters: int
    saved_bytes: int  # what one sample's float32 forward pass keeps for the backward one


class Footprint(NamedTuple):
    fixed_bytes: float
    sample_bytes: float  # for each sample that is on the device at once


def footprint(spec: RunSpec, data: DatasetInfo) -> Footprint:
    """A lower bound, so that nothing that would run is refused. The engine checks again with the real model."""
    values = math.prod(data.input_shape)
    if workloads.is_classical(spec.model):
        return Footprint(data.n_samples * values * FLOAT_BYTES, 0)
    held = 0 if data.streamed else data.n_samples * values * (1 if data.kind == "image" else FLOAT_BYTES)
    size = model_size(spec.model, data.input_shape, len(data.classes))
    if spec.device_kind == "cuda":  # only the fresh weights pass through RAM
        return Footprint(held + size.parameters * FLOAT_BYTES, 0)
    weights = size.parameters * FLOAT_BYTES * _COPIES_OF_WEIGHTS[spec.optimizer] * spec.nproc
    saved = 0 if spec.checkpointing else size.saved_bytes / (2 if spec.precision.startswith("amp") else 1)
    return Footprint(held + weights, max(saved, values * FLOAT_BYTES))


def model_size(model: str, input_shape: tuple[int, ...], n_classes: int | None) -> Size:
    """Zeros for a model that only building would tell about: timm's, the Hub's and the user's own."""
    family, _, rest = model.partition(":")
    if workloads.is_users_code(model):
        return Size(0, 0)
    if family == "mlp":
        widths = workloads.mlp_widths(model, input_shape, n_classes)
        return Size(workloads.mlp_parameters(widths), sum(widths[:-1]) * FLOAT_BYTES)
    if model == "smallcnn":
        channels, height, width = input_shape
        pooled = 64 * (height // 4) * (width // 4)
        # Each convolution's output is kept, and so is each pooling's.
        return Size(pooled * 128, ((channels + 32 + 8 + 16) * height * width + pooled) * FLOAT_BYTES)
    if model in ("lstm", "transformer"):
        steps = input_shape[1] if len(input_shape) == 3 else input_shape[0]
        return Size(0, steps * workloads.SEQUENCE_WIDTH * (2 if model == "lstm" else 24) * FLOAT_BYTES)
    if family == "torchvision":
        known = workloads.torchvision_models()[rest]
        pixels = math.prod(max(side, known.smallest) for side in input_shape[1:])
        return Size(known.parameters, known.saved_bytes_per_pixel * pixels)
    if family == "transformers" and len(input_shape) == 1:
        return _transformer_size(workloads.transformers_config(rest) or {}, input_shape[0])
    return Size(0, 0)


def _transformer_size(config: dict[str, Any], tokens: int) -> Size:
    def number(*names: str) -> int:
        return next((config[name] for name in names if isinstance(config.get(name), int)), 0)

    width, layers = number("hidden_size", "n_embd", "d_model"), number("num_hidden_layers", "n_layer", "num_layers")
    inner = number("intermediate_size", "n_inner", "ffn_dim", "d_ff") or 4 * width
    distinct = 1 if config.get("model_type") == "albert" else layers  # ALBERT's layers share their weights
    parameters = number("vocab_size") * (number("embedding_size") or width) + distinct * width * (4 * width + 2 * inner)
    return Size(parameters, tokens * layers * (8 * width + 2 * inner) * FLOAT_BYTES)
