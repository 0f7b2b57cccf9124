"""Put a finished step into plain values, for the engine to make a profile of."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from mlhw.engine.trace import stored
from mlhw.engine.trace.inside.experiments import tensors_of
from mlhw.engine.trace.inside.ledger import Block, Ledger
from mlhw.engine.trace.inside.records import Step, weights_of

_HALF_NAMES = {torch.float16: "fp16", torch.bfloat16: "bf16"}


def trace_of(step: Step, ledger: Ledger) -> dict[str, Any]:
    """The step's kernels and allocations. Of accumulated parts, only the first counts, and what follows the last."""
    began, last = step.began or 0, step.parts[-1].end
    end = step.parts[0].end if step.is_accumulated else last
    apart = {id(ledger.allocation_of(tensor)) for tensor in (*_weights(step, ledger), *_states(step))}
    tensors = []
    for block in ledger.allocations:
        assert isinstance(block, Block)
        freed = min(end + 1, end + 1 if block.freed is None else block.freed)
        if id(block) in apart or block.born >= end or freed <= began or (block.muted and block.born >= began):
            continue
        stays = block.freed is None and block.born < max(began if step.number == 1 else 0, step.opened)
        times = [max(0, time - began) for time in (block.born, block.last_forward_use, freed)]
        kind = [stays and not block.is_gradient, block.is_float32, block.is_gradient, block.is_workspace]
        tensors.append([block.serial, block.size_bytes * block.enlarged_by, *kind, *times])
    return {
        "kernels": [kernel[1:] for kernel in ledger.kernels if kernel.time < end],
        "once": [kernel[1:] for kernel in ledger.kernels if kernel.time >= last],
        "views": sum(time < end for time in ledger.view_times),
        "tensors": tensors,
        "forward_end": max(1, (step.forward_end or 0) - began),
        "blocks": [(start - began, stop - began) for start, stop in step.blocks if stop <= end],
    }


def facts_of(step: Step, ledger: Ledger) -> dict[str, Any]:
    trained = _trained(step)
    known = {id(weight) for weight in trained}
    frozen = [weight for weight in _weights(step, ledger) if id(weight) not in known]
    optimizers = list({id(optimizer): optimizer for optimizer in step.optimizers}.values())
    return {
        "parts": len(step.parts),
        "accumulated": step.is_accumulated,
        "batch": step.batch,
        "sample_shape": step.sample_shape,
        "takes_tokens": step.takes_tokens,
        "trained_sizes": sorted(Counter(weight.numel() for weight in trained).items()),
        "trained_bytes": sum(weight.nbytes for weight in trained),
        "frozen": sum(map(stored.elements_of, frozen)),
        "frozen_bytes": sum(weight.nbytes for weight in frozen),
        "weight_groups": stored.groups_of(frozen, trained=False) + stored.groups_of(trained, trained=True),
        "bfloat16": ledger.saw_bfloat16 and step.autocast != torch.bfloat16,
        "half_weights": half_precision_of([*trained, *frozen]),
        "autocast": _HALF_NAMES.get(step.autocast) if step.autocast else None,
        "tf32": _tf32(),
        "optimizers": [_name_of(optimizer) for optimizer in optimizers],
        "decoupled": any(group.get("decoupled_weight_decay") for one in optimizers for group in one.param_groups),
        "fused": any(group.get("fused") for optimizer in optimizers for group in optimizer.param_groups),
        "state_bytes": sum(state.nbytes for state in _states(step) if state.dim()),
        "checkpointing": step.checkpointing,
        "copied_bytes": ledger.copied_bytes,
        "made_up_at": list(ledger.values.made_up_at),
        "made_up_shapes_at": list(ledger.values.made_up_shapes_at),
        "notes": sorted(ledger.notes),
    }


def half_precision_of(weights: Iterable[Tensor]) -> str | None:
    """fp16 or bf16, if most of these weights have that type. Packed ones are left out."""
    sizes: Counter[torch.dtype] = Counter()
    for weight in weights:
        if not stored.is_packed(weight):
            sizes[weight.dtype] += weight.numel()
    return _HALF_NAMES.get(sizes.most_common(1)[0][0]) if sizes else None


def _name_of(optimizer: Any) -> str:
    """Its class's name. Trainer asks bitsandbytes for a plain AdamW, and makes it paged or 8-bit by arguments."""
    name = type(optimizer).__name__
    if not type(optimizer).__module__.startswith("bitsandbytes."):
        return name
    kind = name.removeprefix("Paged").removesuffix("8bit").removesuffix("32bit")
    return f"{'Paged' if optimizer.is_paged else ''}{kind}{optimizer.args.optim_bits}bit"


def _trained(step: Step) -> list[Tensor]:
    """The weights that were updated. An optimizer may also hold frozen ones."""
    held = weights_of(step.optimizers)
    return _distinct([*step.updated_by_hand, *(weight for weight in held if id(weight) in step.with_gradients)])


def _weights(step: Step, ledger: Ledger) -> list[Tensor]:
    parameters = [weight for weight in ledger.weights.values() if isinstance(weight, nn.Parameter)]
    return _distinct([*_trained(step), *parameters])


def _states(step: Step) -> list[Tensor]:
    states = [list(optimizer.state.values()) for optimizer in step.optimizers]
    return _distinct([state for state in tensors_of(states) if state.is_meta])


def _distinct(tensors: list[Tensor]) -> list[Tensor]:
    """Each tensor once, though several objects may stand for it."""
    found: dict[tuple[int, int], Tensor] = {}
    for tensor in tensors:
        found.setdefault((tensor.untyped_storage()._cdata, int(tensor.storage_offset())), tensor)
    return list(found.values())


def _tf32() -> str:
    backends: Any = torch.backends
    if getattr(backends.cuda.matmul, "fp32_precision", None) == "tf32":
        return "on"
    with suppress(RuntimeError):  # torch refuses the old switches once a script has used the new ones
        if backends.cuda.matmul.allow_tf32:
            return "on"
        if not backends.cudnn.allow_tf32:
            return "off"
    return "default"
