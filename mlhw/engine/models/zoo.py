"""Published architectures from torchvision, timm and transformers, each imported only when asked for."""

import math
from typing import Any

from torch import nn

from mlhw import workloads
from mlhw.engine.models.adapters import fit_images, returning_logits
from mlhw.errors import InputError
from mlhw.workloads.hub import HubModel, hub_config

Shape = tuple[int, ...]


def from_torchvision(name: str, input_shape: Shape | None, n_classes: int | None) -> nn.Module:
    from torchvision.models import get_model

    known = workloads.torchvision_models()[name]
    input_shape = input_shape or (3, known.image_size, known.image_size)
    size = _at_least(input_shape, known.smallest)
    options: dict[str, Any] = {"num_classes": n_classes or 1000}
    if name.startswith("vit_"):
        patch = int(name.rpartition("_")[2])
        options["image_size"] = side = math.ceil(max(size) / patch) * patch
        size = (side, side)
    elif name == "maxvit_t":
        size = (known.image_size, known.image_size)  # its attention windows are laid out for this size alone
    elif name in ("inception_v3", "googlenet"):
        # The auxiliary heads need full-size images and a loss of their own.
        options.update(init_weights=True, aux_logits=n_classes is None and min(size) >= known.image_size)
    return fit_images(get_model(name, weights=None, **options), input_shape, size)


def from_timm(name: str, input_shape: Shape | None, n_classes: int | None) -> nn.Module:
    import timm

    options: dict[str, Any] = {} if n_classes is None else {"num_classes": n_classes}
    try:
        published = timm.get_pretrained_cfg(name)
    except RuntimeError as error:  # a tag after the dot that the architecture does not have
        raise InputError(f"timm has no {name}: {error} Leave out what follows the dot.") from None
    network: nn.Module
    if input_shape is None or published is None:
        network = timm.create_model(name, pretrained=False, **options)
        return network if input_shape is None else fit_images(network, input_shape, _at_least(input_shape, 32))
    size: tuple[int, int] = published.input_size[1:]
    if not published.fixed_input_size:
        # Stems without padding shrink a small image to nothing.
        unpadded = any(part in name for part in ("inception", "xception", "nasnet"))
        size = _at_least(input_shape, (published.min_input_size or [96 if unpadded else 32])[-1])
    elif input_shape[1:] != size and input_shape[1] == input_shape[2] >= 64:
        try:
            network = timm.create_model(name, pretrained=False, img_size=input_shape[1], **options)
            return fit_images(network, input_shape, (input_shape[1], input_shape[2]))
        except (TypeError, AssertionError, ValueError):
            pass  # it can only be built for its own size
    return fit_images(timm.create_model(name, pretrained=False, **options), input_shape, size)


def from_transformers(name: str, input_shape: Shape | None, n_classes: int | None) -> nn.Module:
    import transformers

    config = _configuration(name)
    network: nn.Module
    try:
        if n_classes is None:
            head = getattr(transformers, (config.architectures or [""])[0], None)
            if isinstance(head, type) and issubclass(head, transformers.PreTrainedModel):
                network = head(config)
            else:
                network = transformers.AutoModel.from_config(config, trust_remote_code=False)
            return network
        config.num_labels = n_classes
        if input_shape is not None and len(input_shape) == 3:
            network = transformers.AutoModelForImageClassification.from_config(config, trust_remote_code=False)
            side = getattr(config, "image_size", None)
            size = (side, side) if isinstance(side, int) else _at_least(input_shape, 32)
            return fit_images(returning_logits(network), input_shape, size)
        config.use_cache = False
        if getattr(config, "pad_token_id", None) is None and hasattr(config, "vocab_size"):
            config.pad_token_id = config.vocab_size - 1  # GPT-2 has none, and refuses a batch without one
        network = transformers.AutoModelForSequenceClassification.from_config(config, trust_remote_code=False)
        # Our sequences are never padded, and this check reads the batch back from the device at every step.
        vars(network.base_model)["warn_if_padding_and_no_attention_mask"] = lambda *_: None
        return returning_logits(network)
    except ValueError as error:
        raise InputError(f"transformers cannot build {name} for this data: {_first_line(error)}") from None


def _configuration(name: str) -> Any:
    from transformers import CONFIG_MAPPING, AutoConfig

    values = workloads.transformers_config(name)
    if values is not None and values["model_type"] not in CONFIG_MAPPING:
        raise InputError(
            f"The installed transformers has no model type {values['model_type']!r}, and code that comes with a "
            "configuration is never run. Upgrade transformers, or build the model in FILE.py:FACTORY."
        )
    if values is None:
        hub_config(HubModel(name))  # says why a model is out of reach, such as a licence to accept
    try:
        if values is None:
            config = AutoConfig.from_pretrained(name, trust_remote_code=False)
        else:
            config = CONFIG_MAPPING[values["model_type"]].from_dict(values)
    except Exception as error:  # the Hub's client and the validators raise many unrelated types
        raise InputError(f"The configuration {name} cannot be used: {_first_line(error)}") from None
    config.dtype = None  # that of the published weights; a run's precision is its own option
    config.return_dict = True
    return config


def _at_least(input_shape: Shape, pixels: int) -> tuple[int, int]:
    return max(input_shape[1], pixels), max(input_shape[2], pixels)


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
