"""What torchvision, timm and transformers offer, looked up without importing them."""

import json
import subprocess
import sys
from contextlib import suppress
from difflib import get_close_matches
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from mlhw.errors import InputError, unknown
from mlhw.paths import bundled, cache_dir, write_atomically
from mlhw.safe_text import last_line
from mlhw.workloads import hub
from mlhw.workloads.config_files import read_config

_SAME_CONFIG = {"bert-base-uncased": "bert-base", "bert-large-uncased": "bert-large"}
_PRINT_TIMM_NAMES = "import timm; print(*timm.list_models(), *timm.models.get_deprecated_models())"


class TorchvisionModel(NamedTuple):
    image_size: int  # pixels a side, as published
    smallest: int  # the fewest pixels a side that it accepts
    parameters: int
    saved_bytes_per_pixel: int  # what a float32 forward pass keeps for the backward one


def missing_package(model: str) -> str | None:
    """The package of the `zoo` extra that building this model needs, if it is not installed."""
    family, colon, _ = model.partition(":")
    needs_extra = colon and family in ("timm", "transformers")
    return family if needs_extra and find_spec(family) is None else None


def require_package(model: str) -> None:
    if package := missing_package(model):
        raise InputError(f'{package} models need the zoo extra, which is not installed: pip install "mlhw[zoo]".')


@cache
def torchvision_models() -> dict[str, TorchvisionModel]:
    listed = json.loads((bundled("data") / "models" / "torchvision.json").read_text())
    return {name: TorchvisionModel(*sizes) for name, sizes in listed["models"].items()}


@cache
def timm_names() -> list[str]:
    """The installed timm's architectures. Importing it loads torch, so a child process asks, once for each version."""
    require_package("timm:")
    file = cache_dir() / f"timm-{metadata.version('timm')}.txt"
    with suppress(OSError):
        return file.read_text(encoding="utf-8").split()
    child = subprocess.run([sys.executable, "-P", "-c", _PRINT_TIMM_NAMES], capture_output=True, text=True)
    if child.returncode != 0:
        reason = last_line(child.stderr)
        raise InputError(f"timm is installed, but cannot list its models. Reinstall it. {reason}")
    names = sorted({name.partition(".")[0] for name in child.stdout.split()})  # a dot starts the tag of some weights
    with suppress(OSError):  # a home that cannot be written costs only the next process a few seconds
        write_atomically(file, "\n".join(names))
    return names


def transformers_config(name: str) -> dict[str, Any] | None:
    """A shipped or local configuration, or the one at an address on the Hugging Face Hub; None for an id there."""
    file = shipped_configs().get(name) or config_file(name)
    on_hub = hub.hub_model(name)
    if file:
        config = read_config(file)
    elif on_hub and hub.is_hub_address(name):
        config = hub.hub_config(on_hub)
    elif name.endswith(".json") or name.startswith(("/", ".", "~")):
        raise InputError(f"There is no configuration file at {name}. Check the path.")
    elif on_hub is None or is_mistyped(name):
        raise unknown("transformers configuration", name, shipped_configs())
    else:
        return None
    if not isinstance(config.get("model_type"), str):
        raise InputError(
            f'{file or name} has no "model_type". Give the config.json that transformers saves with a model.'
        )
    return config


def is_mistyped(name: str) -> bool:
    """Whether a name is likelier a slip for a shipped configuration's than an id on the Hub."""
    return not hub.is_surely_on_hub(name) and bool(get_close_matches(name.lower(), shipped_configs(), cutoff=0.88))


def is_like_bert(model: str) -> bool:
    """Whether a model is a text encoder with a head for pre-training, or none. A Hub model is judged by its id."""
    family, _, name = model.partition(":")
    if family != "transformers":
        return False
    config = transformers_config(name)
    if config is None:
        return "bert" in name.rpartition("/")[2].lower()
    head = str(config.get("architectures") or "")
    if "For" in head or "LMHead" in head:
        return "ForMaskedLM" in head or ("ForPreTraining" in head and "vocab_size" in config)
    return "bert" in config["model_type"]


@cache
def shipped_configs() -> dict[str, Path]:
    files = {file.stem: file for file in sorted((bundled("data") / "models" / "transformers").glob("*.json"))}
    return files | {alias: files[name] for alias, name in _SAME_CONFIG.items()}


def config_file(name: str) -> Path | None:
    """The file at this path, or the config.json in the folder there."""
    try:
        path = Path(name).expanduser()
        return next((file for file in (path, path / "config.json") if name and file.is_file()), None)
    except (OSError, RuntimeError):  # too long for a path, or ~ of nobody
        return None
