"""A model's configuration on the Hugging Face Hub. Only that small file is fetched, and only once."""

import os
import re
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from mlhw.errors import InputError
from mlhw.workloads.config_files import ADAPTER_FILE, MODEL_FILE, Config, read_config

_PART = r"\w(?:[\w.-]{0,94}\w)?"
_ID = re.compile(rf"{_PART}(?:/{_PART})?", re.ASCII)
_SITE = re.compile(r"(?:https?://)?(?:www\.)?(?:huggingface\.co|hf\.co)/", re.IGNORECASE)
# The Hub still answers to the ids that its oldest models had before they got an owner.
_WITHOUT_OWNER = re.compile(r"((distil|al|camem)?bert|(distil|xlm-)?roberta|t5)-(small|base|large)(-.+)?|distilgpt2")
_PAGES = ("tree", "blob", "resolve", "raw")
_TIMEOUT_S = 10
_RETRY_AFTER_S = 20  # one question asks about its model several times, and should wait for a failure only once


class HubModel(NamedTuple):
    id: str
    revision: str = "main"
    folder: str = ""

    @property
    def name(self) -> str:
        """The id, or the address if the id alone would mean another revision or folder, or a local path."""
        if self == HubModel(self.id) and not os.path.lexists(self.id):
            return self.id
        return f"https://huggingface.co/{self.id}/tree/{self.revision.replace('/', '%2F')}/{self.folder}".rstrip("/")


class HubError(InputError):
    """The Hub gave no configuration."""


_failures: dict[HubModel, tuple[float, str]] = {}


def is_hub_address(typed: str) -> bool:
    return _SITE.match(typed) is not None


def is_surely_on_hub(name: str) -> bool:
    """Whether a name that `hub_model` takes is worth asking the Hub for: any one word might be a mistyped name."""
    return "/" in name or _WITHOUT_OWNER.fullmatch(name) is not None


def hub_model(typed: str) -> HubModel | None:
    """What an id, or the address of a model's page or file, points to. None for anything else."""
    site = _SITE.match(typed)
    if site is None:
        return HubModel(typed) if _is_id(typed) and not typed.endswith((".json", ".py")) else None
    # After a colon, Ollama and llama.cpp name a quantisation.
    parts = [unquote(part) for part in re.split(r"[?#:]", typed[site.end() :])[0].split("/") if part]
    if not parts or parts[0] in ("datasets", "spaces", "collections", "docs", "blog", "papers", "models"):
        return None
    length = 1 if len(parts) > 2 and parts[1] in _PAGES else 2  # the oldest ids have no owner
    found, rest = HubModel("/".join(parts[:length])), parts[length:]
    if len(rest) >= 2 and rest[0] in _PAGES:
        found = HubModel(found.id, rest[1], "/".join(rest[2:] if rest[0] == "tree" else rest[2:-1]))
    within = [*found.revision.split("/"), *(found.folder.split("/") if found.folder else ())]
    return found if _is_id(found.id) and all(map(_is_id, within)) else None


def hub_config(model: HubModel) -> Config:
    """The model's config.json or, for an adapter, its adapter_config.json. Raises `HubError` with the way out."""
    failed_at, message = _failures.get(model, (-_RETRY_AFTER_S, ""))
    if message and time.monotonic() - failed_at < _RETRY_AFTER_S:
        raise HubError(message)
    try:
        file = _cached(model) or _download(model)
    except HubError as error:
        _failures[model] = time.monotonic(), str(error)
        raise
    return read_config(file, f"The {file.name} of {model.id}")


def _is_id(text: str) -> bool:
    return _ID.fullmatch(text) is not None and ".." not in text and "--" not in text


def _files(model: HubModel) -> list[str]:
    return [f"{model.folder}/{name}".lstrip("/") for name in (MODEL_FILE, ADAPTER_FILE)]


def _cached(model: HubModel) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    for name in _files(model):
        try:
            found = try_to_load_from_cache(model.id, name, revision=model.revision)
        except (OSError, ValueError):
            return None  # the download meets the same trouble, and reports it
        if isinstance(found, str):
            return Path(found)
        if found is None:  # otherwise the cache knows that the model has no such file
            return None
    return None


def _download(model: HubModel) -> Path:
    from huggingface_hub import errors, get_hf_file_metadata, hf_hub_download, hf_hub_url

    for name in _files(model):
        try:
            # Without a network, a download tries again for over 20 s, while this look fails at once.
            with suppress(errors.EntryNotFoundError):  # the download finds that too, and caches it
                get_hf_file_metadata(hf_hub_url(model.id, name, revision=model.revision), timeout=_TIMEOUT_S)
            return Path(hf_hub_download(model.id, name, revision=model.revision, etag_timeout=_TIMEOUT_S))
        except Exception as error:  # its versions use different HTTP libraries, each with errors of its own
            if not isinstance(error, errors.EntryNotFoundError) or isinstance(error, errors.LocalEntryNotFoundError):
                raise HubError(_explain(model, error)) from None
    raise HubError(f"{model.name} has no config.json on the Hugging Face Hub. Name the model that it was made from.")


def _explain(model: HubModel, error: BaseException) -> str:
    from huggingface_hub import errors

    if isinstance(error, errors.LocalEntryNotFoundError):
        error = error.__cause__ or error
    status = getattr(getattr(error, "response", None), "status_code", None)
    token = "set HF_TOKEN to a read token from https://huggingface.co/settings/tokens"
    by_path = "Or give the path of its config.json."
    if isinstance(error, errors.GatedRepoError):
        return f"{model.id} is gated. Accept its licence at https://huggingface.co/{model.id}, and {token}. {by_path}"
    if isinstance(error, errors.RevisionNotFoundError):
        return f"{model.id} has no revision {model.revision}. Check the address, or give the id alone."
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError) or status in (401, 404):
        return f"There is no file or public Hugging Face model {model.id}. Check the name; if it is private, {token}."
    if status == 403:
        return f"The Hugging Face Hub refused access to {model.id}. If it is gated or private, {token}. {by_path}"
    if isinstance(error, errors.OfflineModeIsEnabled):
        return f"{model.id} is not in Hugging Face's cache, and HF_HUB_OFFLINE is set. Unset it. {by_path}"
    if status:
        return f"The Hugging Face Hub answered with error {status} for {model.id}. Try again later. {by_path}"
    if isinstance(error, OSError) and error.filename:
        return f"Hugging Face's cache cannot be written: {error.strerror}. Set HF_HOME to a folder that can. {by_path}"
    return f"The Hugging Face Hub cannot be reached for {model.id}. Check the network. {by_path}"
