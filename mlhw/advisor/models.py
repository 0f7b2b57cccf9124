"""The models that the advisor offers by name, and which are smaller relatives of which."""

import re
import tomllib
from functools import cache

from mlhw import workloads
from mlhw.advisor.tutorial.guide import guide
from mlhw.errors import InputError
from mlhw.predictor.catalog import catalog_file
from mlhw.workloads.titles import model_title

MAX_PARAMETERS = 10**14
# The data that each built-in network is assumed to train on, since it takes its shape from the data.
USUAL_DATASET = {"mlp": "digits", "smallcnn": "mnist", "lstm": "tokens", "transformer": "tokens"}
_SUFFIXES = {"k": 10**3, "m": 10**6, "b": 10**9, "t": 10**12}


@cache
def families() -> list[list[str]]:
    listed: list[list[str]] = tomllib.loads(catalog_file("models.toml").read_text(encoding="utf-8"))["families"]
    return listed


def offered() -> dict[str, str]:
    """Titles by name, for a form."""
    published = sorted((name for family in families() for name in family), key=model_title)
    titles = {name: model_title(name) for name in (*published, *USUAL_DATASET)}
    return titles | {model.name.lower(): model.name for model in guide().vram_models if model.model is None}


def full_name(model: str) -> str:
    """The model that a title or a short name means, such as BERT-base or resnet50."""
    typed = model.strip()
    titles = {name: model.title for name, model in workloads.MODELS.items()} | offered()
    for name, title in titles.items():
        if typed.lower().removesuffix("-uncased") in (name, title.lower(), name.rpartition(":")[2]):
            return name
    return typed


def title_of(model: str) -> str:
    """Raises `InputError` with the nearest names for a model that does not exist."""
    if model in offered():
        return offered()[model]
    count = parameter_count(model)
    return f"A model of {count:,} parameters" if count else workloads.model_info(model).title


def parameter_count(model: str) -> int | None:
    """The size of a model known by nothing else: "7B", "350M" or "dall-e"."""
    for listed in guide().vram_models:
        if listed.model is None and listed.name.lower() == model:
            return int(listed.parameters)
    written = re.fullmatch(r"(\d{1,15}(?:\.\d{1,9})?) ?([kmbt])", model.lower(), re.ASCII)
    if written is None:
        return None
    count = round(float(written[1]) * _SUFFIXES[written[2]])
    if not 1 <= count <= MAX_PARAMETERS:
        raise InputError(f"A model cannot have {model} parameters. Give a count from 1K to 100T, such as 7B.")
    return count


def smaller_relatives(model: str) -> list[str]:
    """From the largest to the smallest."""
    return next((family[family.index(model) + 1 :] for family in families() if model in family), [])
