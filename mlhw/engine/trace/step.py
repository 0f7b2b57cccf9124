"""Build a model without weights, and trace its steps into a ModelProfile."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import nn

from mlhw.engine.trace import stored
from mlhw.engine.trace.blocks import blocks_of
from mlhw.engine.trace.losses import Objective, users_objective
from mlhw.engine.trace.recorder import HALF, QuickMode, Recorder
from mlhw.engine.trace.rules import DeviceRules
from mlhw.engine.trace.shapes import META
from mlhw.predictor.job import Variant
from mlhw.predictor.profiles import ALL_VARIANTS, ModelProfile, Op, Pass, Tensors, WeightGroup, role_of
from mlhw.predictor.weights import weights_note

RECOMPUTES_NOTE = "The model has gradient checkpointing switched on, and is predicted with it."
_PRIMES = (10007, 10009, 10037, 10039)


class _FirstLayerError(Exception):
    """Ends a forward pass at the first layer that has weights, with their dtype."""


@dataclass
class _Found:
    """A model's passes, and what was seen of it in any of them."""

    passes: dict[Variant, Pass] = field(default_factory=dict)
    notes: set[str] = field(default_factory=set)
    uses_attention: bool = False
    uses_bfloat16: bool = False
    recomputes: bool = False


def build_weightless(factory: Callable[[], nn.Module]) -> nn.Module:
    """The factory's model with all its tensors on the meta device."""
    try:
        with META, QuickMode():
            model = factory()
    except (RuntimeError, NotImplementedError):
        # Some constructors compute their layer widths with tensors, which needs real values.
        # Moving each parameter as it is registered still leaves its pages untouched.
        hook = nn.modules.module.register_module_parameter_registration_hook(_move_parameter)
        with hook, QuickMode():
            model = factory()
    stored.pack(model.to(META))
    return model


def profile_module(
    name: str,
    model: nn.Module,
    input_shape: tuple[int, ...],
    *,
    takes_tokens: bool,
    variants: Sequence[Variant] = ALL_VARIANTS,
    cuda: bool = True,
    users: bool = False,
    classifies: bool = False,
) -> ModelProfile:
    """Trace a weightless model. With `cuda=False` it follows the CPU's rules, to check the tracer.

    `users` marks a user's own model, whose loss is assumed and noted. `classifies` says that it predicts no tokens.
    """
    dtype = torch.int64 if takes_tokens else _input_dtype(model, input_shape)
    if any(isinstance(p, nn.UninitializedParameter) for p in model.parameters()):
        with torch.no_grad(), QuickMode():
            model(torch.empty(2, *input_shape, dtype=dtype, device=META))
    sizes = {*input_shape, *(p.numel() for p in model.parameters())}
    batch = next(prime for prime in _PRIMES if all(size % prime for size in sizes if size))
    objective = Objective()
    if users:
        inputs = torch.empty(batch, *input_shape, dtype=dtype, device=META)
        objective = users_objective(model, inputs, classifies=classifies)
    found = _trace_variants(model, objective, (batch, *input_shape), dtype, variants, cuda=cuda)
    notes = found.notes
    if groups := _weight_groups(model):
        notes.add(weights_note(groups))
    if found.recomputes:
        notes.add(RECOMPUTES_NOTE)
    trainable = Counter(p.numel() for p in model.parameters() if p.requires_grad)
    buffer_bytes = sum(buffer.nbytes for buffer in model.buffers()) + sum(map(stored.scale_bytes, model.parameters()))
    return ModelProfile(
        model=name,
        input_shape=input_shape,
        takes_tokens=takes_tokens,
        parameter_sizes=tuple(sorted(trainable.items())),
        frozen_parameters=sum(stored.elements_of(p) for p in model.parameters() if not p.requires_grad),
        buffer_bytes=buffer_bytes,
        uses_attention=found.uses_attention,
        passes=found.passes,
        notes=(*objective.notes, *sorted(notes)),
        weight_groups=groups,
        uses_bfloat16=found.uses_bfloat16,
        recomputes=found.recomputes,
        untraced_sample_bytes=objective.untraced_sample_bytes,
    )


def _trace_variants(
    model: nn.Module,
    objective: Objective,
    shape: tuple[int, ...],
    dtype: torch.dtype,
    variants: Sequence[Variant],
    *,
    cuda: bool,
) -> _Found:
    """Trace each variant on a batch of this shape. A model without attention needs no pass for its eager form."""
    found, half = _Found(), _autocast_dtype(model)
    for variant in variants:
        fused = variant._replace(eager_attention=False)
        if not found.uses_attention and fused in found.passes:
            continue
        recorder = Recorder(batch=shape[0])
        rules = DeviceRules(recorder, autocast=variant.autocast, eager=variant.eager_attention, cuda=cuda, half=half)
        traced = _trace(model, objective, shape, dtype, rules, training=variant.training)
        found.uses_bfloat16 |= recorder.saw_bfloat16
        found.recomputes |= rules.saw_recomputation
        found.uses_attention |= rules.saw_attention
        found.passes[variant if found.uses_attention else fused] = traced
        found.notes |= recorder.notes
    return found


def _weight_groups(model: nn.Module) -> tuple[WeightGroup, ...]:
    """The model's weights by type, or nothing if all are in float32."""
    frozen = stored.groups_of((p for p in model.parameters() if not p.requires_grad), trained=False)
    trained = stored.groups_of((p for p in model.parameters() if p.requires_grad), trained=True)
    groups = tuple(map(WeightGroup._make, frozen + trained))
    return groups if any(group.dtype != "float32" for group in groups) else ()


def _autocast_dtype(model: nn.Module) -> torch.dtype:
    """The model's own kind of half precision, which autocast then need not convert."""
    dtypes = {p.dtype for p in model.parameters()} | {vars(layer).get("compute_dtype") for layer in model.modules()}
    return torch.bfloat16 if torch.bfloat16 in dtypes else torch.float16


def _input_dtype(model: nn.Module, input_shape: tuple[int, ...]) -> torch.dtype:
    """float32, unless the first layer that the input meets has 16-bit weights."""
    if not any(p.dtype in HALF for p in model.parameters()):
        return torch.float32

    def stop(layer: nn.Module, _inputs: Any) -> None:
        if (weight := getattr(layer, "weight", None)) is not None:
            raise _FirstLayerError(weight.dtype)

    with nn.modules.module.register_module_forward_pre_hook(stop), torch.no_grad(), suppress(RuntimeError, ValueError):
        try:
            model(torch.empty(2, *input_shape, device=META))
        except _FirstLayerError as first:
            return first.args[0] if first.args[0] in HALF else torch.float32
    return next(p.dtype for p in model.parameters() if p.dtype in HALF)


def _move_parameter(_module: nn.Module, _name: str, parameter: Any) -> Any:
    if parameter is None or parameter.is_meta:
        return None
    return nn.Parameter(parameter.to(META), parameter.requires_grad)


def _trace(
    model: nn.Module,
    objective: Objective,
    shape: tuple[int, ...],
    dtype: torch.dtype,
    rules: DeviceRules,
    *,
    training: bool,
) -> Pass:
    recorder = rules.recorder
    model.train(training)
    model.zero_grad()
    starts: list[int] = []
    ends: list[int] = []
    with torch.set_grad_enabled(training), recorder:
        inputs = torch.empty(shape, dtype=dtype, device=META)
        with ExitStack() as hooks, rules, rules.emulated_autocast():
            for block in blocks_of(model):
                hooks.enter_context(block.register_forward_pre_hook(lambda *_: starts.append(recorder.now)))
                hooks.enter_context(block.register_forward_hook(lambda *_: ends.append(recorder.now)))
            output = objective.output_of(model, inputs, training=training)
            loss = objective.loss_of(output) if training else None
        rules.drop_cast_weights()
        if loss is not None:
            recorder.forward_end = recorder.now
            with _recomputing_under(rules):
                loss.backward()
    for parameter in model.parameters():
        if parameter.grad is not None and (record := recorder.allocation_of(parameter.grad)):
            record.is_gradient = True
    return _pass_of(recorder, list(zip(starts, ends, strict=True)))


@contextmanager
def _recomputing_under(rules: DeviceRules) -> Iterator[None]:
    """Have a module that the model's own checkpointing calls again take the path that it took forward."""
    call: Any = nn.Module._call_impl

    def call_again(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
        rules.saw_recomputation = True
        try:
            with mock.patch.object(nn.Module, "_call_impl", call), rules, rules.emulated_autocast():
                return call(module, *args, **kwargs)
        finally:
            rules.drop_cast_weights()

    with mock.patch.object(nn.Module, "_call_impl", call_again):
        yield


def _pass_of(recorder: Recorder, blocks: list[tuple[int, int]]) -> Pass:
    rows = [
        (
            *recorder.per_sample(record.size_bytes),
            record.is_float32,
            role_of(gradient=record.is_gradient, workspace=record.is_workspace),
            record.born,
            record.last_forward_use,
            recorder.now + 1 if record.freed is None else record.freed,
        )
        for record in recorder.allocations
    ]
    return Pass(
        ops=tuple(Op._make([*key, calls]) for key, calls in recorder.calls.items()),
        views=recorder.views,
        tensors=Tensors(*np.array(rows, dtype=np.int64).T),
        forward_end=recorder.now if recorder.forward_end is None else recorder.forward_end,
        blocks=tuple(blocks),
    )
