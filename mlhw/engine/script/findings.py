"""What the timed steps of a script come to: its batch, its epoch, the split of a step, and what could not be told."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, median, median_low
from typing import Any

from mlhw.engine.script.epochs import Pass, whole_passes
from mlhw.engine.script.steps import Step
from mlhw.results import Notice, ScriptSteps, Shares
from mlhw.spec import Script

Report = Mapping[str, Any]


@dataclass(frozen=True)
class Findings:
    script: Script
    facts: Report
    timed: Sequence[Step]
    split: Sequence[Step]  # the steps whose parts are known: the timed ones on a CPU, and others on a GPU
    warm: Sequence[Step]  # all after warm-up, in order
    loaders: Sequence[Report]  # those that feed the steps, the main one first
    fetches: Sequence[Report]  # some of the batches that the main loader's workers made

    @property
    def loader(self) -> Report | None:
        return self.loaders[0] if self.loaders else None

    @property
    def step_s(self) -> float:
        return fmean(step.seconds for step in self.timed)

    @cached_property
    def usual_step(self) -> Step:
        return sorted(self.timed, key=lambda step: step.seconds)[len(self.timed) // 2]

    @property
    def batches_per_step(self) -> float:
        """Under 1 where a batch serves several updates."""
        if self.loader is None:
            return max(1, round(fmean(step.passes for step in self.timed)))
        mean = fmean(step.batches[self.loader["key"]] for step in self.timed)
        return round(mean) if mean > 0.75 else 1 / round(1 / mean)

    @property
    def samples_per_step(self) -> int | None:
        if self.script.samples_per_step:
            return self.script.samples_per_step
        processes: int = self.facts["processes"]
        return round(self._batch_size * max(1, self.batches_per_step)) * processes or None

    @property
    def epochs_loader(self) -> str | None:
        """The loader whose passes are the epochs. Not one that is started anew for each batch."""
        if self.loader is None or self.script.steps_per_epoch:
            return None
        key: str = self.loader["key"]
        is_sampled = key in self.usual_step.starts and (self.loader["batches"] or math.inf) > 2 * self.batches_per_step
        return None if is_sampled else key

    @property
    def longest_epoch(self) -> int | None:
        """The most steps that an epoch can have."""
        if self.script.steps_per_epoch or not (self.loader and self.loader["batches"]):
            return self.script.steps_per_epoch
        return math.ceil(round(int(self.loader["batches"]) / self.batches_per_step, 6))

    @property
    def steps_per_epoch(self) -> int | None:
        if self._passes:
            return median_low(one.steps for one in self._passes)
        return math.ceil(round(self._epoch_in_steps, 6)) if self._epoch_in_steps else None

    @property
    def shares(self) -> Shares | None:
        spent_s = dict.fromkeys(Shares.model_fields, 0.0)
        for step in self.split:
            for name, seconds in step.parts_s.items():
                spent_s[self._part(name)] += seconds / len(self.split)
        # In the timed steps, a GPU works while the next batch is loaded. Only the wait that is left counts.
        spent_s["input"] -= min(spent_s["input"], max(0.0, sum(spent_s.values()) - self.step_s))
        total_s = sum(spent_s.values())
        return Shares(**{part: seconds / total_s for part, seconds in spent_s.items()}) if total_s else None

    @property
    def options(self) -> dict[str, bool]:
        """Which of the usual means of speed it already uses, so that none of them is suggested."""
        used = {"pin_memory": self.loader["pin_memory"]} if self.loader else {}
        return used if self._updates_by_hand else {**used, "fused_optimizer": self.facts["fused"]}

    def record(self, device: str) -> ScriptSteps:
        return ScriptSteps(
            device=device,
            steps=len(self.timed),
            step_s=self.step_s,
            shares=self.shares,
            samples_per_step=self.samples_per_step,
            steps_per_epoch=self.steps_per_epoch,
            epoch_in_steps=self._epoch_in_steps,
            accumulation=math.ceil(self.batches_per_step),
            loader_s=self._loader_s(),
            **{name: self.facts[name] for name in ("processes", "models", "optimizers", "compiled", "checkpointing")},
        )

    def notices(self) -> list[Notice]:
        """Each thing that had to be assumed."""
        said: dict[str, str] = {}
        if self.loader is None:
            said["no_loader"] = "The script has no DataLoader, so " + (
                "its input counts with the update of the weights."
                if self._updates_by_hand
                else "input is all the time from one update to the next forward pass, logging included."
            )
        if self._updates_by_hand:
            said["no_optimizer"] = (
                "No optimizer's step was seen, so the update is all the time from backward to the next batch."
            )
        given = self._first_input
        if self.samples_per_step is None:
            said["batch_unknown"] = "The samples in a step are unknown. Give --samples-per-step."
        elif given and not self.script.samples_per_step and not self._loaders_batch_size:
            said["batch_assumed"] = (
                f"A batch is taken to be {given['samples']:,} samples, since the model's first input is "
                f"{'×'.join(map(str, given['shape']))}. If that is wrong, give --samples-per-step."
            )
        if len(self.loaders) > 1:
            ending = (
                "" if self._passes or self.script.steps_per_epoch else " An epoch is taken to end with the shortest."
            )
            said["loaders"] = f"{len(self.loaders)} DataLoaders feed each step, and their samples are added up.{ending}"
        if self.facts["processes"] > 1:
            said["processes"] = (
                f"The times and the memory are those of one of {self.facts['processes']} processes. Backward includes "
                "the exchange of gradients, and each process is taken to have a batch of its own."
            )
        return [Notice(code=code, text=text) for code, text in said.items()]

    @property
    def _updates_by_hand(self) -> bool:
        return not self.facts["optimizers"]

    @property
    def _first_input(self) -> Report | None:
        return next((step.input for step in self.timed if step.input), None)

    @cached_property
    def _passes(self) -> list[Pass]:
        return whole_passes(self.warm, self.usual_step, self.epochs_loader) if self.epochs_loader else []

    @property
    def _epoch_in_steps(self) -> float | None:
        """From the epochs that were seen whole, if it has such short ones, and else from the loaders' lengths."""
        if self._passes:
            return median(one.train_s for one in self._passes) / self.step_s or None
        lengths: list[int] = [loader["batches"] for loader in self.loaders if loader["batches"]]
        return self.script.steps_per_epoch or (min(lengths) / self.batches_per_step if lengths else None)

    @property
    def _loaders_batch_size(self) -> float:
        """The samples that all the loaders give for one batch of the main one."""
        if self.loader is None:
            return 0
        samples = sum(step.samples[loader["key"]] for step in self.timed for loader in self.loaders)
        return samples / sum(step.batches[self.loader["key"]] for step in self.timed)

    @property
    def _batch_size(self) -> float:
        sizes = [step.input["samples"] for step in self.timed if step.input]
        return self._loaders_batch_size or (Counter(sizes).most_common(1)[0][0] if sizes else 0)

    def _part(self, name: str) -> str:
        """The share that a stretch of time belongs to. A gap is named by what came before it, and what after."""
        before, _, after = name.partition(" ")
        if before in Shares.model_fields:
            return before
        if after == "backward":  # arithmetic that went through no module, or through compiled code
            return "forward"
        if before == "load" or (before == "loaded" and after in ("forward", "load")):
            return "input"
        if before == "between" and after in ("forward", "load"):
            if self._updates_by_hand:
                return "optimizer"
            if self.loader is None:
                return "input"
        return "other"

    def _loader_s(self) -> float | None:
        if self.loader and self.loader["workers"]:
            size = self.loader["batch_size"]  # another loader may read the same dataset
            fetch_s = [fetch["seconds"] for fetch in self.fetches if size in (None, fetch["size"])]
            return fmean(fetch_s) * self.batches_per_step / self.loader["workers"] if fetch_s else None
        inputs_s = [sum(s for name, s in step.parts_s.items() if self._part(name) == "input") for step in self.split]
        return fmean(inputs_s) if inputs_s and (self.loader or not self._updates_by_hand) else None


def feeding(steps: Sequence[Step], loaders: Mapping[str, Report]) -> list[Report]:
    """The loaders that feed the most steps, the longest first."""
    fed = Counter(key for step in steps for key in step.batches if key in loaders)
    most = max(fed.values(), default=0)
    if most < len(steps) / 20:  # only evaluations or samples came from one
        return []
    found = [loaders[key] for key, count in fed.items() if count >= 0.9 * most]
    return sorted(found, key=lambda loader: -(loader["batches"] or 0))
