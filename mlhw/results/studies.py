"""Runs that are kept together: a launched study or a saved comparison."""

from collections.abc import Container
from typing import Self

from pydantic import Field

from mlhw.results.measurements import ID_PATTERN, Moment
from mlhw.spec import MAX_NAME_CHARS, MAX_NOTE_CHARS, Record, Study


class ComparisonOptions(Record):
    """What was chosen under Options on the Compare page. None leaves a choice to mlhw."""

    baseline: str | None = None  # the id of a run whose series is compared with every other
    gpus: tuple[str, ...] | None = None  # catalogue GPUs to add as predictions
    target_accuracy: float | None = Field(None, gt=0, le=1)


class DeletedRun(Record):
    """A run that was deleted while a saved comparison or a study held it."""

    id: str
    title: str
    baseline: bool = False  # whether a verdict lost its baseline, with no repeat of it left


class SavedStudy(Record):
    """Runs kept together under a name. One that was launched has its plan; a saved comparison has none."""

    id: str = Field(pattern=ID_PATTERN)
    name: str = Field(min_length=1, max_length=MAX_NAME_CHARS)
    created_at: Moment
    note: str = Field("", max_length=MAX_NOTE_CHARS)
    plan: Study | None = None
    runs: tuple[str, ...] = ()
    options: ComparisonOptions = Field(default_factory=ComparisonOptions)
    deleted: tuple[DeletedRun, ...] = ()

    def keeping(self, run_ids: Container[str]) -> Self:
        """The study with only those of its runs that are among these."""
        return self.but(runs=[run_id for run_id in self.runs if run_id in run_ids])
