"""What a model's name means: an entry of the registry, a member of a family such as timm:NAME, or the user's file."""

from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path

from mlhw.errors import InputError, unknown
from mlhw.workloads import hub, zoo
from mlhw.workloads.dataset_info import DataKind
from mlhw.workloads.mlp import mlp_widths, written_widths
from mlhw.workloads.registry import MODELS, REGISTRY, TABLES_OR_IMAGES, Model, Shape
from mlhw.workloads.users_code import check_factory, is_users_code, users_factory

SEQUENCE_LENGTH = 128  # where no data says otherwise
_PREFIXES = ("mlp:", "torchvision:", "timm:", "transformers:")


def model_info(name: str) -> Model:
    """What a model name means. Raises `InputError` with the nearest names."""
    if name in REGISTRY:
        return REGISTRY[name]
    if is_users_code(name):
        check_factory(name)
        return Model(name, Path(name).name, ("tabular", "image", "tokens"), "file")
    family, colon, rest = name.partition(":")
    if not colon:
        raise _unknown_model(name)
    if family == "mlp":
        written_widths(name)
        return Model(name, f"MLP {rest}", TABLES_OR_IMAGES, "mlp")
    if family == "torchvision":
        if rest not in zoo.torchvision_models():
            raise unknown("torchvision model", rest, zoo.torchvision_models())
        return Model(name, rest, ("image",), "torchvision")
    if family == "timm":
        if rest.partition(".")[0] not in zoo.timm_names():
            raise unknown("timm model", rest, zoo.timm_names())
        return Model(name, Path(rest).name, ("image",), "timm")
    if family == "transformers":
        return Model(name, Path(rest).name, _transformer_takes(rest), "transformers")
    raise unknown("model family", f"{family}:", _PREFIXES)


def with_absolute_path(model: str) -> str:
    """The name as another process, in another folder, must be given it."""
    if is_users_code(model):
        file, factory = users_factory(model)
        return f"{file.absolute()}:{factory}"
    family, _, rest = model.partition(":")
    if family == "transformers" and rest not in zoo.shipped_configs() and (config := zoo.config_file(rest)):
        return f"transformers:{config.absolute()}"
    return model


def own_input_shape(name: str, image_size: int | None = None, seq_len: int | None = None) -> Shape:
    """The shape of one sample for a model that is given no dataset."""
    model = model_info(name)
    if model.family == "mlp":
        return (mlp_widths(name, None, None)[0],)
    if image_size:
        channels = model.own_shape[0] if len(model.own_shape) == 3 else 3
        return (channels, image_size, image_size)
    if model.family == "file":
        raise InputError(f"The shape of a sample for {model.title} is unknown. Give --dataset or --image-size.")
    if model.family == "torchvision":
        side = zoo.torchvision_models()[model.name_in_family].image_size
        return (3, side, side)
    return (seq_len or SEQUENCE_LENGTH,) if model.takes[0] == "tokens" else model.own_shape


def _transformer_takes(name: str) -> tuple[DataKind, ...]:
    config = zoo.transformers_config(name) or {}
    if not config:
        with suppress(InputError):  # building the model says what is wrong, and a stored run's needs no network
            config = hub.hub_config(hub.HubModel(name))
    if "vocab_size" in config:
        return ("tokens",)
    if "image_size" in config or "num_channels" in config or "pretrained_cfg" in config:  # the last is timm's
        return ("image",)
    return ("tokens", "image")  # it is out of reach, or leaves both to the defaults of its model type


def _unknown_model(name: str) -> InputError:
    if name.endswith(".py"):
        return InputError(f"Name the function in {name} that builds the model, as in {name}:build_model.")
    prefixed = {short: f"torchvision:{short}" for short in zoo.torchvision_models()}
    prefixed |= {short: f"transformers:{short}" for short in zoo.shipped_configs()}
    near_prefixed = get_close_matches(name.lower(), prefixed, n=1, cutoff=0.75)
    if near_prefixed and not get_close_matches(name.lower(), MODELS, cutoff=0.8):
        return InputError(f"Unknown model {name!r}. Did you mean {prefixed[near_prefixed[0]]}?")
    return unknown("model", name, MODELS)
