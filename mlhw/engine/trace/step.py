"""Build a model without weights, and trace its steps into a ModelProfile."""

import inspect
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from mlhw.engine.trace.blocks import blocks_of
from mlhw.engine.trace.recorder import QuickMode, Recorder
from mlhw.engine.trace.rules import DeviceRules
from mlhw.engine.trace.shapes import META, tensors_in
from mlhw.predictor.job import Variant
from mlhw.predictor.profiles import ALL_VARIANTS, ModelProfile, Op, Pass, Tensors, role_of

_PRIMES = (10007, 10009, 10037, 10039)
_LANGUAGE_HEADS = ("LMHeadModel", "ForCausalLM", "ForMaskedLM", "ForConditionalGeneration")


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
    return model.to(META)


def profile_module(
    name: str,
    model: nn.Module,
    input_shape: tuple[int, ...],
    *,
    takes_tokens: bool,
    variants: Sequence[Variant] = ALL_VARIANTS,
    cuda: bool = True,
) -> ModelProfile:
    """Trace a weightless model. With `cuda=False` it follows the CPU's rules, to check the tracer."""
    dtype = torch.int64 if takes_tokens else torch.float32
    if any(isinstance(p, nn.UninitializedParameter) for p in model.parameters()):
        with torch.no_grad(), QuickMode():
            model(torch.empty(2, *input_shape, dtype=dtype, device=META))
    sizes = {*input_shape, *(p.numel() for p in model.parameters())}
    batch = next(prime for prime in _PRIMES if all(size % prime for size in sizes if size))
    passes: dict[Variant, Pass] = {}
    notes: set[str] = set()
    uses_attention = False
    for variant in variants:
        fused = variant._replace(eager_attention=False)
        if not uses_attention and fused in passes:
            continue
        rules = DeviceRules(Recorder(batch), autocast=variant.autocast, eager=variant.eager_attention, cuda=cuda)
        traced = _trace(model, (batch, *input_shape), dtype, rules, training=variant.training)
        uses_attention |= rules.saw_attention
        passes[variant if uses_attention else fused] = traced
        notes |= rules.recorder.notes
    trainable = Counter(p.numel() for p in model.parameters() if p.requires_grad)
    return ModelProfile(
        model=name,
        input_shape=input_shape,
        takes_tokens=takes_tokens,
        parameter_sizes=tuple(sorted(trainable.items())),
        frozen_parameters=sum(p.numel() for p in model.parameters() if not p.requires_grad),
        buffer_bytes=sum(buffer.nbytes for buffer in model.buffers()),
        uses_attention=uses_attention,
        passes=passes,
        notes=tuple(sorted(notes)),
    )


def _move_parameter(_module: nn.Module, _name: str, parameter: Any) -> Any:
    if parameter is None or parameter.is_meta:
        return None
    return nn.Parameter(parameter.to(META), parameter.requires_grad)


def _trace(model: nn.Module, shape: tuple[int, ...], dtype: torch.dtype, rules: DeviceRules, *, training: bool) -> Pass:
    recorder = rules.recorder
    model.train(training)
    model.zero_grad()
    starts: list[int] = []
    ends: list[int] = []
    with ExitStack() as stack:
        for block in blocks_of(model):
            stack.enter_context(block.register_forward_pre_hook(lambda *_: starts.append(recorder.now)))
            stack.enter_context(block.register_forward_hook(lambda *_: ends.append(recorder.now)))
        stack.enter_context(torch.set_grad_enabled(training))
        stack.enter_context(recorder)
        inputs = torch.empty(shape, dtype=dtype, device=META)
        with rules, rules.emulated_autocast():
            output = model(inputs, **_keywords(model, inputs, training=training))
            loss = _loss(output) if training else None
        rules.drop_cast_weights()
        if loss is not None:
            recorder.forward_end = recorder.now
            loss.backward()
    for parameter in model.parameters():
        if parameter.grad is not None and (record := recorder.allocation_of(parameter.grad)):
            record.is_gradient = True
    return _pass_of(recorder, list(zip(starts, ends, strict=True)))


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


def _keywords(model: nn.Module, inputs: torch.Tensor, *, training: bool) -> dict[str, Any]:
    """Further arguments for a transformers model: labels if it computes its own loss, or a seq2seq target."""
    if not hasattr(model, "config"):
        return {}
    accepted = inspect.signature(model.forward).parameters
    keywords: dict[str, Any] = {}
    if training and "use_cache" in accepted:
        keywords["use_cache"] = False
    if training and "labels" in accepted and type(model).__name__.endswith(_LANGUAGE_HEADS):
        keywords["labels"] = inputs
    elif "decoder_input_ids" in accepted:
        keywords["decoder_input_ids"] = inputs
    return keywords


def _loss(output: Any) -> torch.Tensor:
    """Cross-entropy on each head's scores, or the mean of an output that is not scores."""
    if isinstance(output, Mapping):
        if isinstance(output.get("loss"), torch.Tensor):
            own: torch.Tensor = output["loss"]
            return own
        logits = [value for key, value in output.items() if "logits" in key]
        output = logits or list(output.values())
    heads = [tensor for tensor in tensors_in([output]) if tensor.requires_grad]
    if not heads:
        raise ValueError("its output does not depend on any trainable parameter")
    losses = [
        functional.cross_entropy(head, head.new_empty(len(head), dtype=torch.int64)) if head.dim() == 2 else head.mean()
        for head in heads
    ]
    return sum(losses[1:], losses[0])
