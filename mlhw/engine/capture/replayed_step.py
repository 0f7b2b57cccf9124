"""Record a step and improve it, and train with such recordings wherever there is one for the batch's size."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import NamedTuple

import torch

from mlhw.engine.capture import kernels, rewrites
from mlhw.engine.capture.attention import pick_attention
from mlhw.engine.capture.c_code.native import NoCompilerError
from mlhw.engine.capture.cuda_graph import GraphStep
from mlhw.engine.capture.idle_weights import skip_idle_weights
from mlhw.engine.capture.joined_calls import join_calls
from mlhw.engine.capture.merged_copies import merge_copies
from mlhw.engine.capture.player import TapeStep
from mlhw.engine.capture.pooled_convolution import fuse_pooling
from mlhw.engine.capture.pooled_gradients import skip_zeros
from mlhw.engine.capture.tape import Tape, record
from mlhw.engine.devices import Backend
from mlhw.engine.loop.feeds import Batch, Mark, no_mark
from mlhw.engine.loop.step import EagerStep

PASSES = ("pool_first", "skip_zeros", "fuse_pooling", "pick_kernels", "join_calls")
Replay = GraphStep | TapeStep


class Captured(NamedTuple):
    step: Replay
    used: dict[str, bool]  # which passes changed it
    not_compiled: dict[str, NoCompilerError]  # by pass


@dataclass
class ReplayedStep:
    by_size: dict[int, Replay]
    eager: EagerStep  # for any other size

    def __call__(self, x: torch.Tensor, y: torch.Tensor, weight: float = 1.0, mark: Mark = no_mark, /) -> torch.Tensor:
        return self.by_size.get(y.numel(), self.eager)(x, y, weight, mark)


def capture(eager: EagerStep, batch: Batch, passes: Collection[str]) -> Captured:
    """Record a step on `batch`. That trains the model, so do it in a rehearsal."""
    if eager.backend.kind == "cuda":
        return Captured(GraphStep(eager, *batch), {}, {})
    eager(*batch)
    tape = record(eager, *batch)
    rewrites.fold_views(tape)
    used = {"pool_first": "pool_first" in passes and rewrites.pool_before_relu(tape) > 0}
    not_compiled: dict[str, NoCompilerError] = {}

    def with_compiler(name: str, rewrite: Callable[[Tape, Backend], int]) -> None:
        if name in passes and not not_compiled:  # one notice says enough
            try:
                used[name] = rewrite(tape, eager.backend) > 0 or used.get(name, False)
            except NoCompilerError as error:
                if not used.get(name):
                    not_compiled[name] = error

    with_compiler("skip_zeros", skip_zeros)
    with_compiler("fuse_pooling", fuse_pooling)
    rewrites.drop_small_calls(tape)
    with_compiler("skip_zeros", skip_idle_weights)
    merge_copies(tape)
    rewrites.reuse_memory(tape)
    if "pick_kernels" in passes:
        used["pick_kernels"] = pick_attention(tape, eager.backend) + kernels.pick_kernels(tape, eager.backend) > 0
    with_compiler("join_calls", lambda tape, backend: join_calls(tape, batch, backend))
    return Captured(TapeStep(tape), used, not_compiled)
