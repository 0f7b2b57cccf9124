"""Divide a script's work into steps, and choose those to trace. A step is one update by every optimizer."""

from __future__ import annotations

import gc
import os
import time
import weakref
from typing import Any

import torch
from torch import Tensor, nn

from mlhw.engine.script.inside import channel
from mlhw.engine.trace.inside import report
from mlhw.engine.trace.inside.experiments import Enlarger, Experiment, run_copies, tensors_of
from mlhw.engine.trace.inside.ledger import Ledger
from mlhw.engine.trace.inside.loaders import Loaders
from mlhw.engine.trace.inside.records import Part, Step, weights_of

_USUAL_STEP = 3  # the first makes the optimizer's state, and the second often follows a log or a sample
_SLOW_STEP_S = 3.0
_WATCHED_STEPS, _WATCHED_S = 30, 2.0  # after the first trace, in case a longer batch comes
_MOST_TRACES = 4
_MOST_PARTS = 4096
_MAIN_INPUTS = ("input_ids", "pixel_values", "input_features", "input_values")


class Steps:
    """Is told of a script's model calls, backward passes and updates, and reports its steps to the engine."""

    def __init__(self, ledger: Ledger, settings: dict[str, Any]) -> None:
        self.ledger, self.loaders = ledger, Loaders(ledger)
        self.step = Step(number=1)
        self.experiment = Experiment()
        self._optimizers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()  # some are unhashable
        self.depth = 0  # of calls of models
        self.updating = 0
        self.batch_hint: int | None = None  # as a layer that takes time first has shown it
        self.may_skip = True  # the repeats of an accumulated batch
        self.compiled = self.cuda_graphs = False
        self.compiled_functions: set[str] = set()
        self.notes: list[str] = []
        self._trace_from: int = settings["trace_step"] or _USUAL_STEP
        self._patience: int = settings["patience"]
        self._closer: Any = None  # the optimizer whose update ends a step
        self._updated: list[Any] = []
        self._idle_updates = 0
        self._awaited: dict[int, Tensor] = {}  # by storage, the weights that a script with no optimizer must update
        self._enlarger: Enlarger | None = None
        self._best: Step | None = None
        self._autocasts = False
        self._traces, self._watched_s, self._trace_next = 0, 0.0, False

    @property
    def optimizers(self) -> list[Any]:
        return list(self._optimizers.values())

    def add_optimizer(self, optimizer: Any) -> None:
        self._optimizers[id(optimizer)] = optimizer

    @property
    def is_inside(self) -> bool:
        """Whether the code that is running belongs to a model, a backward pass or something left out."""
        return bool(self.depth or self.ledger.in_backward or self.ledger.muted)

    @property
    def has_begun(self) -> bool:
        return self.step.number > 1 or self.step.began is not None

    def model_call(self, model: nn.Module | None, args: Any, kwargs: Any) -> tuple[Any, Any]:
        """Count a call that is part of training, and return the arguments to make it with."""
        self._notice_manual_update()
        if torch.is_grad_enabled():
            self.loaders.fed_training()
        if self.step.began is None:
            self._begin(model, args, kwargs)
        self.step.calls.append(id(model))
        return self._enlarger.inputs((args, kwargs)) if self._enlarger else (args, kwargs)

    def loose_call(self, args: Any, kwargs: Any) -> tuple[Any, Any]:
        """The arguments for a function outside any model. Where bare weights meet data, it counts as a model."""
        tensors = [value for value in args if isinstance(value, Tensor)]
        if len(tensors) > 1 and torch.is_grad_enabled():
            data = [tensor for tensor in tensors if not tensor.requires_grad and tensor.dim()]
            bases = [tensor if tensor._base is None else tensor._base for tensor in tensors]
            if data and any(base.requires_grad and base.is_leaf for base in bases):
                (changed,), _ = self.model_call(None, (data[0],), {})
                args = tuple(changed if value is data[0] else value for value in args)
        return self._enlarger.companions((args, kwargs)) if self._enlarger else (args, kwargs)

    def evaluation_call(self) -> None:
        self._notice_manual_update()
        self.loaders.fed_evaluation()
        if self.step.began is None:
            self.ledger.restart()

    def before_backward(self) -> None:
        self._notice_manual_update()
        if self.step.began is None:
            self._begin(None, (), {})
            self.step.began = self.step.opened
        self.ledger.forward_end = self.step.forward_end = self.step.forward_end or self.ledger.now

    def after_backward(self) -> None:
        step, ledger = self.step, self.ledger
        step.parts.append(Part(step.calls, ledger.now, step.skipped_calls > 0, after_update=bool(step.optimizers)))
        step.calls, step.skipped_calls, ledger.forward_end = [], 0, ledger.now
        with_gradients = [weight for weight in ledger.weights.values() if weight.is_leaf and weight.grad is not None]
        step.with_gradients.update(map(id, with_gradients))
        for weight in with_gradients:
            if weight.grad is not None and (block := ledger.allocation_of(weight.grad)):
                block.is_gradient = True
        if not self.optimizers:
            self._awaited = {weight.untyped_storage()._cdata: weight for weight in with_gradients}
            ledger.written.clear()
        if len(step.parts) > _MOST_PARTS:
            self.experiment.give_up()
            channel.send("no update", passes=len(step.parts))
            os._exit(0)

    def after_update(self, optimizer: Any) -> None:
        if not self.step.parts:
            return
        self.step.optimizers.append(optimizer)
        self.step.with_gradients.update(id(weight) for weight in weights_of([optimizer]) if weight.grad is not None)
        self._idle_updates += 1
        channel.send("update")
        if not any(optimizer is known for known in self._updated):
            self._updated.append(optimizer)
            self._closer, self._idle_updates = None, 0
        if self._closer is None and (self._all_have_updated() or self._idle_updates >= self._patience):
            self._closer = self._updated[-1]
        if optimizer is self._closer or self._idle_updates > self._patience:
            self._closer, self._idle_updates = optimizer, 0
            self._close()

    def at_exit(self) -> None:
        """A script that updates its weights itself has no later call to show that its last step is over."""
        self._notice_manual_update()

    def _all_have_updated(self) -> bool:
        return set(map(id, weights_of(self.optimizers))) <= set(map(id, weights_of(self._updated)))

    def _notice_manual_update(self) -> None:
        if changed := [self._awaited[key] for key in self.ledger.written.intersection(self._awaited)]:
            self.step.updated_by_hand, self._awaited = changed, {}
            self._close()

    def _begin(self, model: nn.Module | None, args: Any, kwargs: Any) -> None:
        step, ledger = self.step, self.ledger
        step.began, step.started_s, step.first_model = ledger.now, time.monotonic(), id(model)
        if step.number == 1:
            ledger.restart()
            ledger.values.made_up_at.clear()
            ledger.values.made_up_shapes_at.clear()
        inputs = [tensor for tensor in tensors_of((args, kwargs)) if tensor.dim()]
        step.size = sum(tensor.numel() for tensor in inputs)
        if inputs:
            main = next((kwargs[name] for name in _MAIN_INPUTS if isinstance(kwargs.get(name), Tensor)), inputs[0])
            step.describe_input(main, [self.loaders.batch_size, self.batch_hint])
        best = self._best
        is_larger = best is not None and best.first_model == step.first_model and best.size < step.size
        step.traced = step.number >= self._trace_from and (best is None or is_larger or self._trace_next)
        if step.traced:
            gc.collect()  # a model that the script has dropped must not count
            self._run_experiments()

    def _run_experiments(self) -> None:
        step = self.step
        autocasts = self._autocasts or torch.is_autocast_enabled("cuda")
        can_switch = not report.half_precision_of(self.ledger.weights.values())
        limit_s = 30 + 10 * self._watched_s
        self.experiment = run_copies(step.batch, not autocasts if can_switch else None, limit_s)
        if step.batch and self.experiment.factor > 1:
            self._enlarger = Enlarger(self.ledger, step.batch, step.batch_axis, self.experiment.factor)

    def _close(self) -> None:
        step, ledger = self.step, self.ledger
        self._autocasts = step.autocast is not None
        spent_s = time.monotonic() - step.started_s
        is_whole = step.is_accumulated or not any(part.skipped for part in step.parts)
        self.may_skip &= is_whole
        if step.traced and is_whole:
            self._report()
        if self.experiment.is_copy:
            os._exit(0)
        channel.send("step", number=step.number)
        if step.number == 1:
            self._watched_s = 0
            self._trace_from = min(self._trace_from, 2 if spent_s > _SLOW_STEP_S else _USUAL_STEP)
        if not step.traced:
            self._watched_s += spent_s
        if self._best:
            # A step with more calls than another holds something that is not training.
            self._trace_next = step.n_calls < self._best.n_calls
            is_watched = step.number >= _WATCHED_STEPS or (self._watched_s > _WATCHED_S and not self._trace_next)
            if is_watched or self._traces >= _MOST_TRACES:
                channel.send("done")
                os._exit(0)
        self.step = Step(number=step.number + 1, opened=ledger.now)
        self.loaders.restart()
        ledger.restart()
        ledger.forward_end = None

    def _report(self) -> None:
        step = self.step
        self._traces += 1
        if self._best and (-step.n_calls, step.size) <= (-self._best.n_calls, self._best.size):
            return
        self._best = step
        trace = report.trace_of(step, self.ledger)
        channel.send("trace", step=step.number, **vars(self.experiment), **trace)
        if not self.experiment.is_copy:
            facts = report.facts_of(step, self.ledger) | self.loaders.facts()
            facts |= {"compiled": self.compiled, "cuda_graphs": self.cuda_graphs}
            facts["compiled_functions"] = sorted(self.compiled_functions)
            channel.send("facts", step=step.number, remarks=self.notes, **facts)
