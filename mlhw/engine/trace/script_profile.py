"""Make a profile from what was reported of a script's step.

A script runs at its own batch size. Its step is also taken with each sample repeated, and a size that is larger there
is one that grows with the batch. If that step fails, or runs other operators, the profile holds for one batch size.
"""

from collections import Counter
from math import ceil, log2
from typing import Any

import numpy as np

from mlhw.predictor.job import Variant
from mlhw.predictor.profiles import ModelProfile, Op, Pass, ScriptFacts, Tensors, WeightGroup, role_of
from mlhw.predictor.weights import weights_note
from mlhw.units import and_joined

Report = dict[str, Any]

FIXED_BATCH_NOTE = (
    "The script's step could not be repeated with another batch size, so no other size or accumulation is predicted. "
    "Change it in the script's own arguments, and ask again."
)
_NAMED_OPTIMIZERS = {
    "Adam": "adam", "AdamW": "adamw", "Adafactor": "adafactor", "Adam8bit": "adamw_8bit", "AdamW8bit": "adamw_8bit",
    "PagedAdam32bit": "paged_adamw", "PagedAdamW32bit": "paged_adamw",
    "PagedAdam8bit": "paged_adamw_8bit", "PagedAdamW8bit": "paged_adamw_8bit",
}  # fmt: skip
_MOST_LINES = 4


def profile_from(name: str, facts: Report, traces: list[Report]) -> ModelProfile:
    """`traces` are those of one step: as the script takes it, and in each experiment that succeeded."""
    batch_size, parts = _batch_of(facts)
    part_size = ceil((batch_size or 1) / parts)
    autocasts = bool(facts["autocast"]) and not facts["half_weights"]
    own = {trace["factor"]: trace for trace in traces if trace["autocast"] is None}
    other = {trace["factor"]: trace for trace in traces if trace["autocast"] is (not autocasts)}
    scales = _pair(own) is not None
    traced, resident_bytes = _pass_of(_pair(own) or (own[1], own[1]), part_size)
    unscaled = (other[1], other[1]) if 1 in other else None
    other_pair = _pair(other) if scales else unscaled
    switched = _pass_of(other_pair, part_size)[0] if other_pair else traced
    states = facts["state_bytes"] / max(1, facts["trained_bytes"])
    script = ScriptFacts(
        batch_size=batch_size,
        accumulation=parts,
        has_loader=facts["loader"] is not None,
        samples=facts["loader"] and facts["loader"]["samples"],
        precision=_precision_of(facts),
        tf32=facts["tf32"],
        optimizer=_nearest_optimizer(facts, states),
        optimizer_names=tuple(facts["optimizers"]),
        fused_optimizer=facts["fused"],
        optimizer_states=states,
        trainable_bytes=facts["trained_bytes"],
        frozen_bytes=facts["frozen_bytes"],
        checkpointing=facts["checkpointing"],
        copies_input=facts["copied_bytes"] > 0,
        scales=scales,
        other_precision=other_pair is not None,
        one_backward=facts["parts"] == 1 or facts["accumulated"],
        compiled=facts["compiled"],
        cuda_graphs=facts["cuda_graphs"],
    )
    groups = tuple(map(WeightGroup._make, facts["weight_groups"]))
    is_mixed = len({group.dtype for group in groups}) > 1
    return ModelProfile(
        model=name,
        input_shape=tuple(facts["sample_shape"]) or (1,),
        takes_tokens=facts["takes_tokens"] and facts["sample_shape"][0] > 1,
        parameter_sizes=tuple(map(tuple, facts["trained_sizes"])),
        frozen_parameters=facts["frozen"],
        buffer_bytes=resident_bytes,
        uses_attention=False,  # so that the script's own kind of attention serves every job
        passes={Variant(autocast=autocasts): traced, Variant(autocast=not autocasts): switched},
        notes=(*([weights_note(groups)] if is_mixed else []), *_notes(facts, script)),
        script=script,
        weight_groups=groups,
        uses_bfloat16=facts["bfloat16"],
    )


def _batch_of(facts: Report) -> tuple[int | None, int]:
    """The samples in a step, and its accumulated parts."""
    parts = facts["parts"] if facts["accumulated"] else 1
    loader, at_once = facts["loader"], facts["batch"]
    if loader is None:
        return at_once and at_once * parts, parts
    # A trainer may fetch ahead, so a count of fetches serves only where the parts do not tell.
    is_batch_a_part = parts > 1 and at_once == loader["batch"] and loader["fetches"] != 1
    samples = loader["batch"] * (parts if is_batch_a_part else max(1, loader["fetches"]))
    return max(samples, parts), parts


def _pair(by_factor: dict[int, Report]) -> tuple[Report, Report] | None:
    """Two traces that differ in nothing but their sizes, the second with twice the batch."""
    for factor in (1, 2):
        small, large = by_factor.get(factor), by_factor.get(2 * factor)
        if small and large and _outline(small) == _outline(large) and small["kernels"] != large["kernels"]:
            return small, large
    return None


def _outline(trace: Report) -> list[Any]:
    kernels = [(name, len(dims), len(sizes)) for name, *_, dims, sizes in (*trace["kernels"], *trace["once"])]
    return [kernels, [serial for serial, *_ in trace["tensors"]]]


def _pass_of(pair: tuple[Report, Report], part_size: int) -> tuple[Pass, int]:
    """The pass for any batch size, and the bytes that stay on the device from step to step, weights apart."""
    small, large = pair
    batch = part_size * small["factor"]
    rows, resident_bytes = [], 0
    for (_, size, stays, is_float32, gradient, workspace, *times), (_, doubled, *_) in zip(
        small["tensors"], large["tensors"], strict=True
    ):
        power = max(0, round(log2(doubled / size)))
        if stays and not power:
            resident_bytes += size
        else:
            role = role_of(gradient=gradient, workspace=workspace)
            rows.append((ceil(size / batch**power), power, is_float32, role, *times))
    traced = Pass(
        ops=_ops(small["kernels"], large["kernels"], batch),
        views=small["views"],
        tensors=Tensors(*np.array(rows, dtype=np.int64).T),
        forward_end=small["forward_end"],
        blocks=tuple(map(tuple, small["blocks"])),
        once=_ops(small["once"], large["once"], batch),
    )
    return traced, resident_bytes


def _ops(small: list[Any], large: list[Any], batch: int) -> tuple[Op, ...]:
    calls: Counter[tuple[Any, ...]] = Counter()
    for (*kind, dims, sizes), (*_, doubled_dims, doubled_sizes) in zip(small, large, strict=True):
        scaled = tuple(-size / batch if more > size else size for size, more in zip(dims, doubled_dims, strict=True))
        growing = sum(size for size, more in zip(sizes, doubled_sizes, strict=True) if more > size)
        if small is large and kind[0].startswith("convolution"):
            growing = sum(size for size in sizes if not _is_filter(size, dims, half=kind[2]))
        calls[*kind, scaled, sum(sizes) - growing, round(growing / batch)] += 1
    return tuple(Op._make([*key, count]) for key, count in calls.items())


def _is_filter(size_bytes: int, dims: list[int], *, half: bool) -> bool:
    """Whether this is a convolution's weight or bias. The predictor tells that it has a bias by its fixed bytes."""
    _, inputs, outputs, groups, area, *_ = dims
    return size_bytes // (2 if half else 4) in (inputs // groups * outputs * area, outputs)


def _precision_of(facts: Report) -> str:
    if facts["half_weights"]:
        return str(facts["half_weights"])
    if facts["autocast"]:
        return f"amp_{facts['autocast']}"
    return "tf32" if facts["tf32"] == "on" else "fp32"


def _nearest_optimizer(facts: Report, states: float) -> str:
    """The kind whose update the predictor times. A script's own update was traced with the rest of its step."""
    names = facts["optimizers"]
    if not names:
        return "none"
    if names[0] in _NAMED_OPTIMIZERS:
        return "adamw" if names[0] == "Adam" and facts["decoupled"] else _NAMED_OPTIMIZERS[names[0]]
    if set(names) == {"SGD"}:
        return "sgd_momentum" if states else "sgd"
    return "adam" if states > 1.5 else "sgd_momentum"


def _notes(facts: Report, script: ScriptFacts) -> list[str]:
    notes = list(dict.fromkeys([*facts["notes"], *facts["remarks"]]))
    if facts["made_up_at"]:
        notes.append(f"A trace has no weights, so the values read at {_lines(facts['made_up_at'])} were made up.")
    if facts["made_up_shapes_at"]:
        notes.append(
            f"The sizes at {_lines(facts['made_up_shapes_at'])} depend on values that were made up, and may be far "
            "off: a mask was taken to select everything."
        )
    if (loader := facts["loader"]) and loader["seen"]:
        notes.append(
            f"Its batches vary in size, and the largest of the first {loader['seen']:,} was traced. Their mean is "
            f"{loader['mean_share']:.0%} of that, so the times are on the long side."
        )
    if others := sorted(set(script.optimizer_names) - {*_NAMED_OPTIMIZERS, "SGD"}):
        notes.append(f"The state of {' and '.join(others)} is counted as traced, but its update's time is rough.")
    if (functions := facts["compiled_functions"]) and not script.compiled:
        notes.append(
            f"The script gives {and_joined(functions)} to torch.compile, which mlhw follows only on a module. So the "
            "times are an eager step's, unless you add --compile, which takes the whole step as compiled."
        )
    if not script.scales:
        notes.append(FIXED_BATCH_NOTE)
    return notes


def _lines(lines: list[str]) -> str:
    more = len(lines) - _MOST_LINES
    return ", ".join(lines[:_MOST_LINES]) + (f" and {more} more" if more > 0 else "")
