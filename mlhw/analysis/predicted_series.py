"""A measured series' job as predicted on a catalogue GPU. It is shown beside measurements, and changes none."""

from dataclasses import dataclass
from typing import Literal

from mlhw.analysis.language import Text, phrase
from mlhw.analysis.series import Series
from mlhw.time_range import TimeRange


@dataclass(frozen=True, eq=False)
class PredictedSeries:
    gpu: str
    measured: Series
    epoch: TimeRange
    fits: bool = True

    @property
    def label(self) -> Text:
        return phrase("label.details", name=self.gpu, details=phrase("provenance.predicted"))

    @property
    def speedup(self) -> float:
        return (self.measured.epoch_s or self.epoch.seconds) / self.epoch.seconds

    @property
    def saved_s(self) -> float:
        """The time that the GPU would save over the whole job."""
        return (self.speedup - 1) * self.epoch.seconds * self.measured.spec.epochs

    @property
    def outcome(self) -> Literal["faster", "slower", "level", "no_fit"]:
        """How the GPU compares. It is faster or slower only if its whole range is."""
        if not self.fits:
            return "no_fit"
        measured_s = self.measured.epoch_s or self.epoch.seconds
        if self.epoch.high_s < measured_s:
            return "faster"
        return "slower" if self.epoch.low_s > measured_s else "level"
