"""From a model's name to a module with fresh weights. Nothing here downloads weights."""

from torch import nn

from mlhw import workloads
from mlhw.engine.models import builtin, users, zoo
from mlhw.engine.models.adapters import Resized
from mlhw.errors import InputError


def build(name: str, input_shape: tuple[int, ...] | None = None, n_classes: int | None = None) -> nn.Module:
    """The named model, on torch's default device, for samples of `input_shape`.

    With `n_classes` it is a classifier that maps a batch to one tensor of logits. Without, it keeps the head that it
    was published with: 1,000 classes and any auxiliary outputs, or a transformers configuration's `architectures`.
    """
    workloads.require_package(name)
    model = workloads.model_info(name)
    if model.classical:
        raise InputError(f"{model.title} is a scikit-learn model, not a network.")
    if model.family == "file":
        return users.from_factory(name, input_shape, n_classes)
    if model.family == "mlp":
        return builtin.mlp(workloads.mlp_widths(name, input_shape, n_classes))
    if model.family == "transformers":
        return zoo.from_transformers(model.name_in_family, input_shape, n_classes)
    if model.takes == ("image",) and input_shape is not None and len(input_shape) != 3:
        raise InputError(f"{model.title} takes images (channels, height, width), not samples of shape {input_shape}.")
    if model.builder:
        builder = getattr(builtin, model.builder)
        network: nn.Module = builder(input_shape or workloads.own_input_shape(name), n_classes or 10)
        return network
    if model.family == "timm":
        return zoo.from_timm(model.name_in_family, input_shape, n_classes)
    return zoo.from_torchvision(model.name_in_family, input_shape, n_classes)


def notes_on(model: nn.Module) -> tuple[str, ...]:
    """Sentences on how the data was changed to suit a model that `build` returned."""
    return model.notes if isinstance(model, Resized) else ()
