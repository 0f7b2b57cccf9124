"""The amount of work whose time is compared: an epoch, or for a user's script a step or a sample."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from mlhw.analysis.language import Text, phrase
from mlhw.analysis.series import Series, steady_or_mean_s
from mlhw.results import Run

Unit = Literal["epoch", "step", "sample", "scaled_epoch"]


class Pace(NamedTuple):
    unit: Unit
    seconds: Callable[[Run], float | None]

    def of(self, series: Series) -> float | None:
        return series.typical(self.seconds)

    @property
    def per(self) -> Text:
        """The words that follow a time: "a step"."""
        return phrase(f"per.{self.unit}")


def _sample_s(run: Run) -> float | None:
    if steps := run.script_steps:
        return steps.step_s / steps.samples_per_step if steps.samples_per_step else None
    epoch_s, data = steady_or_mean_s(run), run.setup.data if run.setup else None
    return epoch_s / data.n_train if epoch_s and data and data.n_train else None


EPOCH = Pace("epoch", steady_or_mean_s)
STEP = Pace("step", lambda run: run.step_s)
SAMPLE = Pace("sample", _sample_s)
SCALED_EPOCH = Pace("scaled_epoch", lambda run: steady_or_mean_s(run) or run.scaled_epoch_s)


def common_pace(series: Sequence[Series]) -> Pace:
    """What these series can be compared by. For scripts that is the step, unless their steps are known to differ."""
    timed = [one for one in series if one.timed]
    scripts = [one.lead.script_steps for one in timed if one.lead.script_steps]
    if not scripts:
        return EPOCH
    if len(scripts) < len(timed):
        shared = (pace for pace in (SAMPLE, EPOCH) if all(map(pace.of, timed)))
        return next(shared, SCALED_EPOCH)
    batches = {steps.samples_per_step for steps in scripts}
    if len(batches - {None}) > 1:
        return SAMPLE
    lengths = {steps.steps_per_epoch for steps in scripts}
    if None in batches and None not in lengths and len(lengths) > 1:
        return EPOCH if all(map(EPOCH.of, timed)) else SCALED_EPOCH
    return STEP
