"""Whether a model does better than a guess that never looks at the sample: the commonest class, or the mean."""

import math
from dataclasses import dataclass
from typing import Self

from mlhw.analysis.language import Text, phrase
from mlhw.results import Metric, Run

STANDARD_ERRORS = 2


@dataclass(frozen=True)
class Standing:
    """A score beside that of guessing."""

    metric: Metric
    score: float
    guess: float
    n_test: int | None

    @classmethod
    def of(cls, run: Run, score: float | None, baseline_accuracy: float | None) -> Self | None:
        """The standing of a run's score, or of its series'. None if either figure is unknown."""
        guess = 0.0 if run.metric == "r2" else baseline_accuracy
        if score is None or guess is None:
            return None
        return cls(run.metric, score, guess, run.setup.data.n_test if run.setup and run.setup.data else None)

    @property
    def luck(self) -> float:
        """The lead over guessing that a model which has learnt nothing can get from a test set of this size."""
        if not self.n_test or self.n_test < 1:
            return 0
        if self.metric == "r2":  # at most the square of a correlation, whose standard error is 1 / √n
            return STANDARD_ERRORS**2 / self.n_test
        return STANDARD_ERRORS * math.sqrt(max(0, self.guess * (1 - self.guess)) / self.n_test)

    @property
    def beats_guessing(self) -> bool:
        return self.score > self.guess + self.luck + 1e-12

    def doubt(self, name: Text) -> Text | None:
        """The sentence that says that the model called `name` does not beat guessing, or None if it does."""
        if self.beats_guessing:
            return None
        key = "guessing.unclear" if self.score > self.guess + 1e-12 else "guessing.no_better"
        return phrase(for_metric(key, self.metric), name=name, score=self.score, guess=self.guess, n=self.n_test)


def for_metric(key: str, metric: Metric) -> str:
    """The key of a phrase about accuracy, which for R² has a wording of its own."""
    return f"{key}_r2" if metric == "r2" else key


def standing(run: Run) -> Standing | None:
    """A run's standing, once it has ended."""
    return None if run.active else Standing.of(run, run.best_score, run.baseline_accuracy)


def guessing_doubt(run: Run) -> Text | None:
    """The sentence that says that a run does not beat guessing, if it does not."""
    found = standing(run)
    return found.doubt(phrase("guessing.this_model")) if found else None
