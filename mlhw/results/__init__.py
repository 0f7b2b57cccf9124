"""The records of results: single measurements, the `Run` that holds them, and saved studies."""

from mlhw.results.measurements import (
    ACTIVE,
    DOUBTS,
    ID_PATTERN,
    MAX_SECONDS,
    R2,
    STALLED,
    Breakdown,
    Contention,
    DiscardedTry,
    Epoch,
    Fit,
    Gpu,
    Machine,
    Metric,
    Moment,
    Notice,
    Outcome,
    Pause,
    Phase,
    PhaseName,
    Progress,
    Provenance,
    Reading,
    Sample,
    ScriptModel,
    ScriptSteps,
    Seconds,
    Setup,
    Shares,
    Status,
    Summary,
)
from mlhw.results.runs import Run, RunRow, stall_of
from mlhw.results.studies import ComparisonOptions, DeletedRun, SavedStudy

__all__ = [
    "ACTIVE", "DOUBTS", "ID_PATTERN", "MAX_SECONDS", "R2", "STALLED", "Breakdown", "ComparisonOptions", "Contention",
    "DeletedRun", "DiscardedTry", "Epoch", "Fit", "Gpu", "Machine", "Metric", "Moment", "Notice", "Outcome", "Pause",
    "Phase", "PhaseName", "Progress", "Provenance", "Reading", "Run", "RunRow", "Sample", "SavedStudy", "ScriptModel",
    "ScriptSteps", "Seconds", "Setup", "Shares", "Status", "Summary", "stall_of",
]  # fmt: skip
