"""Build a run's model from its seed, the same every time."""

import random
from contextlib import suppress

import numpy as np
import torch
from torch import nn

from mlhw.engine import memory, models
from mlhw.engine.devices import Backend
from mlhw.engine.loop.checkpointing import add_checkpoints
from mlhw.engine.proof.holdings import global_hooks
from mlhw.engine.training.shortage import refuse_unless_fits
from mlhw.events import EventWriter
from mlhw.predictor.memory.footprint import Footprint, copies_of_a_weight
from mlhw.spec import RunSpec
from mlhw.workloads.dataset_info import DatasetInfo

MAX_PARAMETERS = 20_000_000_000  # 80 GB in float32, before gradients: past what one device trains


def refuse_too_large(
    spec: RunSpec, data: DatasetInfo, backend: Backend, available_bytes: float, log: EventWriter
) -> None:
    """Raise `OutOfMemoryError` for a model whose weights alone cannot fit, before any are made."""
    outline = None
    # The meta device allocates nothing. A model that cannot be built there is checked once it is real.
    with suppress(Exception), torch.device("meta"):
        outline = models.build(spec.model, data.input_shape, data.n_outputs)
    if outline is not None:
        weights = [weight for weight in outline.parameters() if not nn.parameter.is_lazy(weight)]
        if (count := sum(weight.numel() for weight in weights)) > MAX_PARAMETERS:
            raise memory.OutOfMemoryError(
                f"{spec.model} has {count:,} parameters, and one device trains at most {MAX_PARAMETERS:,}. "
                "Use a smaller model, or `mlhw advise` for a prediction."
            )
        in_ram = sum(weight.nbytes for weight in weights) if backend.kind == "cuda" else fixed_bytes(outline, spec)
        refuse_unless_fits(spec, Footprint(in_ram), available_bytes, log)


def seeded_model(spec: RunSpec, data: DatasetInfo) -> nn.Module:
    for hooks in global_hooks():  # a user's file registers its own again at every build
        hooks.clear()
    torch.manual_seed(spec.seed)  # weights are drawn on the CPU, so that every device starts from the same ones
    random.seed(spec.seed)
    np.random.seed(spec.seed)
    model = models.build(spec.model, data.input_shape, data.n_outputs)
    return model.float() if any(weight.dtype == torch.float64 for weight in model.parameters()) else model


def make_ready(model: nn.Module, spec: RunSpec, x: torch.Tensor) -> int | None:
    """Give lazy layers their shapes, and add the checkpoints. Returns their number, if the spec asks for them."""
    if any(map(nn.parameter.is_lazy, model.parameters())):
        with torch.no_grad():
            model.eval()(x.clone())
    model.train()
    return add_checkpoints(model) if spec.checkpointing else None


def another_copy(spec: RunSpec, data: DatasetInfo, x: torch.Tensor) -> nn.Module:
    """A model that is ready to train, on the device of the samples `x`."""
    model = seeded_model(spec, data).to(x.device)
    make_ready(model, spec, x)
    return model


def fixed_bytes(model: nn.Module, spec: RunSpec) -> int:
    """The memory of the weights, their gradients and the optimizer's state."""
    copies = copies_of_a_weight(spec.optimizer)
    weights = [weight for weight in model.parameters() if not nn.parameter.is_lazy(weight)]
    return sum(weight.nbytes * (copies if weight.requires_grad else 1) for weight in weights)
