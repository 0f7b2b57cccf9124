"""The analysis's records and the published results, gathered from the modules that define them for the dashboard."""

from mlhw.analysis.findings import Experiment, Findings
from mlhw.analysis.language import Language
from mlhw.analysis.series import series_of
from mlhw.analysis.speedup import Contrast
from mlhw.analysis.verdict import evidence
from mlhw.lab.runs.published import runs as published_runs
from mlhw.lab.runs.published import studies as published_studies

__all__ = [
    "Contrast", "Experiment", "Findings", "Language", "evidence", "published_runs", "published_studies", "series_of",
]  # fmt: skip
