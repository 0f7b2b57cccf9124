"""What a visitor may reach: no code of their own anywhere, and beyond loopback only the data folders."""

import os
from pathlib import Path
from urllib.parse import urlsplit

import streamlit as st

from mlhw import paths, workloads
from mlhw.errors import InputError
from mlhw.lab import data, machines, runs
from mlhw.spec import RunSpec
from mlhw.workloads.language import names

_PROXY_HEADERS = ("Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Real-Ip")


def beyond_loopback() -> bool:
    """Whether other machines can reach this server: it listens for them, or a proxy brought this visitor."""
    headers = st.context.headers
    if not machines.is_loopback(st.get_option("server.address") or "") or any(
        name in headers for name in _PROXY_HEADERS
    ):
        return True
    return "Host" in headers and not machines.is_loopback(urlsplit(f"//{headers['Host']}").hostname or "")


def data_dirs() -> list[Path]:
    named = [Path(folder) for folder in os.environ.get("MLHW_DATA_DIRS", "").split(os.pathsep) if folder]
    return [folder.expanduser().resolve() for folder in (paths.datasets_dir(), *named)]


def allowed_path(typed: str) -> Path:
    """The absolute path for one that a visitor typed. Raises `InputError` if it is not theirs to read."""
    try:
        # Windows' "Copy as path" adds quotation marks.
        path = Path(typed.strip().strip('"')).expanduser().resolve()
    except (OSError, RuntimeError, ValueError):
        raise InputError(f"{typed!r} is not a path.") from None
    if beyond_loopback() and not any(path.is_relative_to(folder) for folder in data_dirs()):
        raise InputError(
            f"{typed} is outside the folders that this server may read: {', '.join(map(str, data_dirs()))}. "
            "Upload the data, or ask the server's owner to add its folder to MLHW_DATA_DIRS."
        )
    return path


def allowed_model(model: str) -> str:
    """The model's name, unless building it would run a file or read one that is not the visitor's to read."""
    if workloads.is_users_code(model.strip()):
        raise InputError(
            f"{model} is a Python file, and the dashboard never runs one. "
            "Start it from a terminal with mlhw run; the run then shows here."
        )
    family, _, name = model.strip().partition(":")
    # Anything else is a configuration's name, or its id on the Hugging Face Hub.
    if family == "transformers" and (name.startswith(("/", "~", ".")) or ".." in name or os.path.lexists(name)):
        _confine(name)
    if beyond_loopback():
        # Each is checked before it is opened: a folder may hold a link, and an adapter names its base model.
        for path in names.local_paths(model):
            _confine(str(path))
    return model


def allowed_spec(spec: RunSpec) -> RunSpec:
    """The spec, if the visitor may use its model and data. Call it before any spec is checked, traced or queued."""
    if spec.script:
        raise InputError(f"The dashboard never runs a script. Start it from a terminal: {runs.command_for(spec)}")
    allowed_model(spec.model)
    name = spec.dataset
    if name not in data.BUILT_IN and ("/" in name or name.startswith("~") or os.path.lexists(name)):
        _confine(name)
    return spec


def _confine(name: str) -> None:
    """Check both readings of a path, since whoever opens it may take a ".." before following a link or after."""
    allowed_path(name)
    allowed_path(os.path.normpath(name))
