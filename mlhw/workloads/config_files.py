"""Read the JSON files that transformers and peft save beside a model."""

import io
import json
from pathlib import Path
from typing import Any

from mlhw import text
from mlhw.errors import InputError

MODEL_FILE, ADAPTER_FILE = "config.json", "adapter_config.json"
_MOST_BYTES = 16 * 2**20  # a classifier's 21,000 labels take 2 MiB; anything larger is the weights, named by mistake

Config = dict[str, Any]


def read_config(file: Path, called: str | None = None) -> Config:
    """The object in a JSON file of any usual encoding. Errors name the file by its path, or as `called`."""
    name = called or str(file)
    way_out = "Give the config.json that transformers saves with a model."
    try:
        with file.open("rb") as stream:
            raw = stream.read(_MOST_BYTES + 1)
    except OSError as error:
        raise InputError(f"{name} cannot be read: {error.strerror}. Check the path.") from None
    if len(raw) > _MOST_BYTES or file.suffix in (".safetensors", ".gguf", ".bin", ".pt", ".pth"):
        raise InputError(f"{name} is not a configuration, and weights are never read. {way_out} Or name the model.")
    encoding = text.detect_encoding(raw)
    if encoding is None:
        raise InputError(text.UNKNOWN_ENCODING.format(name=name))
    try:
        config = json.loads(text.open_text(io.BytesIO(raw), encoding).read().removeprefix("\ufeff"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name} cannot be read as a JSON configuration: {error}. {way_out}") from None
    if not isinstance(config, dict):
        raise InputError(f'{name} has no "model_type". {way_out}')
    return config
