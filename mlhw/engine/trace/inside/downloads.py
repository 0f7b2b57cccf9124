"""Keep a traced script from fetching or reading weights, of which only the shapes matter."""

from __future__ import annotations

import zipfile
from collections import OrderedDict
from os import PathLike
from typing import Any

import torch
from torch import nn

from mlhw.engine.script.inside.imports import when_imported
from mlhw.engine.trace.inside.cuda import is_cuda


class _NoWeights(OrderedDict):  # type: ignore[type-arg]
    """Stands for a state dict that was not downloaded."""


def skip_weights() -> None:
    patched: Any = torch
    load_state_dict, load, save = nn.Module.load_state_dict, torch.load, torch.save

    def load_any(module: nn.Module, state_dict: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(state_dict, _NoWeights):
            return load_state_dict(module, {}, strict=False)._replace(missing_keys=[])
        return load_state_dict(module, state_dict, *args, **kwargs)

    def load_lazily(file: Any, map_location: Any = None, *args: Any, **kwargs: Any) -> Any:
        if isinstance(file, (str, PathLike)) and zipfile.is_zipfile(file):
            kwargs["mmap"] = True
        loaded = load(file, "cpu", *args, **kwargs)
        return loaded.cuda() if is_cuda(map_location) and isinstance(loaded, torch.Tensor) else loaded

    def save_shapes(*args: Any, **kwargs: Any) -> None:
        with torch._C.DisableTorchFunction():
            save(*args, **kwargs)

    patched.nn.Module.load_state_dict, patched.load, patched.save = load_any, load_lazily, save_shapes
    patched.hub.load_state_dict_from_url = lambda *_, **__: _NoWeights()
    when_imported("timm.models._builder", lambda builder: setattr(builder, "load_pretrained", lambda *_, **__: None))
