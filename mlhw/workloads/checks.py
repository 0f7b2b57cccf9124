"""Whether a model can train on a dataset."""

import re

from mlhw.errors import InputError
from mlhw.spec import RunSpec
from mlhw.workloads import zoo
from mlhw.workloads.dataset_info import DatasetInfo
from mlhw.workloads.mlp import mlp_widths
from mlhw.workloads.names import model_info
from mlhw.workloads.registry import MODELS, Model

_KINDS = {"tabular": "tables", "image": "images", "tokens": "tokens"}
_NUMBER = re.compile(r"-?\d+(\.\d+)?")


def models_for(data: DatasetInfo) -> list[Model]:
    """The models in forms that can train on this data, with what is installed."""
    installed = [model for model in MODELS.values() if not zoo.missing_package(model.name)]
    suited = [model for model in installed if data.kind in model.takes and not (model.classical and data.streamed)]
    return [model for model in suited if _learns(model, data) or _could_be_quantity(data)]


def check_pair(spec: RunSpec, data: DatasetInfo) -> None:
    """Raise `InputError` unless the spec's model can train on this data, on the spec's device."""
    zoo.require_package(spec.model)
    model = model_info(spec.model)
    if data.kind not in model.takes:
        others = ", ".join([other.name for other in models_for(data)][:4])
        raise InputError(
            f"{model.title} learns from {' or '.join(_KINDS[kind] for kind in model.takes)}, and {data.name} is "
            f"{data.kind} data. Choose another dataset, or a model such as {others}."
        )
    if not _learns(model, data):
        raise InputError(_other_target(model, data))
    if model.classical:
        _check_classical(spec, model, data)
    elif model.family == "mlp":
        mlp_widths(spec.model, data.input_shape, data.n_outputs)
    elif data.kind == "image" and min(data.input_shape[1:]) < model.smallest_px:
        size = f"{model.smallest_px}×{model.smallest_px} pixels"
        raise InputError(f"{model.title} needs images of at least {size}. Use mlp for {data.name}, or --image-size.")
    elif data.kind == "tokens":
        check_tokens(spec.model, data.input_shape[0], data.vocabulary or 0)


def check_tokens(name: str, length: int, vocabulary: int = 0) -> None:
    """Raise `InputError` for sequences that the model is known to have too few positions or tokens for."""
    model = model_info(name)
    config = zoo.transformers_config(model.name_in_family) if model.family == "transformers" else None
    known, longest = model.vocabulary, None
    if config:
        known, longest = config.get("vocab_size"), config.get("max_position_embeddings", config.get("n_positions"))
    title = model.title
    if isinstance(known, int) and vocabulary > known:
        raise InputError(f"{title} knows {known:,} tokens, and the data uses {vocabulary:,}. Raise its vocab_size.")
    if isinstance(longest, int) and length > longest:
        raise InputError(f"{title} reads up to {longest:,} tokens, not {length:,}. Use --seq-len {longest} or less.")


def _learns(model: Model, data: DatasetInfo) -> bool:
    return model.learns in ("both", "quantities" if data.is_regression else "classes")


def _could_be_quantity(data: DatasetInfo) -> bool:
    """Whether a table's classes are numbers, such as ratings, which a model of quantities then reads as one."""
    return data.kind == "tabular" and len(data.classes) > 2 and all(map(_NUMBER.fullmatch, data.classes))


def _other_target(model: Model, data: DatasetInfo) -> str:
    if data.is_regression:
        return (
            f"{model.title} tells classes apart, and the target of {data.name} is a quantity. "
            "Use --model linear, or a --target that holds classes."
        )
    return (
        f"{model.title} predicts a quantity, and {data.name} has {len(data.classes):,} classes. "
        "Use --model logistic, or a table whose --target holds numbers."
    )


def _check_classical(spec: RunSpec, model: Model, data: DatasetInfo) -> None:
    if spec.device != "cpu":
        raise InputError(f"{model.title} is a scikit-learn model, which runs on the CPU only. Use --device cpu.")
    if spec.task == "probe":
        raise InputError(f"{model.title} has no batches or epochs to probe. Fit it with `mlhw run`.")
    if data.streamed:
        raise InputError(
            f"{model.title} needs all its data in memory, and {data.name} is too large for that. "
            "Use a network, or a smaller --image-size."
        )
    for field in ("precision", "accumulation", "checkpointing", "nproc"):
        if getattr(spec, field) != RunSpec.model_fields[field].default:
            raise InputError(f"{model.title} is a scikit-learn model, so --{field} does not apply. Leave it out.")
