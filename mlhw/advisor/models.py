"""The models that the advisor takes: those of the registry, and those known only by their size."""

import re

from mlhw import workloads
from mlhw.advisor.tutorial.guide import VramModel, guide
from mlhw.errors import InputError
from mlhw.workloads.registry import PUBLISHED_MODELS, REGISTRY, full_name

MAX_PARAMETERS = 10**14
_SUFFIXES = {"k": 10**3, "m": 10**6, "b": 10**9, "t": 10**12}


def offered_models() -> dict[str, str]:
    """Titles by name, for a form."""
    published = sorted(PUBLISHED_MODELS, key=lambda model: model.title)
    built_in = [model for model in REGISTRY.values() if model.usual_dataset]
    titles = {model.name: model.title for model in (*published, *built_in)}
    return titles | {name: model.name for name, model in _known_by_size().items()}


def name_of(typed: str) -> str:
    """The model that a person means by a name or a title."""
    return typed.strip().lower() if typed.strip().lower() in _known_by_size() else full_name(typed)


def title_of(name: str) -> str:
    """What people call a model. Raises `InputError` with the nearest names for one that does not exist."""
    if name in _known_by_size():
        return _known_by_size()[name].name
    count = parameter_count(name)
    return f"A model of {count:,} parameters" if count else workloads.model_info(name).title


def parameter_count(model: str) -> int | None:
    """The size of a model known by nothing else: "7B", "350M" or "dall-e"."""
    if model in _known_by_size():
        return int(_known_by_size()[model].parameters)
    written = re.fullmatch(r"(\d{1,15}(?:\.\d{1,9})?) ?([kmbt])", model.lower(), re.ASCII)
    if written is None:
        return None
    count = round(float(written[1]) * _SUFFIXES[written[2]])
    if not 1 <= count <= MAX_PARAMETERS:
        raise InputError(f"A model cannot have {model} parameters. Give a count from 1K to 100T, such as 7B.")
    return count


def _known_by_size() -> dict[str, VramModel]:
    """The guide's models whose layers are not public."""
    return {model.name.lower(): model for model in guide().vram_models if model.model is None}
