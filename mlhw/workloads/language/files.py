"""A model or an adapter in a file or folder of this machine."""

# Unlike pathlib's, os.path's tests never raise, and a typed name may be too long for a path.
# ruff: noqa: PTH113

import os
from pathlib import Path

from mlhw import paths
from mlhw.errors import InputError
from mlhw.workloads.config_files import ADAPTER_FILE, MODEL_FILE
from mlhw.workloads.hub import is_hub_address


def is_written_as_path(name: str) -> bool:
    """Whether this can be nothing but a path, though it may lead nowhere."""
    if is_hub_address(name) or "://" in name:
        return False
    return name.startswith(("/", "~", ".")) or name.lower().endswith(".json") or name.count("/") > 1 or "\\" in name


def exists(name: str) -> bool:
    # pathlib drops a trailing "/" or "/.", so it opens files that the name as typed does not lead to.
    return bool(name) and os.path.lexists(paths.expand(name))


def config_at(path: Path, *, adapter: bool = True) -> Path | None:
    """The file itself, or the one in this folder. As in transformers, an adapter's comes before a model's."""
    names = (ADAPTER_FILE, MODEL_FILE) if adapter else (MODEL_FILE,)
    return next((file.absolute() for file in (path, *(path / name for name in names)) if os.path.isfile(file)), None)


def require_config(path: Path) -> Path:
    if file := config_at(path):
        return file
    raise InputError(f"There is no configuration file at {path}. Give a config.json, or the folder that holds it.")


def base_file(base: str, adapter_file: Path) -> Path | None:
    """The configuration of an adapter's base, if it is a local one.

    peft saves the path as the script gave it, so it starts from wherever that ran: often just above the adapter.
    """
    folders = (*adapter_file.parents[:3], Path.cwd())
    return next(filter(None, (config_at(folder / paths.expand(base), adapter=False) for folder in folders)), None)


def title_of(file: Path) -> str:
    return Path(os.path.normpath(file)).parent.name if file.name in (MODEL_FILE, ADAPTER_FILE) else file.stem
