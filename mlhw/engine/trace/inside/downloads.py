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

QUANTISED_NOTE = "Quantisation is not modelled: the weights are counted in 16 bits, so the job needs less than this."


class _NoWeights(OrderedDict):  # type: ignore[type-arg]
    """Stands for a state dict that was not downloaded."""


def skip_weights(notes: list[str]) -> None:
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
    when_imported("transformers.modeling_utils", lambda module: _build_from_configs(module.PreTrainedModel, notes))


def _build_from_configs(base: Any, notes: list[str]) -> None:
    import transformers

    def from_pretrained(cls: Any, /, name: Any = None, *args: Any, config: Any = None, **kwargs: Any) -> Any:
        name = name or kwargs.pop("pretrained_model_name_or_path")
        dtype = kwargs.pop("dtype", None) or kwargs.pop("torch_dtype", None)
        attention = kwargs.pop("attn_implementation", None)
        quantised = any(kwargs.get(key) for key in ("quantization_config", "load_in_4bit", "load_in_8bit"))
        kwargs.pop("quantization_config", None)
        if not hasattr(config, "model_type"):
            config, _ = cls.config_class.from_pretrained(config or name, return_unused_kwargs=True, **kwargs)
        if dtype == "auto" or (dtype is None and int(transformers.__version__.partition(".")[0]) >= 5):
            dtype = getattr(config, "dtype", None) or getattr(config, "torch_dtype", None)
        if quantised or getattr(config, "quantization_config", None):
            notes.append(QUANTISED_NOTE)
            dtype = dtype if dtype in (torch.float16, "float16") else torch.bfloat16
        options = {"torch_dtype": getattr(torch, dtype) if isinstance(dtype, str) else dtype or torch.float32}
        if attention:  # the fused kernels stand for FlashAttention's package, which needs a GPU
            options["attn_implementation"] = attention if attention == "eager" else "sdpa"
        config.name_or_path = str(name)
        model = cls._from_config(config, **options).eval()
        return (model, {}) if kwargs.get("output_loading_info") else model

    base.from_pretrained = classmethod(from_pretrained)
