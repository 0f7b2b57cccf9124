"""Follow a script from loading through forward and backward to each update, as the hooks tell of them.

A step's arithmetic empties the caches, so each call here costs microseconds. Do as little as possible in every step.
"""

from __future__ import annotations

import gc
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from time import perf_counter
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import nn

from mlhw.engine.script.inside import channel
from mlhw.engine.script.inside.watching import batches
from mlhw.engine.script.inside.watching.facts import Facts, compiled_graphs
from mlhw.engine.script.inside.watching.stopwatch import Stopwatch
from mlhw.engine.script.inside.watching.weights import ManualUpdates

_FACTS_EVERY_S = 2.0
_FIRST_UPDATES = 8  # each is followed by the facts, since a GAN's second model and the optimizer's state come then


@dataclass
class _Seen:
    """What is known of a module that the script has called."""

    has_weights: bool
    takes_time_first: bool
    is_in_facts: bool = False


class Watcher:
    """Only the training thread's time is divided, since another, such as a prefetcher's, runs beside it."""

    def __init__(self) -> None:
        self.facts = Facts()
        self.stopwatch = Stopwatch()
        self._thread = threading.get_ident()
        self._manual: ManualUpdates | None = ManualUpdates()
        self._seen: WeakKeyDictionary[nn.Module, _Seen] = WeakKeyDictionary()
        self._new_models: dict[int, nn.Module] = {}  # of this stretch, and not yet in the facts
        self._names: dict[int, str] = {}  # of optimizers, by id, since one may be unhashable
        self._loaders: dict[str, dict[str, Any]] = {}
        self._stretch: dict[str, Any] = {}
        self._has_begun = False
        self._awaits_backward = False  # a model has been called to be trained, so any other is part of the same pass
        self._looks_for_models = True
        self._update: FrameType | None = None
        self._backward_ended = 0.0
        self._updates = self._updates_started = self._graphs = 0
        self._facts_due = 0.0
        self._reports_epochs = False
        self._steps_per_epoch: int | None = None
        self._counted = 0  # the updates, with those by hand that one report stood for
        self._drawn: dict[str, int] = {}  # by loader, the batches of its latest pass

    @property
    def sees_no_optimizer(self) -> bool:
        return self._manual is not None

    @property
    def ignores_modules(self) -> bool:
        """Whether the modules that are called from now until backward would tell nothing new."""
        return self._awaits_backward and not self._looks_for_models

    def report_epochs_at_once(self, steps_per_epoch: int | None) -> None:
        """Send the updates wherever an epoch may end, so that a kill loses none that has."""
        self._reports_epochs, self._steps_per_epoch = True, steps_per_epoch

    def knows(self, model: nn.Module) -> bool:
        return model.__hash__ is not None and model in self._seen

    def end_pass(self) -> None:
        """The forward pass has ended or was broken off, so the next model that is called may be evaluated."""
        self._awaits_backward = False

    def start_loader(self, loader: Any) -> dict[str, Any]:
        """A pass over a DataLoader begins. Returns what is known of the loader."""
        about = batches.describe(loader)
        if self._loaders.get(about["key"]) != about:
            self._loaders[about["key"]] = about
            channel.send("loader", **about)
        if not self._has_begun:
            self._begin()
        began = self.stopwatch.began
        times_s = [round(max(0.0, moment - began), 7) for moment in (self._backward_ended, perf_counter())]
        self._stretch.setdefault("starts", {})[about["key"]] = times_s
        if self._drawn.pop(about["key"], 0) != 1:  # some scripts start a loader anew for each batch
            self._epoch_may_end()
        return about

    def load(self, fetch: Callable[[], Any]) -> Any:
        """Fetch a batch. A fetch within forward or backward leaves them to go on afterwards."""
        before = self.stopwatch.part
        is_timed = threading.get_ident() == self._thread and before not in ("load", "backward")
        if is_timed:
            self.stopwatch.switch("load")
        try:
            return fetch()
        except StopIteration:
            self._epoch_may_end()
            raise
        finally:
            if is_timed:
                self.stopwatch.switch("forward" if before == "forward" else "loaded")

    def count_batch(self, loader: str, samples: int) -> None:
        fetched = self._stretch.setdefault("fetched", {}).setdefault(loader, [0, 0])
        fetched[0] += 1
        fetched[1] += samples
        self._drawn[loader] = self._drawn.get(loader, 0) + 1

    def forward(self, model: nn.Module, args: Any) -> bool:
        """A module is called from the script's own code. Returns whether it is a model, whose inside can be ignored."""
        if model.__hash__ is None:  # a dataclass, whose parameters PyTorch itself cannot list
            return False
        seen = self._seen.get(model)
        if seen is None:
            has_weights = next(model.parameters(), None) is not None
            seen = self._seen[model] = _Seen(has_weights, batches.takes_time_first(model))
        if not seen.has_weights:  # a loss or a transform
            return False
        part, learns = self.stopwatch.part, torch.is_grad_enabled()
        if part == "backward" and learns:  # on a GPU, from a thread of autograd's
            self.facts.checkpointing = True
        if part in ("load", "backward") or threading.get_ident() != self._thread:
            return False
        if learns and model.training:
            self._awaits_backward = True
        elif not self._awaits_backward:
            self._count("evaluations")
            if not learns and not model.training and self.facts.is_trained(model):
                self.stopwatch.switch("evaluation")
                return True
        if learns and not self._has_begun:
            self._begin()
        if self._has_begun and not seen.is_in_facts:
            self._new_models[id(model)] = model
        if self._has_begun and part != "forward":
            self.stopwatch.switch("forward")
        if learns and "input" not in self._stretch and (tensor := batches.first_tensor(args)) is not None:
            # Token ids alone are surely as the layers take them. Anything else may be reordered on its way there.
            shape = tensor.shape
            is_second = seen.takes_time_first and len(shape) == 2 and not tensor.is_floating_point()
            self._stretch["input"] = {"shape": shape, "samples": shape[1 if is_second else 0]}
        return True

    def backward(self, losses: Any, run: Callable[[], Any]) -> Any:
        before = self.stopwatch.part
        if before == "backward":  # a checkpoint's own
            return run()
        self._thread = threading.get_ident()
        if not self._has_begun:
            self._begin()
        if self._manual:
            self._manual.before_backward(losses)
        in_closure = self._update is not None and self._is_updating()
        self.stopwatch.switch("backward")
        try:
            result = run()
        finally:
            self.stopwatch.switch("optimizer" if in_closure else "between")
        self._backward_ended = perf_counter()
        # An optimizer such as L-BFGS goes over one batch several times.
        self._stretch["passes"] = 1 if in_closure else self._stretch.get("passes", 0) + 1
        if self._manual and self._manual.follows and not in_closure:
            if not self._updates:
                self.facts.add_weights(self._manual.weights)
                self._stretch["count"] = self._manual.count
            self._report_update("by hand")
        return result

    def gradient(self, run: Callable[[], Any]) -> Any:
        """Gradients that the script asks for itself, as for a penalty. They are backward's time, but no new batch."""
        before = self.stopwatch.part
        if before == "backward" or threading.get_ident() != self._thread:
            return run()
        self.stopwatch.switch("backward")
        try:
            return run()
        finally:
            self.stopwatch.switch(before)

    def scaled_update(self, optimizer: Any, run: Callable[[], Any]) -> Any:
        """A loss scaler's step, which leaves the optimizer's out after an overflow. Either way a step ends."""
        self.start_update(sys._getframe())
        started = self._updates_started
        result = run()
        self.end_update(sys._getframe(), optimizer, skipped=self._updates_started == started)
        return result

    def start_update(self, call: FrameType) -> None:
        """An optimizer's step begins in `call`. Only the outermost counts, since one optimizer may wrap another."""
        self._updates_started += 1
        is_inner = self._update is not None and self._is_updating()
        if self.stopwatch.part != "backward" and not is_inner:  # one may step from a gradient's hook
            self._update = call
            self.stopwatch.switch("optimizer")

    def end_update(self, call: FrameType, optimizer: Any, *, skipped: bool = False) -> None:
        if call is not self._update:
            return
        self._update = None
        self._manual = None
        if skipped:
            self._count("skips")
        is_known = id(optimizer) in self.facts.optimizers  # which forgets one that has died, whose id may come again
        self._report_update(self._names[id(optimizer)] if is_known else self._add_optimizer(optimizer))

    def save(self) -> None:
        self._count("saves")

    def finish(self) -> None:
        """The script has ended by itself. What followed its last update is the last epoch's evaluation."""
        if not self._updates:
            return
        with suppress(RuntimeError):  # a CUDA error stays with the process, and the script has reported it
            self.stopwatch.flush()
            channel.send("facts", **self.facts.peaks())  # its models may be gone by now
            channel.send("finished", seconds=perf_counter() - self.stopwatch.began)

    def _is_updating(self) -> bool:
        """Whether we are within an optimizer's step. One that raised an error never told of its end."""
        frame: FrameType | None = sys._getframe()
        while frame and frame is not self._update:
            frame = frame.f_back
        return frame is not None

    def _begin(self) -> None:
        self._has_begun = True
        self.stopwatch = Stopwatch()
        channel.send("training")

    def _epoch_may_end(self) -> None:
        if self._reports_epochs and threading.get_ident() == self._thread:
            self.stopwatch.hurry()

    def _count(self, what: str) -> None:
        self._stretch[what] = self._stretch.get(what, 0) + 1

    def _add_optimizer(self, optimizer: Any) -> str:
        """Returns its name in reports. That comes from its weights, since some scripts make a new one for each step."""
        weights = [weight for group in optimizer.param_groups for weight in group["params"]]
        self.facts.optimizers[id(optimizer)] = optimizer
        self.facts.add_weights(weights)
        name = self._names[id(optimizer)] = str(id(weights[0]) if weights else 0)
        return name

    def _add_models(self, *, evaluates: bool) -> None:
        if self._updates < _FIRST_UPDATES or not evaluates:  # an evaluation has models of its own
            self.facts.models.update(self._new_models)
            for model in self._new_models.values():
                self._seen[model].is_in_facts = True
        self._new_models.clear()

    def _report_update(self, optimizer: str) -> None:
        stretch, self._stretch = self._stretch, {}
        stretch["optimizer"] = optimizer
        if self._new_models:
            self._add_models(evaluates="evaluations" in stretch)
        if (graphs := compiled_graphs()) != self._graphs:
            self._graphs, stretch["compiles"] = graphs, 1
        self._updates += 1
        if self._updates == 1 and gc.isenabled():
            # The imports have left one full collection due, of about 0.3 s. It must not fall among the timed steps.
            gc.collect()
        self._looks_for_models = self._updates <= _FIRST_UPDATES or perf_counter() >= self._facts_due
        if self._looks_for_models:
            self._facts_due = perf_counter() + _FACTS_EVERY_S
            channel.send("facts", **self.facts.report())
        self.stopwatch.lap(stretch, self.facts.device)
        self._counted += stretch.get("count", 1)
        if self._steps_per_epoch and self._counted % self._steps_per_epoch == 0:
            self._epoch_may_end()
