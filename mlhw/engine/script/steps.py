"""From a script's updates to its steps, and which of those to time. It sees only reports, and no process."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median_low
from typing import Any, NamedTuple

# What a step may hold besides training. One that has more of any than most steps do is not timed.
_EXTRAS = ("evaluations", "saves", "compiles", "skips")
WARM_UP_STEPS, WARM_UP_S, LONGEST_WARM_UP_S = 2, 0.5, 20.0
LEAST_STEPS, TIMED_S, LONGEST_TIMED_S = 5, 5.0, 30.0


class Start(NamedTuple):
    """When, within a step, a pass over a loader began."""

    trained_s: float  # until then, the step still trained on the pass before
    at_s: float


class Counts(dict[str, int]):
    """A `Counter` that is quick to make, since each of a hundred steps a second has three."""

    def __missing__(self, key: str) -> int:
        return 0


@dataclass
class Step:
    """One update of the weights by each optimizer that takes part, with all that led up to it."""

    seconds: float = 0.0
    optimizers: list[str] = field(default_factory=list)
    parts_s: dict[str, float] = field(default_factory=dict)
    extras: Counts = field(default_factory=Counts)
    batches: Counts = field(default_factory=Counts)  # by loader
    samples: Counts = field(default_factory=Counts)
    starts: dict[str, Start] = field(default_factory=dict)
    passes: int = 0  # backward passes for the optimizer with the fewest, so the batches that were accumulated
    input: Mapping[str, Any] | None = None  # the first that a model was given
    synchronized: bool = False
    count: int = 1  # the steps that it stands for: more in the first of a script that updates by hand

    def add(self, update: Mapping[str, Any]) -> None:
        for key, times_s in update.get("starts", {}).items():
            self.starts[key] = Start(*(self.seconds + min(at_s, update["seconds"]) for at_s in times_s))
        self.seconds += update["seconds"]
        self.optimizers.append(update["optimizer"])
        for name, spent_us in update["parts_us"].items():
            self.parts_s[name] = self.parts_s.get(name, 0.0) + spent_us / 1e6
        for name in update.keys() & _EXTRAS:
            self.extras[name] += update[name]
        for key, (batches, samples) in update.get("fetched", {}).items():
            self.batches[key] += batches
            self.samples[key] += samples
        self.passes = min(filter(None, (self.passes, update.get("passes"))), default=0)
        self.input = self.input or update.get("input")
        self.count = update.get("count", self.count)
        self.synchronized |= update["synchronized"]


class Grouping:
    """Joins updates into steps: a step ends before an optimizer's second update, as at a GAN's next round."""

    def __init__(self) -> None:
        self._open = Step()

    def add(self, update: Mapping[str, Any]) -> list[Step]:
        """The step that this update shows to have ended, if any."""
        ended = self.finish() if update["optimizer"] in self._open.optimizers else []
        self._open.add(update)
        return ended

    def finish(self) -> list[Step]:
        step, self._open = self._open, Step()
        return [step] if step.optimizers else []


def warm_up_steps(steps: Sequence[Step], prefetched: int) -> int | None:
    """How many of the first steps are warm-up, or None if all so far are.

    It outlasts the batches that a loader's workers had ready, which would hide a loader that cannot keep up.
    """
    later_s, batches = 0.0, 0
    for count, step in enumerate(steps, start=1):
        later_s += step.seconds if count > 1 else 0
        batches += sum(step.batches.values())
        if later_s >= LONGEST_WARM_UP_S:
            return count - 1
        if count >= WARM_UP_STEPS and later_s >= WARM_UP_S and batches >= prefetched:
            return count
    return None


def like_most(steps: Sequence[Step]) -> list[Step]:
    """The steps that are like most: without an evaluation, a save or an epoch's start, and with a full batch."""
    # An accumulation that an epoch left unfinished goes on into the next.
    whole = [step for step in steps if not any(step.batches[key] and at.trained_s for key, at in step.starts.items())]
    full = _with_full_batches(_without_extras(whole or steps))
    usual_starts = median_low(len(step.starts) for step in full) if full else 0
    return [step for step in full if len(step.starts) <= usual_starts]


def _without_extras(steps: Sequence[Step]) -> list[Step]:
    """Each is held against those with as many optimizers, since a GAN's generator may have a step in five."""
    kinds = {len(step.optimizers) for step in steps}
    usual = {
        (kind, name): median_low(step.extras[name] for step in steps if len(step.optimizers) == kind)
        for kind in kinds
        for name in _EXTRAS
    }
    if len(steps) <= 2 * LEAST_STEPS:  # it may yet stop compiling
        usual |= {(kind, "compiles"): 0 for kind in kinds}
    return [step for step in steps if all(step.extras[name] <= usual[len(step.optimizers), name] for name in _EXTRAS)]


def _with_full_batches(steps: Sequence[Step]) -> list[Step]:
    """All of them if batches have no one size, as under a budget of tokens, or if each serves several steps."""
    sizes = Counter(sum(step.samples.values()) for step in steps)
    common = [size for size, count in sizes.items() if 3 * count > len(steps)]
    full = 0 if 0 in common else max(common, default=0)
    return [step for step in steps if sum(step.samples.values()) >= full]


def may_be_enough(count: int, total_s: float, asked: int | None) -> bool:
    """A quick test before `is_enough`, of all steps after warm-up. It takes three to tell what most are like."""
    if count < 3 and total_s < LONGEST_TIMED_S:
        return False
    return count >= asked if asked else total_s >= TIMED_S


def is_enough(timed: Sequence[Step], asked: int | None, loader_workers: int) -> bool:
    """Whether the measurement may stop. Workers deliver in bursts, so it takes several of theirs."""
    if asked:
        return len(timed) >= asked
    total_s = sum(step.seconds for step in timed)
    if len(timed) >= 2 and total_s >= LONGEST_TIMED_S:
        return True
    return len(timed) >= max(LEAST_STEPS, 4 * loader_workers) and total_s >= TIMED_S
