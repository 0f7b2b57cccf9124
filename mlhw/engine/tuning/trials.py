"""Trial steps for one job on this machine: whether they are worth taking, and which choice they find faster."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import torch
from torch import distributed

from mlhw.engine.devices import Backend
from mlhw.engine.loop.epochs import Schedule
from mlhw.engine.loop.feeds import Batch, Feed
from mlhw.engine.loop.step import EagerStep, Step
from mlhw.engine.measuring import Memo, fastest_times, winner, winner_by_turns
from mlhw.engine.proof.snapshots import rehearsal
from mlhw.engine.tuning.survey import Survey
from mlhw.machine.allotment import available_ram_mib
from mlhw.predictor.memory.footprint import MIB, ROOM_FOR_TRIALS, Footprint, samples_at_once
from mlhw.spec import RunSpec

_CHEAP_STEP_FLOPS = 5e9  # trials of such a step take well under a second
_STEPS_THAT_REPAY_TRIALS = 50
TINY_STEP_FLOPS = 2e8  # here Python's share is so large that even the short last batch is worth recording
_FLOPS_FOR_A_THREAD = 2e7  # with this much work a step, a thread always repays waking it
_TRIAL_S = 0.1


@dataclass
class Trials:
    spec: RunSpec
    backend: Backend
    feed: Feed
    schedule: Schedule
    cost: Survey
    need: Footprint

    @cached_property
    def has_room(self) -> bool:
        """Whether memory holds trial steps on whole batches."""
        return self.has_room_for(samples_at_once(self.spec))

    def has_room_for(self, samples: int) -> bool:
        free_bytes = self.backend.free_gpu_bytes() or available_ram_mib() * MIB / self.schedule.world
        return self.on_every_rank(self.need.bytes_for(samples) * ROOM_FOR_TRIALS < free_bytes)

    def on_every_rank(self, holds: bool) -> bool:
        """Whether something holds in all the data-parallel processes, which must choose alike."""
        if self.schedule.world == 1:
            return holds
        lowest = torch.tensor(int(holds), device=self.backend.device)
        distributed.all_reduce(lowest, distributed.ReduceOp.MIN)
        return bool(lowest)

    @property
    def step_is_tiny(self) -> bool:
        return self._step_flops < TINY_STEP_FLOPS

    @property
    def repay(self) -> bool:
        """Whether to time trial steps: they must repay their time and fit in memory."""
        is_long = self.spec.epochs * len(self.schedule.sizes) >= _STEPS_THAT_REPAY_TRIALS
        is_cheap = self._step_flops < _CHEAP_STEP_FLOPS or self.backend.kind == "cuda"
        is_alone = self.schedule.world == 1  # ranks could reach different answers
        return (is_long or is_cheap) and is_alone and self.has_room

    def batch(self, size: int | None = None) -> Batch:
        (batch,) = self.batches(size or self.schedule.sizes[0], 1)
        return batch

    def batches(self, size: int, count: int, start: int = 0) -> list[Batch]:
        rows = torch.arange(start, start + size * count) % self.schedule.n_rows
        return list(self.feed.batches(rows, [size] * count))

    def faster_layout(self, eager: EagerStep, use_layout: Callable[[bool], None], usual: bool, margin: float) -> bool:
        """Whether channels-last is the layout to take. The one that is not `usual` must win by `margin`."""

        def time_s(channels_last: bool) -> float:
            with rehearsal(eager):
                use_layout(channels_last)
                trial = {channels_last: partial(eager.gradients, *self.batch())}
                return fastest_times(trial, self.backend, _TRIAL_S, max_rounds=8)[channels_last]

        def time_both() -> bool:
            # The layouts cannot be interleaved, so other work can outweigh the margin, and a wrong one costs dearly.
            return usual if self._memo.is_from_busy_machine else winner_by_turns((usual, not usual), time_s, margin)

        return bool(self._memo.recall("channels_last", time_both))

    def replay_is_faster(self, replay: Step, eager: EagerStep) -> bool:
        def time_both() -> bool:
            batch = self.batch()
            with rehearsal(eager):
                trials = {True: partial(replay, *batch), False: partial(eager, *batch)}
                return winner(fastest_times(trials, self.backend, _TRIAL_S, max_rounds=10))

        return bool(self._memo.recall("capture", time_both))

    def best_threads(self, step: Step, eager: EagerStep) -> int:
        """The threads that run this step fastest. Only a very small step can gain from fewer than there are."""
        most = self.backend.threads
        fewest = max(1, int(self._step_flops / _FLOPS_FOR_A_THREAD))

        def time_s(count: int) -> float:
            torch.set_num_threads(count)
            return fastest_times({count: partial(step, *self.batch())}, self.backend, _TRIAL_S / 2)[count]

        def time_counts() -> int:
            counts = sorted({max(fewest, most // 2**halvings) for halvings in range(most.bit_length())})
            with rehearsal(eager):  # more threads suffer more from any other load, so they must earn their place
                return winner_by_turns(counts, time_s, margin=0.1)

        return int(self._memo.recall(f"threads {step is not eager}", time_counts)) if fewest < most else most

    @cached_property
    def _memo(self) -> Memo:
        job = self.spec.model_dump(include={"model", "optimizer", "accumulation", "checkpointing"})
        return Memo(self.backend, job, self.spec.options, self.need, self.cost, self.schedule.sizes[0])

    @property
    def _step_flops(self) -> float:
        return self.cost.flops_per_sample * self.schedule.sizes[0]


def forget_peak(backend: Backend) -> None:
    """Start a GPU's peak memory anew: trials and checks are not the job."""
    if backend.kind == "cuda":
        backend.empty_cache()
        torch.cuda.reset_peak_memory_stats(backend.device)
