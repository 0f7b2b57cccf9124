"""Have transformers' `from_pretrained` build a model from its configuration alone, with any 4-bit layers.

This module also loads in a user's own interpreter, so it needs nothing but torch.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any

import torch

from mlhw.engine.script.inside.imports import when_imported
from mlhw.engine.trace import stored

QUANTISED_NOTE = (
    "Only bitsandbytes' 4-bit layers are traced. These quantised weights are counted in 16 bits, so the job needs less."
)
NO_BITSANDBYTES_NOTE = (
    "Tracing 4-bit layers needs a current bitsandbytes, with accelerate. Without, the weights are counted in 16 bits, "
    "so the job needs less. Install it with `pip install -U bitsandbytes accelerate`, and ask again."
)
_listeners: list[list[str]] = []  # the notes of each `from_configs` that is open


@contextmanager
def from_configs(notes: list[str]) -> Iterator[None]:
    """Within this, `from_pretrained` reads no weights. What it cannot honour is added to `notes`."""
    _install()
    _listeners.append(notes)
    try:
        yield
    finally:
        _listeners.pop()


@cache
def _install() -> None:
    when_imported("transformers.modeling_utils", lambda module: _replace_loader(module.PreTrainedModel))


def _replace_loader(base: Any) -> None:
    load = base.from_pretrained.__func__

    def from_pretrained(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
        return (_built if _listeners else load)(cls, *args, **kwargs)

    base.from_pretrained = classmethod(from_pretrained)


def _built(cls: Any, /, name: Any = None, *_: Any, config: Any = None, **kwargs: Any) -> Any:
    import transformers

    name = name or kwargs.pop("pretrained_model_name_or_path")
    dtype = kwargs.pop("dtype", None) or kwargs.pop("torch_dtype", None)
    attention = kwargs.pop("attn_implementation", None)
    asked = kwargs.pop("quantization_config", None)
    asked = asked or {key: value for key, value in kwargs.items() if key.startswith(("load_in_", "bnb_4bit")) and value}
    if not hasattr(config, "model_type"):
        config, _ = cls.config_class.from_pretrained(config or name, return_unused_kwargs=True, **kwargs)
    if dtype == "auto" or (dtype is None and int(transformers.__version__.partition(".")[0]) >= 5):
        dtype = getattr(config, "dtype", None) or getattr(config, "torch_dtype", None)
    quantisation = getattr(config, "quantization_config", None) or asked  # published weights stay as they are
    quantiser = _four_bit_quantiser(quantisation) if quantisation else None
    if quantiser:
        dtype = dtype or torch.float16
    elif quantisation:
        dtype = dtype if dtype in (torch.float16, "float16") else torch.bfloat16
    options = {"torch_dtype": getattr(torch, dtype) if isinstance(dtype, str) else dtype or torch.float32}
    if attention:  # the fused kernels stand for FlashAttention's package, which needs a GPU
        options["attn_implementation"] = attention if attention == "eager" else "sdpa"
    config.name_or_path = str(name)
    model = cls._from_config(config, **options)
    if quantiser:
        _quantise(model, quantiser, options["torch_dtype"])
    return (model.eval(), {}) if kwargs.get("output_loading_info") else model.eval()


def _four_bit_quantiser(quantisation: Any) -> Any:
    """transformers' own quantiser for these settings. None, with a note, if its layers cannot be traced."""
    from transformers import BitsAndBytesConfig
    from transformers.quantizers import AutoHfQuantizer

    settings = quantisation if isinstance(quantisation, dict) else quantisation.to_dict()
    if not settings.get("load_in_4bit"):
        _listeners[-1].append(QUANTISED_NOTE)
        return None
    try:
        import_module("accelerate")
        import_module("bitsandbytes._ops")  # older releases call CUDA directly, and not through torch's operators
    except ImportError:
        _listeners[-1].append(NO_BITSANDBYTES_NOTE)
        return None
    config: Any = BitsAndBytesConfig
    return AutoHfQuantizer.from_config(config.from_dict(settings), pre_quantized=False)


def _quantise(model: Any, quantiser: Any, dtype: torch.dtype) -> None:
    before = {id(weight): weight for weight in model.parameters()}
    quantiser.preprocess_model(model, device_map=None, keep_in_fp32_modules=model._keep_in_fp32_modules or [])
    for weight in model.parameters():
        if id(weight) not in before:  # loading would give a new layer's weights the model's dtype
            weight.data = weight.data.to(dtype)
    stored.pack(model)
    model.hf_quantizer = quantiser
    quantiser.postprocess_model(model)
