"""Cut a script's steps into epochs."""

from collections.abc import Sequence
from typing import NamedTuple

from mlhw.engine.script.steps import Step


class Pass(NamedTuple):
    """One epoch's steps, and their time."""

    steps: int = 0
    train_s: float = 0.0
    eval_s: float = 0.0


class EpochCutter:
    """An epoch is a pass over the main loader, or else a number of steps.

    Its training time runs from the start of the pass to its last update. What follows, until the next begins, is its
    evaluation. So is all that a step within it takes beyond an ordinary one, if it evaluates or saves.
    """

    def __init__(self) -> None:
        self.current = Pass()

    def add(self, step: Step, usual: Step, loader: str | None, length: int | None) -> list[Pass]:
        """Take in a step. Returns the epoch that it shows to have ended, if any."""
        start = step.starts.get(loader or "")
        steps, train_s, eval_s = self.current
        if start:
            self.current = Pass(step.count, step.seconds - start.at_s)
            return [Pass(steps, train_s + start.trained_s, eval_s + start.at_s - start.trained_s)] if steps else []
        has_more = any(step.extras[name] > usual.extras[name] for name in ("evaluations", "saves"))
        is_interrupted = steps and has_more and len(step.optimizers) == len(usual.optimizers)
        aside_s = max(0.0, step.seconds - usual.seconds) if is_interrupted else 0.0
        if length and steps >= length:  # there is no loader, or it repeats for ever
            self.current = Pass(step.count, step.seconds - aside_s)
            return [Pass(steps, train_s, eval_s + aside_s)]
        self.current = Pass(steps + step.count, train_s + step.seconds - aside_s, eval_s + aside_s)
        return []


def whole_passes(steps: Sequence[Step], usual: Step, loader: str) -> list[Pass]:
    """The passes over a loader that began and ended within these steps."""
    first = next((index for index, step in enumerate(steps) if loader in step.starts), len(steps))
    cutter = EpochCutter()
    return [ended for step in steps[first:] for ended in cutter.add(step, usual, loader, None)]
