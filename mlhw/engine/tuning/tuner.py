"""Settle each loop option for this model on this machine. One that fails falls back, with a notice."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import torch
from torch import nn

from mlhw.engine import memory
from mlhw.engine.capture.replayed_step import PASSES, capture
from mlhw.engine.devices import Backend
from mlhw.engine.loop.epochs import Schedule
from mlhw.engine.loop.feeds import Batch, Feed, Mark, no_mark
from mlhw.engine.loop.step import EagerStep, Step, make_optimizer, untouched
from mlhw.engine.measuring import CLEAR_MARGIN, Memo, fastest_times, winner, winner_by_turns
from mlhw.engine.tuning import layout
from mlhw.engine.tuning.survey import Survey
from mlhw.machine.allotment import available_ram_mib
from mlhw.predictor.memory.footprint import Footprint, samples_at_once
from mlhw.results import Notice
from mlhw.spec import OptionValue, RunSpec
from mlhw.workloads.loop_options import AUTO, OPTIONS

_CHEAP_STEP_FLOPS = 5e9  # trials of such a step take well under a second
_STEPS_THAT_REPAY_TRIALS = 50
_TINY_STEP_FLOPS = 2e8  # here Python's share is so large that even the short last batch is worth recording
_FLOPS_FOR_A_THREAD = 2e7  # with this much work a step, a thread always repays waking it
_ROOM_FOR_TRIALS = 3  # times the memory that training needs
_TRIAL_S = 0.1
_MARGIN_OVER_KERNELS = 0.15


@dataclass
class Tuner:
    """Updates `options` to what is really used. The model's weights and the random state end as they began."""

    spec: RunSpec
    options: dict[str, OptionValue]
    backend: Backend
    model: nn.Module
    feeds: tuple[Feed, Feed]
    schedule: Schedule
    n_test: int
    cost: Survey
    need: Footprint
    notices: list[Notice] = field(default_factory=list)

    def tune(self, smallest: int) -> tuple[nn.Module, EagerStep, Step]:
        """Returns the module to evaluate, the step as it runs from Python, and the step to train with."""
        options = self.options
        options["keep_memory"] = bool(options["keep_memory"]) and self._has_room and memory.keep_freed_memory()
        if self.backend.kind == "mps" and self.backend.precision == "amp_fp16":
            options["fused_optimizer"] = False  # in torch 2.9, Apple's fused kernels silently ignore the loss scale
        self._autotune(False)  # not for the two-sample checks, whose shapes are never seen again
        runner = self._choose_layout(smallest)
        eager = self._make_step(runner, smallest)
        self._autotune(True)
        if options["compile"]:
            self._compile(eager)
        step = self._choose_step(eager)
        self._fit_threads(eager, step)
        if options["cudnn_autotune"] and layout.has_convolutions(self.model) and not self.cost.side_effect:
            self._warm_up_cudnn(runner, eager)
        if self.backend.kind == "cuda":  # trials are not the job: its peak memory starts here
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats(self.backend.device)
        return runner, eager, step

    @cached_property
    def _memo(self) -> Memo:
        weights = [tuple(weight.shape) for weight in self.model.parameters()]
        job = self.spec.model_dump(include={"model", "optimizer", "accumulation", "checkpointing"})
        return Memo(self.backend, job, self.spec.options, weights, self.cost, self.schedule.sizes[0])

    @cached_property
    def _has_room(self) -> bool:
        free_bytes = self.backend.free_gpu_bytes() or available_ram_mib() * 2**20 / self.schedule.world
        return self.need.bytes_for(samples_at_once(self.spec)) * _ROOM_FOR_TRIALS < free_bytes

    @property
    def _step_flops(self) -> float:
        return self.cost.flops_per_sample * self.schedule.sizes[0]

    @property
    def _may_try(self) -> bool:
        """Whether to time trial steps: they must repay their time, fit in memory and have no side effects."""
        is_long = self.spec.epochs * len(self.schedule.sizes) >= _STEPS_THAT_REPAY_TRIALS
        is_cheap = self._step_flops < _CHEAP_STEP_FLOPS or self.backend.kind == "cuda"
        is_alone = self.schedule.world == 1  # ranks could reach different answers
        return (is_long or is_cheap) and self._has_room and is_alone and not self.cost.side_effect

    def _batch(self, size: int | None = None, start: int = 0) -> Batch:
        size = size or self.schedule.sizes[0]
        (batch,) = self.feeds[0].batches(torch.arange(start, start + size) % self.schedule.n_rows, [size])
        return batch

    def _autotune(self, wanted: bool) -> None:
        if self.backend.kind == "cuda":
            torch.backends.cudnn.benchmark = wanted and bool(self.options["cudnn_autotune"])

    def _warm_up_cudnn(self, runner: nn.Module, eager: EagerStep) -> None:
        """Run every batch size once, or cuDNN's tuning of each would count in the first epoch and the peak memory."""
        with suppress(RuntimeError), eager.rehearsal():  # the epoch meets any error again, and explains it
            for size in set(self.schedule.sizes):
                eager.gradients(*self._batch(size))
            runner.eval()
            with torch.no_grad(), self.backend.autocast():
                for size in set(Schedule(self.n_test, samples_at_once(self.spec)).sizes):
                    runner(self._batch(size)[0])
        runner.train()

    def _give_up(self, option: str, reason: object, code: str = "fallback") -> None:
        self.options[option] = False
        message = str(reason).strip() or type(reason).__name__
        first_line = message.splitlines()[0].rstrip(".")[:300]
        self.notices.append(Notice(code=code, text=f"“{OPTIONS[option].title}” is off: {first_line}."))

    def _choose_layout(self, smallest: int) -> nn.Module:
        asked = self.options["channels_last"]
        if not (asked and layout.has_convolutions(self.model)):
            self.options["channels_last"] = False
            return self.model
        try:
            runner = layout.to_channels_last(self.model, self.backend, self._batch(2)[0])
            # In float32, cuDNN has few channels-last kernels, and transposes for the rest.
            usual = self.backend.kind == "cpu" or self.backend.precision != "fp32"
            if asked != AUTO:
                chosen = True
            elif self._may_try:
                chosen = self._memo.recall("channels_last", partial(self._time_layouts, runner, smallest, usual))
            else:
                chosen = usual
        except Exception as error:
            self._give_up("channels_last", error)
            chosen = False
        self._use_layout(chosen)
        return runner if chosen else self.model

    def _use_layout(self, channels_last: bool) -> None:
        layout.lay_out(self.model, torch.channels_last if channels_last else torch.contiguous_format)
        self.options["channels_last"] = self.feeds[0].channels_last = self.feeds[1].channels_last = channels_last

    def _time_layouts(self, runner: nn.Module, smallest: int, usual: bool) -> bool:
        eager = self._eager(runner, smallest, fused=False)

        def time_s(channels_last: bool) -> float:
            with untouched(self.model, self.backend):
                self._use_layout(channels_last)
                trial = {channels_last: partial(eager.gradients, *self._batch())}
                return fastest_times(trial, self.backend, _TRIAL_S, max_rounds=8)[channels_last]

        # The C kernels need channels-last, and this trial does not see what they gain.
        margin = _MARGIN_OVER_KERNELS if self.options["capture"] and self.options["skip_zeros"] else CLEAR_MARGIN
        self._autotune(True)
        chosen = winner_by_turns((usual, not usual), time_s, margin)
        self._autotune(False)
        return chosen

    def _eager(self, runner: nn.Module, smallest: int, *, fused: bool) -> EagerStep:
        capturable = fused and self.backend.kind == "cuda" and bool(self.options["capture"])
        optimizer = make_optimizer(self.model, self.spec, fused=fused, capturable=capturable)
        return EagerStep(runner, optimizer, self.backend, self.spec.accumulation, smallest)

    def _make_step(self, runner: nn.Module, smallest: int) -> EagerStep:
        if self.options["fused_optimizer"]:
            try:
                if any(getattr(module, "sparse", False) is True for module in self.model.modules()):
                    raise RuntimeError("the model has sparse gradients")
                if not all(weight.is_floating_point() for weight in self.model.parameters() if weight.requires_grad):
                    raise RuntimeError("the model has complex weights")
                eager = self._eager(runner, smallest, fused=True)
                if self.backend.kind != "cpu":  # a GPU's kernels state their other conditions only when called
                    with eager.rehearsal():
                        eager(*self._batch(2))
                return eager
            except RuntimeError as error:
                self._give_up("fused_optimizer", error)
        return self._eager(runner, smallest, fused=False)

    def _compile(self, eager: EagerStep) -> None:
        plain = eager.model
        try:
            compiled: Any = torch.compile(plain, dynamic=False)
            eager.model = compiled
            with eager.rehearsal():
                for size in set(self.schedule.sizes):  # each shape compiles, and none may do so in a timed epoch
                    eager(*self._batch(size))
        except Exception as error:
            eager.model = plain
            self._give_up("compile", error)

    def _choose_step(self, eager: EagerStep) -> Step:
        asked = self.options["capture"]
        passes = [name for name in PASSES if self.options[name]]
        self.options.update(dict.fromkeys(PASSES, False), capture=False)
        if not asked or (asked == AUTO and (self.schedule.world > 1 or self.spec.checkpointing)):
            return eager
        if reason := self._why_no_replay(eager):
            self._give_up("capture", reason)
            return eager
        if asked == AUTO and not self._may_try:
            return eager
        size, last = self.schedule.sizes[0], self.schedule.sizes[-1]
        try:
            captured = capture(eager, self._batch(), self._batch(start=size // 2 + 1), self._memo, passes)
            steps = {size: captured.step}
            if asked == AUTO and not self._memo.recall("capture", partial(self._is_faster, captured.step, eager)):
                return eager
            if last != size and self._step_flops < _TINY_STEP_FLOPS:
                steps[last] = capture(eager, self._batch(last), self._batch(last, last), self._memo, passes).step
        except Exception as error:
            self._give_up("capture", error)
            return eager
        self.options.update(captured.used, capture=True)
        for name, failure in captured.not_compiled.items():
            self._give_up(name, failure, code="compiler")

        def step(x: torch.Tensor, y: torch.Tensor, weight: float = 1.0, mark: Mark = no_mark, /) -> torch.Tensor:
            return steps.get(y.numel(), eager)(x, y, weight, mark)

        return step

    def _why_no_replay(self, eager: EagerStep) -> str | None:
        if self.cost.side_effect:
            return f"the model {self.cost.side_effect}, which a replay would skip"
        if self.schedule.world > 1:
            return "data-parallel steps are not recorded"
        if self.spec.checkpointing:
            return "checkpointing rewinds the random state, which a replay cannot"
        if not self.options["fused_optimizer"]:
            return "it needs the fused optimizer"
        if eager.scaler and self.backend.kind == "cpu":
            return "float16's loss scaler cannot be recorded on a CPU"
        return None

    def _is_faster(self, recorded: Step, eager: EagerStep) -> bool:
        batch = self._batch()
        with eager.rehearsal():
            trials = {True: partial(recorded, *batch), False: partial(eager, *batch)}
            return winner(fastest_times(trials, self.backend, _TRIAL_S, max_rounds=10))

    def _fit_threads(self, eager: EagerStep, step: Step) -> None:
        asked = self.options["fit_threads"]
        self.options["fit_threads"] = False
        most = self.backend.threads
        fewest = max(1, int(self._step_flops / _FLOPS_FOR_A_THREAD))
        if not (asked and self.spec.threads is None and self._may_try and fewest < most):
            return

        def time_s(count: int) -> float:
            torch.set_num_threads(count)
            return fastest_times({count: partial(step, *self._batch())}, self.backend, _TRIAL_S / 2)[count]

        def time_counts() -> int:
            counts = sorted({max(fewest, most // 2**halvings) for halvings in range(most.bit_length())})
            with eager.rehearsal():  # more threads suffer more from any other load, so they must earn their place
                return winner_by_turns(counts, time_s, margin=0.1)

        count = self._memo.recall(f"threads {self.options['capture']}", time_counts)
        torch.set_num_threads(count)
        if count < most:
            self.options.update(fit_threads=True, step_threads=count)
            text = f"Steps used {count} of the {most} threads: they are so small that more measured no faster."
            self.notices.append(Notice(code="step_threads", text=text))
