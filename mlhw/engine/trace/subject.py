"""From a model's name to its profile: build it, work out what it takes, and trace it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch import nn

from mlhw import workloads
from mlhw.engine import models
from mlhw.engine.models.users import UnknownArgumentError
from mlhw.engine.trace.pretrained import from_configs
from mlhw.engine.trace.step import build_weightless, profile_module
from mlhw.errors import InputError
from mlhw.predictor.job import Variant
from mlhw.predictor.profiles import ALL_VARIANTS, DEFAULT_SEQ_LEN, ModelProfile, Subject

Shape = tuple[int, ...]
_DEFAULT_IMAGE_SIZE = 224
_DEFAULT_CLASSES = 10


def trace_subject(subject: Subject, variants: Sequence[Variant] = ALL_VARIANTS) -> ModelProfile:
    """Raises `InputError` with the reason if the model cannot be built or traced."""
    shape = subject.input_shape
    notes: list[str] = []
    try:
        model, subject = _first_build(subject, notes)
        users = workloads.is_users_code(subject.model)
        if shape is None:
            own = _own_shape(model, subject)
            shape = _resized(own, subject, model)
            if shape != own or users:
                model = _built(subject, shape, notes)
            if users and shape != (subject.seq_len,):
                basis = "" if subject.image_size else ", from the model's first layer"
                notes.append(f"A sample is taken to be {'×'.join(map(str, shape))}{basis}.")
        takes_tokens = len(shape) == 1 and _embeds(model)
        if takes_tokens:
            _check_length(subject.model, getattr(model, "config", None), shape[0])
        profile = profile_module(
            subject.model,
            model,
            shape,
            takes_tokens=takes_tokens,
            variants=variants,
            users=users,
            classifies=bool(subject.n_classes),
        )
    except InputError:
        raise
    except (Exception, SystemExit) as error:  # a model's own code can raise anything
        size = f" for samples of {'×'.join(map(str, shape))}" if shape else ""
        reason = str(error).strip().partition("\n")[0][:300]
        raise InputError(
            f"{subject.model} cannot be traced{size}: {type(error).__name__}: {reason.rstrip('. ')}. Check the input "
            "size. A model whose shapes depend on its data cannot be traced without that data: give its training "
            "script to `mlhw advise --script`, or time it with `mlhw probe`."
        ) from error
    return replace(profile, notes=(*profile.notes, *dict.fromkeys(notes), *models.notes_on(model)))


def _built(subject: Subject, shape: Shape | None, notes: list[str]) -> nn.Module:
    with from_configs(notes):
        return build_weightless(lambda: models.build(subject.model, shape, subject.n_classes))


def _first_build(subject: Subject, notes: list[str]) -> tuple[nn.Module, Subject]:
    """The model, and the subject with any classes that had to be assumed for a user's factory, as `notes` then says."""
    try:
        return _built(subject, subject.input_shape, notes), subject
    except UnknownArgumentError as error:
        shape = subject.input_shape or _shape_asked_for(subject)
        if shape is None and "input_shape" in error.names:
            raise
        if "n_classes" in error.names:
            subject = subject._replace(n_classes=_DEFAULT_CLASSES)
            notes.append(f"The model is built for {_DEFAULT_CLASSES} classes. Give --classes for another number.")
        return _built(subject, shape, notes), subject


def _shape_asked_for(subject: Subject) -> Shape | None:
    if subject.image_size:
        return 3, subject.image_size, subject.image_size
    return (subject.seq_len,) if subject.seq_len else None


def _embeds(model: nn.Module) -> bool:
    return any(isinstance(module, nn.Embedding | nn.EmbeddingBag) for module in model.modules())


def _own_shape(model: nn.Module, subject: Subject) -> Shape:
    """The sample that a model was published for, or else what its first layer takes."""
    if published := getattr(model, "pretrained_cfg", {}).get("input_size"):
        return tuple(published)
    config: Any = getattr(model, "config", None)
    takes = getattr(model, "main_input_name", None)
    if takes == "input_ids":
        return (min(DEFAULT_SEQ_LEN, _longest(config) or DEFAULT_SEQ_LEN),)
    if takes == "pixel_values":
        side = getattr(config, "image_size", _DEFAULT_IMAGE_SIZE)
        return getattr(config, "num_channels", 3), *((side, side) if isinstance(side, int) else side)
    if takes is not None:
        raise InputError(f"{subject.model} takes {takes}, and only models of tokens or images can be traced.")
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):
            return layer.in_channels or 3, _DEFAULT_IMAGE_SIZE, _DEFAULT_IMAGE_SIZE
        if isinstance(layer, nn.Embedding):
            return (DEFAULT_SEQ_LEN,)
        if isinstance(layer, nn.RNNBase):
            return subject.seq_len or DEFAULT_SEQ_LEN, layer.input_size
        if isinstance(layer, nn.Linear) and layer.in_features:
            return (layer.in_features,)
    if subject.image_size:
        return 3, subject.image_size, subject.image_size
    raise InputError(f"It is not clear what {subject.model} takes as input. Give a dataset or an image size.")


def _resized(shape: Shape, subject: Subject, model: nn.Module) -> Shape:
    if len(shape) == 3 and subject.image_size:
        return shape[0], subject.image_size, subject.image_size
    if subject.image_size and workloads.is_users_code(subject.model):
        # A first layer that takes the flattened image tells how many channels it has.
        channels, rest = divmod(shape[0], subject.image_size**2)
        is_flattened = len(shape) == 1 and not rest and not _embeds(model)
        return channels if is_flattened else 3, subject.image_size, subject.image_size
    if len(shape) == 1 and subject.seq_len and _embeds(model):
        return (subject.seq_len,)
    return shape


def _longest(config: Any) -> int | None:
    longest = getattr(config, "max_position_embeddings", None)
    return longest if isinstance(longest, int) and longest > 0 else None


def _check_length(name: str, config: Any, tokens: int) -> None:
    """Meta tensors have no values, so a lookup past the end of the position table would go unnoticed."""
    rotary = any(getattr(config, field, None) for field in ("rope_parameters", "rope_theta"))
    if (longest := _longest(config)) and tokens > longest and not rotary:
        raise InputError(f"{name} reads up to {longest:,} tokens, not {tokens:,}. Use a shorter sequence.")
