"""Which models exist, and which data each can learn from. No torch, and no code of the user's is run."""

import ast
import json
import math
import re
from difflib import get_close_matches
from functools import cache
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from mlhw.errors import InputError, unknown
from mlhw.paths import bundled
from mlhw.spec import RunSpec
from mlhw.workloads.dataset_info import DataKind, DatasetInfo
from mlhw.workloads.titles import model_title

MAX_MLP_LAYERS = 1_000
MAX_MLP_PARAMETERS = 10_000_000_000
VOCABULARY = 1_000  # of `lstm` and `transformer`
SEQUENCE_WIDTH = 128  # of the same two
SEQUENCE_LENGTH = 128  # where no data says otherwise

_FLAT: tuple[DataKind, ...] = ("tabular", "image")
_KINDS = {"tabular": "tables", "image": "images", "tokens": "tokens"}
_FAMILIES = ("mlp", "torchvision", "timm", "transformers")
_SAME_CONFIG = {"bert-base-uncased": "bert-base", "bert-large-uncased": "bert-large"}


class ModelInfo(NamedTuple):
    name: str
    title: str
    takes: tuple[DataKind, ...]
    classical: bool = False


class TorchvisionModel(NamedTuple):
    image_size: int  # pixels a side, as published
    smallest: int  # the fewest pixels a side that it accepts
    parameters: int
    saved_bytes_per_pixel: int  # what a float32 forward pass keeps for the backward one


_TORCHVISION = "resnet18 resnet50 resnet152 vgg16 densenet121 mobilenet_v2 mobilenet_v3_small vit_b_16"
_CLASSICAL = ("logistic", "tree", "forest", "knn", "svm")
_OFFERED: dict[str, tuple[DataKind, ...]] = {
    "mlp": _FLAT,
    "smallcnn": ("image",),
    "lstm": ("tokens", "image"),
    "transformer": ("tokens", "image"),
    **{f"torchvision:{name}": ("image",) for name in _TORCHVISION.split()},
    "transformers:bert-base": ("tokens",),
    "transformers:gpt2": ("tokens",),
    **dict.fromkeys(_CLASSICAL, _FLAT),
}
# What forms offer. Any other name of a family works when typed.
MODELS = {name: ModelInfo(name, model_title(name), takes, name in _CLASSICAL) for name, takes in _OFFERED.items()}


def model_info(name: str) -> ModelInfo:
    """What a model name means. Raises `InputError` with the nearest names."""
    family, colon, rest = name.partition(":")
    if is_users_code(name):
        _check_factory(*users_factory(name))
        return ModelInfo(name, Path(name).name, ("tabular", "image", "tokens"))
    if not colon:
        if name not in MODELS:
            raise _unknown_model(name)
        return MODELS[name]
    takes: tuple[DataKind, ...] = ("image",)
    if family == "mlp":
        _written_widths(name)
        return ModelInfo(name, f"MLP {rest}", _FLAT)
    if family == "torchvision":
        if rest not in torchvision_models():
            raise unknown("torchvision model", rest, torchvision_models())
    elif family == "timm":
        if rest.partition(".")[0] not in timm_names():
            raise unknown("timm model", rest, timm_names())
    elif family == "transformers":
        config = transformers_config(rest)
        takes = ("tokens", "image") if config is None else ("tokens",) if "vocab_size" in config else takes
        if config is not None and not {"vocab_size", "image_size", "num_channels"} & config.keys():
            takes = ("tokens", "image")  # it leaves both to the defaults of its model type
    else:
        raise unknown("model family", f"{family}:", [f"{known}:" for known in _FAMILIES])
    return MODELS.get(name) or ModelInfo(name, Path(rest).name, takes)


def is_users_code(model: str) -> bool:
    """Whether building this model runs a file of the user's: FILE.py:FACTORY."""
    return model.rpartition(":")[0].endswith(".py")


def is_classical(model: str) -> bool:
    return model in MODELS and MODELS[model].classical


def users_factory(model: str) -> tuple[Path, str]:
    file, _, factory = model.rpartition(":")
    return Path(file).expanduser(), factory


def with_absolute_path(model: str) -> str:
    """The name as another process, in another folder, must be given it."""
    if is_users_code(model):
        file, factory = users_factory(model)
        return f"{file.absolute()}:{factory}"
    family, _, rest = model.partition(":")
    if family == "transformers" and rest not in _shipped_configs() and (config := _config_file(rest)):
        return f"transformers:{config.absolute()}"
    return model


def missing_package(model: str) -> str | None:
    """The package of the `zoo` extra that building this model needs, if it is not installed."""
    family, colon, _ = model.partition(":")
    return family if colon and family in ("timm", "transformers") and find_spec(family) is None else None


def require_package(model: str) -> None:
    if package := missing_package(model):
        raise InputError(f'{package} models need the zoo extra, which is not installed: pip install "mlhw[zoo]".')


def models_for(data: DatasetInfo) -> list[ModelInfo]:
    """The named models that can train on this data, with what is installed."""
    return [
        model
        for model in MODELS.values()
        if data.kind in model.takes and not missing_package(model.name) and not (model.classical and data.streamed)
    ]


def check_pair(spec: RunSpec, data: DatasetInfo) -> None:
    """Raise `InputError` unless the spec's model can train on this data, on the spec's device."""
    require_package(spec.model)
    model = model_info(spec.model)
    family = spec.model.partition(":")[0]
    if data.kind not in model.takes:
        others = ", ".join([other.name for other in models_for(data)][:4])
        raise InputError(
            f"{model.title} learns from {' or '.join(_KINDS[kind] for kind in model.takes)}, and {data.name} is "
            f"{data.kind} data. Choose another dataset, or a model such as {others}."
        )
    if model.classical:
        _check_classical(spec, model, data)
    elif family == "mlp":
        mlp_widths(spec.model, data.input_shape, len(data.classes))
    elif spec.model == "smallcnn" and min(data.input_shape[1:]) < 4:
        raise InputError(f"SmallCNN needs images of at least 4×4 pixels. Use mlp for {data.name}, or --image-size.")
    elif data.kind == "tokens":
        check_tokens(spec.model, data.input_shape[0], data.vocabulary or 0)


def check_tokens(model: str, length: int, vocabulary: int = 0) -> None:
    """Raise `InputError` for sequences that the model is known to have too few positions or tokens for."""
    family, _, rest = model.partition(":")
    config = {"vocab_size": VOCABULARY} if model in ("lstm", "transformer") else {}
    if family == "transformers" and not is_users_code(model):
        config = transformers_config(rest) or {}
    title = model_info(model).title
    known, longest = config.get("vocab_size"), config.get("max_position_embeddings", config.get("n_positions"))
    if isinstance(known, int) and vocabulary > known:
        raise InputError(f"{title} knows {known:,} tokens, and the data uses {vocabulary:,}. Raise its vocab_size.")
    if isinstance(longest, int) and length > longest:
        raise InputError(f"{title} reads up to {longest:,} tokens, not {length:,}. Use --seq-len {longest} or less.")


def mlp_widths(name: str, input_shape: tuple[int, ...] | None, n_classes: int | None) -> list[int]:
    """Every layer's width, from inputs to classes. A `*` at either end is taken from the data."""
    written = [None, 128, None] if name == "mlp" else _written_widths(name)
    inputs = math.prod(input_shape) if input_shape else None
    for given, needed, what in ((written[0], inputs, "inputs"), (written[-1], n_classes, "classes")):
        if given and needed and given != needed:
            adaptive = "-".join(["*", *map(str, written[1:-1]), "*"])
            raise InputError(
                f"{name} has {given:,} {what}, but the data has {needed:,}. "
                f"Write 'mlp:{adaptive}' to take both ends from the data."
            )
    # Without data, the ends are those of the lab study's network on Digits.
    widths = [written[0] or inputs or 64, *filter(None, written[1:-1]), written[-1] or n_classes or 10]
    if (parameters := mlp_parameters(widths)) > MAX_MLP_PARAMETERS:
        raise InputError(
            f"{name[:80]} has {parameters:,} parameters, and the limit is {MAX_MLP_PARAMETERS:,}. Use narrower layers."
        )
    return widths


def own_input_shape(model: str, image_size: int | None = None, seq_len: int | None = None) -> tuple[int, ...]:
    """One sample for a model that is given no dataset."""
    family, _, rest = model.partition(":")
    if is_users_code(model) and image_size is None:
        raise InputError(f"The shape of a sample for {Path(model).name} is unknown. Give --dataset or --image-size.")
    if family == "mlp":
        return (mlp_widths(model, None, None)[0],)
    if model == "smallcnn":
        return (1, image_size or 28, image_size or 28)
    if model_info(model).takes[0] == "tokens" and image_size is None:
        return (seq_len or SEQUENCE_LENGTH,)
    side = image_size or (torchvision_models()[rest].image_size if family == "torchvision" else 224)
    return (3, side, side)


def mlp_parameters(widths: list[int]) -> int:
    return sum((inputs + 1) * outputs for inputs, outputs in pairwise(widths))


@cache
def torchvision_models() -> dict[str, TorchvisionModel]:
    listed = json.loads((bundled("data") / "models" / "torchvision.json").read_text())
    return {name: TorchvisionModel(*sizes) for name, sizes in listed["models"].items()}


def timm_names() -> list[str]:
    """The installed timm's architectures. Importing it would take seconds and load torch, so read its source."""
    require_package("timm:")
    return _read_timm_names()


def transformers_config(name: str) -> dict[str, Any] | None:
    """A shipped or local configuration; None for the id of one on the Hugging Face Hub."""
    file = _shipped_configs().get(name) or _config_file(name)
    if file is None:
        if name.endswith(".json") or name.startswith(("/", ".", "~")):
            raise InputError(f"There is no configuration file at {name}. Check the path.")
        mistyped = get_close_matches(name.lower(), _shipped_configs(), cutoff=0.88)
        if mistyped or not re.fullmatch(r"[\w.-]+(/[\w.-]+)?", name):
            raise unknown("transformers configuration", name, _shipped_configs())
        return None
    try:
        config = json.loads(file.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{file} cannot be read as a JSON configuration: {error}") from None
    if not isinstance(config, dict) or not isinstance(config.get("model_type"), str):
        raise InputError(f'{file} has no "model_type". Give the config.json that transformers saves with a model.')
    return config


@cache
def _shipped_configs() -> dict[str, Path]:
    files = {file.stem: file for file in sorted((bundled("data") / "models" / "transformers").glob("*.json"))}
    return files | {alias: files[name] for alias, name in _SAME_CONFIG.items()}


def _config_file(name: str) -> Path | None:
    try:
        path = Path(name).expanduser()
        return next((file for file in (path, path / "config.json") if name and file.is_file()), None)
    except (OSError, RuntimeError):  # too long for a path, or ~ of nobody
        return None


@cache
def _read_timm_names() -> list[str]:
    package = find_spec("timm")
    assert package is not None and package.origin is not None
    names: set[str] = set()
    for file in (Path(package.origin).parent / "models").glob("*.py"):
        source = file.read_text(encoding="utf-8")
        names.update(re.findall(r"\n@register_model\b.*\s+def (\w+)", source))
        for renamed in re.findall(r"\nregister_model_deprecations\(([^)]*)", source):
            names.update(re.findall(r"""["'](\w+)["']\s*:""", renamed))
    return sorted(names)


def _unknown_model(name: str) -> InputError:
    if name.endswith(".py"):
        return InputError(f"Name the function in {name} that builds the model, as in {name}:build_model.")
    prefixed = {short: f"torchvision:{short}" for short in torchvision_models()}
    prefixed |= {short: f"transformers:{short}" for short in _shipped_configs()}
    if not get_close_matches(name.lower(), MODELS, cutoff=0.8) and (
        near := get_close_matches(name.lower(), prefixed, n=1, cutoff=0.75)
    ):
        return InputError(f"Unknown model {name!r}. Did you mean {prefixed[near[0]]}?")
    return unknown("model", name, MODELS)


def _written_widths(name: str) -> list[int | None]:
    parts = name.removeprefix("mlp:").split("-")
    if len(parts) - 1 > MAX_MLP_LAYERS:
        raise InputError(f"An MLP can have up to {MAX_MLP_LAYERS:,} layers, and this one has {len(parts) - 1:,}.")
    if not re.fullmatch(r"(\*|[1-9]\d{0,11})(-[1-9]\d{0,11})*-(\*|[1-9]\d{0,11})", "-".join(parts), re.ASCII):
        raise InputError(
            f"{name[:80]!r} does not list widths. Give whole numbers above 0 from inputs to classes, as in "
            "mlp:64-128-10, or * at either end to take it from the data, as in 'mlp:*-256-256-*'."
        )
    return [None if part == "*" else int(part) for part in parts]


def _check_factory(file: Path, factory: str) -> None:
    try:
        tree = ast.parse(file.read_bytes())
    except OSError as error:
        raise InputError(f"The model file {file} cannot be read: {error.strerror}. Check the path.") from None
    except (SyntaxError, ValueError) as error:
        raise InputError(f"The model file {file} is not valid Python: {error}.") from None
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
    if factory not in names and "*" not in names:
        defined = [node.name for node in tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
        raise unknown(f"function in {file.name}:", factory, defined)


def _check_classical(spec: RunSpec, model: ModelInfo, data: DatasetInfo) -> None:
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
