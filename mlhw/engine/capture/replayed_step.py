"""Record a step, improve it, and accept it only if it gives PyTorch's own gradients on another batch."""

from collections.abc import Collection
from typing import NamedTuple

import torch

from mlhw.engine.capture import kernels, rewrites
from mlhw.engine.capture.cuda_graph import GraphStep
from mlhw.engine.capture.native import NoCompilerError
from mlhw.engine.capture.player import TapeStep
from mlhw.engine.capture.pooled_convolution import fuse_pooling
from mlhw.engine.capture.pooled_gradients import skip_zeros
from mlhw.engine.capture.tape import NotReplayableError, fingerprint, record
from mlhw.engine.loop.feeds import Batch
from mlhw.engine.loop.step import EagerStep, Step
from mlhw.engine.measuring import Memo

# Of the gradient's length. Rounding flips a few ReLUs in a deep network; a wrong recording is off by about 1.
_TOLERANCE = {"fp32": 0.02, "tf32": 0.1}
_HALF_TOLERANCE = 0.2
PASSES = ("pool_first", "skip_zeros", "fuse_pooling", "pick_kernels")


class Captured(NamedTuple):
    step: Step
    used: dict[str, bool]  # which passes changed it
    not_compiled: dict[str, NoCompilerError]  # by pass


def capture(eager: EagerStep, batch: Batch, other: Batch, memo: Memo, passes: Collection[str]) -> Captured:
    """Record a step on `batch`, and check it on `other`. The model is left as it was."""
    step: GraphStep | TapeStep
    used = {}
    not_compiled = {}
    with eager.rehearsal():
        if eager.backend.kind == "cuda":
            step = GraphStep(eager, *batch)
        else:
            eager(*batch)
            tape = record(eager, *batch)
            rewrites.fold_views(tape)
            used["pool_first"] = "pool_first" in passes and rewrites.pool_before_relu(tape) > 0
            for name, rewrite in (("skip_zeros", skip_zeros), ("fuse_pooling", fuse_pooling)):
                try:
                    used[name] = name in passes and rewrite(tape, eager.backend) > 0
                except NoCompilerError as error:
                    not_compiled[name] = error
                    break
            rewrites.drop_small_calls(tape)
            rewrites.reuse_memory(tape)
            used["pick_kernels"] = "pick_kernels" in passes and kernels.pick_kernels(tape, eager.backend) > 0
            step = TapeStep(tape)
    if isinstance(step, TapeStep):
        is_faithful = memo.recall(f"faithful {fingerprint(step.tape)}", lambda: _is_faithful(step, eager, other))
    else:
        is_faithful = _is_faithful(step, eager, other)
    if not is_faithful:
        raise NotReplayableError("the replay did not give the same gradients as the model")
    return Captured(step, used, not_compiled)


def _is_faithful(step: GraphStep | TapeStep, eager: EagerStep, batch: Batch) -> bool:
    """Whether the replay's gradients, taken together as one vector, are close to the model's own."""
    x, y = batch
    with eager.rehearsal():
        eager(x.clone(), y)  # a model may change its input in place
        expected = [weight.grad for weight in eager.model.parameters() if weight.grad is not None]
    with eager.rehearsal():
        found = step.gradients(x, y)
    squared_error = squared_length = 0.0
    for ours, theirs in zip(found, expected, strict=True):
        # A loss scaler's first steps overflow on purpose, and then both sides are left out alike.
        if eager.scaler is None and ours.isfinite().all() != theirs.isfinite().all():
            return False
        squared_error += _sum_of_finite_squares(ours - theirs)
        squared_length += _sum_of_finite_squares(theirs)
    return squared_error <= squared_length * _TOLERANCE.get(eager.backend.precision, _HALF_TOLERANCE) ** 2


def _sum_of_finite_squares(values: torch.Tensor) -> float:
    return values.nan_to_num(posinf=0.0, neginf=0.0).double().square().sum().item()
