"""Cut the steps of a whole run into epochs."""

from mlhw.engine.script.steps import Step
from mlhw.results import Epoch


class EpochCutter:
    """An epoch is a pass over the main loader, or else a number of steps.

    Its training time runs from the start of the pass to its last update. What follows, until the next begins, is its
    evaluation. So is all that a step within it takes beyond an ordinary one, if it evaluates or saves.
    """

    def __init__(self) -> None:
        self.number = 1
        self.steps = self.last_steps = 0
        self.train_s = 0.0
        self._eval_s = 0.0

    def add(self, step: Step, usual: Step, loader: str | None, length: int | None) -> list[Epoch]:
        """Take in a step. Returns the epoch that it shows to have ended, if any."""
        is_interrupted = any(step.extras[name] > usual.extras[name] for name in ("evaluations", "saves"))
        aside_s = max(0.0, step.seconds - usual.seconds) if is_interrupted else 0.0
        begins = loader in step.starts_s or self.steps == length  # some loaders repeat for ever
        if self.steps == 0 or loader in step.starts_s:
            aside_s = step.starts_s.get(loader or "", 0.0)
        if self.steps:  # what came before the first epoch is no evaluation of it
            self._eval_s += aside_s
        ended = self.finish(0.0) if begins else []
        self.steps += 1
        self.train_s += step.seconds - aside_s
        return ended

    def finish(self, after_s: float) -> list[Epoch]:
        """End the current epoch, `after_s` after its last update."""
        if not (self.steps and self.train_s > 0):
            return []
        epoch = Epoch(epoch=self.number, train_s=self.train_s, eval_s=self._eval_s + after_s)
        self.last_steps = self.steps
        self.number, self.steps, self.train_s, self._eval_s = self.number + 1, 0, 0.0, 0.0
        return [epoch]
