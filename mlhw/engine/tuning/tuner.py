"""Settle each loop option for this model on this machine. One that is not proven falls back, with a notice."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import nn

from mlhw.engine import memory
from mlhw.engine.capture.replayed_step import PASSES, Captured, Replay, ReplayedStep, capture
from mlhw.engine.loop.epochs import Schedule
from mlhw.engine.loop.feeds import Feed
from mlhw.engine.loop.step import EagerStep, Step, make_optimizer
from mlhw.engine.measuring import CLEAR_MARGIN
from mlhw.engine.proof.copies import Copies
from mlhw.engine.proof.draws import Orders, layout_of_draws
from mlhw.engine.proof.findings import Findings, examine
from mlhw.engine.proof.snapshots import rehearsal
from mlhw.engine.proof.updates import prove
from mlhw.engine.tuning import layout
from mlhw.engine.tuning.choices import Choices
from mlhw.engine.tuning.trials import Trials, forget_peak
from mlhw.predictor.memory.footprint import samples_at_once
from mlhw.results import Notice
from mlhw.workloads import is_users_code
from mlhw.workloads.loop_options import AUTO

_CHANGE_THE_STEP = ("capture", "compile", "channels_last", "fused_optimizer")
_UPDATES_TO_PROVE = 3  # the optimizer's first has no state to get wrong
_SAMPLES_TO_PROVE = 16  # for the options that do not depend on the batch's size
_MARGIN_OVER_KERNELS = 0.15


class Tuned(NamedTuple):
    runner: nn.Module  # the module to evaluate
    eager: EagerStep  # the step as it runs from Python
    step: Step  # the step to train with


class Tuner:
    """Updates `choices` to what is really used. The model that it returns, and the random state, are as built."""

    def __init__(self, choices: Choices, trials: Trials, copies: Copies, test_feed: Feed, smallest: int) -> None:
        self._choices, self._options = choices, choices.options
        self._trials, self._spec, self._backend = trials, trials.spec, trials.backend
        self._copies = copies
        self._feeds = trials.feed, test_feed
        self._smallest = smallest
        self._findings = Findings()
        self._views_may_copy = False
        self._draws: Orders = {}

    def tune(self, n_test: int) -> Tuned:
        options = self._options
        options["keep_memory"] = bool(options["keep_memory"]) and self._trials.has_room and memory.keep_freed_memory()
        if self._backend.kind == "mps" and self._backend.precision == "amp_fp16":
            options["fused_optimizer"] = False  # in torch 2.9, Apple's fused kernels silently ignore the loss scale
        options["channels_last"] = layout.has_convolutions(self._copies.model) and options["channels_last"]
        self._autotune(False)  # not for the checks on a few samples, whose shapes are never seen again
        if any(options[name] for name in _CHANGE_THE_STEP):
            self._examine()
        self._choose_layout()
        self._prove_eager()
        self._autotune(True)
        tuned = self._choose_step(n_test) or self._afresh()
        forget_peak(self._backend)
        return tuned

    @property
    def is_stateless(self) -> bool:
        """Whether the choices rest on the model's Python doing the same at every step."""
        return not self._findings.stateful and any(self._options[name] for name in _CHANGE_THE_STEP)

    def _examine(self) -> None:
        """Close every path that the model is not known to suit."""
        try:
            found = self._findings = examine(self._copies, self._backend, self._trials.batch(2)[0])
        except Exception as error:  # the epochs meet it again, and explain it
            reason = f"the model could not be examined ({error})"
            found = self._findings = Findings(reason, reason, reason)
        closed = {"fused_optimizer": found.against_fusing, "channels_last": found.against_layout}
        for option, why in {**closed, "compile": found.stateful}.items():
            if why and self._options[option]:
                self._choices.give_up(option, why)

    def _autotune(self, wanted: bool) -> None:
        if self._backend.kind == "cuda":
            torch.backends.cudnn.benchmark = wanted and bool(self._options["cudnn_autotune"])

    @property
    def _may_time(self) -> bool:
        return not self._findings.stateful and self._trials.repay

    def _eager(self, *, fused: bool) -> EagerStep:
        """A step for the copy in use, in the chosen layout."""
        model, channels_last = self._copies.model, bool(self._options["channels_last"])
        capturable = fused and self._backend.kind == "cuda" and bool(self._options["capture"])
        for feed in self._feeds:
            feed.channels_last = channels_last
        if channels_last:
            layout.lay_out(model, torch.channels_last)
        optimizer = make_optimizer(model, self._spec, fused=fused, capturable=capturable)
        eager = EagerStep(model, optimizer, self._backend, self._spec.accumulation, self._smallest)
        if channels_last and self._views_may_copy:
            eager.model = layout.ViewsMayCopy(model)
        return eager

    def _plain(self) -> EagerStep:
        """The reference preset's step, for a copy that nothing has touched."""
        model = self._copies.build()
        optimizer = make_optimizer(model, self._spec, fused=False)
        return EagerStep(model, optimizer, self._backend, self._spec.accumulation, self._smallest)

    def _afresh(self) -> Tuned:
        self._copies.renew()
        eager = self._eager(fused=bool(self._options["fused_optimizer"]))
        return Tuned(eager.model, eager, eager)

    def _choose_layout(self) -> None:
        asked = self._options["channels_last"]
        if not asked:
            return
        # In float32, cuDNN has few channels-last kernels, and transposes for the rest.
        usual = self._backend.kind == "cpu" or self._backend.precision != "fp32"
        if asked == AUTO and not usual and not self._may_time:
            self._options["channels_last"] = False
            return
        try:
            self._try_layout()
            self._options["channels_last"] = self._time_layouts(usual) if asked == AUTO and self._may_time else True
        except Exception as error:
            self._choices.give_up("channels_last", error)
        if not self._options["channels_last"]:
            self._copies.renew()

    def _try_layout(self) -> None:
        copies, is_stateful = self._copies, bool(self._findings.stateful)
        if is_stateful:
            copies.renew()
        plain = copies.build() if is_stateful else copies.model
        views_copied = layout.try_channels_last(copies.model, plain, self._backend, self._trials.batch(2)[0])
        self._views_may_copy = views_copied or self._findings.may_view_later

    def _time_layouts(self, usual: bool) -> bool:
        def use_layout(channels_last: bool) -> None:
            layout.lay_out(self._copies.model, torch.channels_last if channels_last else torch.contiguous_format)
            self._trials.feed.channels_last = channels_last

        # The C kernels need channels-last, and this trial does not see what they gain.
        margin = _MARGIN_OVER_KERNELS if self._options["capture"] and self._options["skip_zeros"] else CLEAR_MARGIN
        self._autotune(True)
        try:
            return self._trials.faster_layout(self._eager(fused=False), use_layout, usual, margin)
        finally:
            self._autotune(False)

    def _prove_eager(self) -> None:
        """Prove the layout and the optimizer together, and give them up in that order until what is left passes."""
        size = min(self._trials.schedule.sizes[0], _SAMPLES_TO_PROVE)
        for option in ("channels_last", "fused_optimizer"):
            if not self._options[option]:
                continue
            if self._trials.has_room_for(size):
                problem = self._eager_problem(max(size, self._smallest))
            elif option == "fused_optimizer":
                return  # PyTorch's own kernel, on weights that suit it, and the one that needs least memory
            else:
                problem = "too little memory is free to check it"
            if self._trials.on_every_rank(not problem):
                return
            self._choices.give_up(option, problem or "it failed in another process")
            self._copies.renew()

    def _eager_problem(self, size: int) -> str | None:
        if self._findings.stateful:
            self._copies.renew()
        try:
            eager, plain = self._eager(fused=bool(self._options["fused_optimizer"])), self._plain()
            batches = self._trials.batches(size, _UPDATES_TO_PROVE)
            draws_differ = self._options["channels_last"] and (self._findings.draws_random or self._findings.stateful)
            self._draws = layout_of_draws(eager, plain, batches[0]) if draws_differ else {}
            prove(eager, eager, plain, batches, self._draws)
        except Exception as error:
            return str(error).strip() or type(error).__name__
        return None

    def _choose_step(self, n_test: int) -> Tuned | None:
        """Finish the trials on the copy in use. Returns its steps if that copy is the one to train."""
        eager = self._eager(fused=bool(self._options["fused_optimizer"]))
        runner = eager.model
        if self._options["compile"]:
            self._compile(eager)
        step = self._replayed(eager) or eager
        self._fit_threads(step, eager)
        if self._options["cudnn_autotune"] and layout.has_convolutions(runner) and not self._findings.stateful:
            self._warm_up_cudnn(runner, eager, n_test)
        # A recorded or compiled step is tied to its copy. Any other model of the user's is built again, to be sure.
        is_tied = step is not eager or self._options["compile"]
        if self._findings.stateful or (is_users_code(self._spec.model) and not is_tied):
            return None
        if changed := self._copies.first_change():
            self._findings = Findings(f"the model changes {changed}")
            for option in filter(self._options.get, _CHANGE_THE_STEP):
                self._choices.give_up(option, self._findings.stateful)
            return None
        return Tuned(runner, eager, step)

    def _warm_up_cudnn(self, runner: nn.Module, eager: EagerStep, n_test: int) -> None:
        """Run every batch size once, or cuDNN's tuning of each would count in the first epoch and the peak memory."""
        with suppress(RuntimeError), rehearsal(eager):  # the epoch meets any error again, and explains it
            for size in set(self._trials.schedule.sizes):
                eager.gradients(*self._trials.batch(size))
            runner.eval()
            with torch.no_grad(), self._backend.autocast():
                for size in set(Schedule(n_test, samples_at_once(self._spec)).sizes):
                    runner(self._trials.batch(size)[0])
        runner.train()

    def _compile(self, eager: EagerStep) -> None:
        uncompiled, sizes = eager.model, self._trials.schedule.sizes
        try:
            compiled: Any = torch.compile(uncompiled, dynamic=False)
            eager.model = compiled
            with rehearsal(eager):
                for size in set(sizes):  # each shape compiles, and none may do so in a timed epoch
                    eager(*self._trials.batch(size))
            if not self._findings.draws_random:  # compiled code has a generator of its own
                self._prove({sizes[0]: eager}, eager)
        except Exception as error:
            eager.model = uncompiled
            self._choices.give_up("compile", error)

    def _replayed(self, eager: EagerStep) -> ReplayedStep | None:
        asked, schedule = self._options["capture"], self._trials.schedule
        passes = [name for name in PASSES if self._options[name]]
        if "join_calls" in passes and not self._trials.step_is_tiny:
            passes.remove("join_calls")  # a larger step spends next to nothing between its kernels
        self._options.update(dict.fromkeys(PASSES, False), capture=False)
        if not asked or (asked == AUTO and (schedule.world > 1 or self._spec.checkpointing)):
            return None
        if reason := self._why_no_replay(eager):
            self._choices.give_up("capture", reason)
            return None
        if asked == AUTO and not self._may_time:
            return None

        def record(size: int) -> Captured:
            with rehearsal(eager):
                return capture(eager, self._trials.batch(size), passes)

        size, last = schedule.sizes[0], schedule.sizes[-1]
        try:
            captured = record(size)
            if asked == AUTO and not self._trials.replay_is_faster(captured.step, eager):
                return None
            by_size = {size: captured.step}
            if last != size and self._trials.step_is_tiny:
                by_size[last] = record(last).step
            self._prove(by_size, eager)
        except Exception as error:
            self._choices.give_up("capture", error)
            return None
        self._options.update(captured.used, capture=True)
        for name, failure in captured.not_compiled.items():
            self._choices.give_up(name, failure, code="compiler")
        return ReplayedStep(by_size, eager)

    def _why_no_replay(self, eager: EagerStep) -> str | None:
        if self._findings.stateful:
            return f"{self._findings.stateful}, which a replay would skip"
        if self._trials.schedule.world > 1:
            return "data-parallel steps are not recorded"
        if self._spec.checkpointing:
            return "checkpointing rewinds the random state, which a replay cannot"
        if not self._options["fused_optimizer"]:
            return "it needs the fused optimizer"
        if eager.scaler and self._backend.kind == "cpu":
            return "float16's loss scaler cannot be recorded on a CPU"
        return None

    def _prove(self, by_size: Mapping[int, EagerStep | Replay], eager: EagerStep) -> None:
        plain = self._plain()
        for size, step in by_size.items():
            # On other rows than those that it was recorded on.
            prove(step, eager, plain, self._trials.batches(size, _UPDATES_TO_PROVE, start=size // 2 + 1), self._draws)

    def _fit_threads(self, step: Step, eager: EagerStep) -> None:
        asked, most = self._options["fit_threads"], self._backend.threads
        self._options["fit_threads"] = False
        if not (asked and self._spec.threads is None and self._may_time):
            return
        count = self._trials.best_threads(step, eager)
        torch.set_num_threads(count)
        if count < most:
            self._options.update(fit_threads=True, step_threads=count)
            text = f"Steps used {count} of the {most} threads: they are so small that more measured no faster."
            self._choices.notices.append(Notice(code="step_threads", text=text))
