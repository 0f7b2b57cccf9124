"""Write the code that builds a trained network's layers again, without mlhw."""

import inspect
import json
import os
from pathlib import Path
from typing import Any

from torch import nn

from mlhw import workloads
from mlhw.engine.models import builtin
from mlhw.engine.models.adapters import Resized
from mlhw.engine.weights.description import Architecture, piece
from mlhw.spec import RunSpec
from mlhw.workloads.dataset_info import DatasetInfo
from mlhw.workloads.fingerprints import local_files
from mlhw.workloads.registry import SEQUENCE_WIDTH, VOCABULARY, Model
from mlhw.workloads.users_code import users_factory

_NETWORK = 'ABOUT["network"]'


def architecture_of(model: nn.Module, spec: RunSpec, data: DatasetInfo) -> Architecture:
    known = workloads.model_info(spec.model)
    if known.family == "file":
        return _users(spec)
    if known.published:
        return _published(model, known, data)
    if isinstance(model, nn.Sequential):
        # Each of torch's plain layers prints as the call that makes it.
        layers = "".join(f"        nn.{layer!r},\n" for layer in model)
        return Architecture(f"def build():\n    return nn.Sequential(\n{layers}    )")
    return _sequence_model(model, data)


def _sequence_model(model: nn.Module, data: DatasetInfo) -> Architecture:
    """Our own source, which needs only torch and two constants."""
    parts = [
        f"from torch import Tensor\nWIDTH, VOCABULARY = {SEQUENCE_WIDTH}, {VOCABULARY}",
        *(inspect.getsource(part).strip() for part in (builtin.Rows, builtin._embedding, type(model))),
        f"def build():\n    return {type(model).__name__}({data.input_shape}, {data.n_outputs})",
    ]
    return Architecture("\n\n\n".join(parts))


def _users(spec: RunSpec) -> Architecture:
    """The user's file with the local files that it uses, copied because it may well be edited before the next run."""
    file, factory = users_factory(spec.model)
    files = [Path(os.path.abspath(one)) for one in local_files(file.absolute())]  # noqa: PTH100 (links keep their names)
    root = os.path.commonpath([one.parent for one in files])
    sources = {str(one.relative_to(root)): one for one in files}
    settings = {"file": next(iter(sources)), "factory": factory, "seed": spec.seed}
    return Architecture(piece("own_model"), settings, sources)


def _published(model: nn.Module, known: Model, data: DatasetInfo) -> Architecture:
    """The library's own call, with the options that mlhw/engine/models/zoo.py gave it."""
    network: Any = model.network if isinstance(model, Resized) else model
    resize_to = model.size if isinstance(model, Resized) else None
    name = known.name_in_family
    settings: dict[str, Any]
    if known.family == "transformers":
        head = "Image" if data.kind == "image" else "Sequence"
        config = f'transformers.AutoConfig.for_model(**{_NETWORK}["config"])'
        call = f"transformers.AutoModelFor{head}Classification.from_config({config})"
        settings = {"config": json.loads(network.config.to_json_string(use_diff=False))}
    else:
        function = "timm.create_model" if known.family == "timm" else "torchvision.models.get_model"
        call = f'{function}({_NETWORK}["name"], **{_NETWORK}["options"])'
        size = resize_to or data.input_shape[1:]
        options = _timm_options(name, size) if known.family == "timm" else _torchvision_options(name, size)
        settings = {"name": name, "options": {"num_classes": data.n_outputs, **options}}
    code = f"import {known.family}\ndef build():\n    network = {call}\n    return "
    if network is model:
        return Architecture(f"{code}network", settings)
    return Architecture(f"{code}Resized(network)\n\n\n{piece('resized')}", {**settings, "resize_to": resize_to})


def _torchvision_options(name: str, size: tuple[int, ...]) -> dict[str, Any]:
    if name.startswith("vit_"):
        return {"image_size": size[0]}
    return {"init_weights": False, "aux_logits": False} if name in ("inception_v3", "googlenet") else {}


def _timm_options(name: str, size: tuple[int, ...]) -> dict[str, Any]:
    import timm

    published = timm.get_pretrained_cfg(name)
    is_rebuilt = published and published.fixed_input_size and size != published.input_size[1:]
    return {"img_size": size[0]} if is_rebuilt else {}
