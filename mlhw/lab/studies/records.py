"""What the pages use of the analysis and of the published runs, for this package's lazy stub."""

# ruff: noqa: F401
from mlhw.analysis.findings import Experiment, Findings
from mlhw.analysis.grouping import series_of
from mlhw.analysis.language import Language
from mlhw.analysis.scores.classes import class_results, lowest_recall_first
from mlhw.analysis.scores.guessing import guessing_doubt
from mlhw.analysis.series import metrics_of
from mlhw.analysis.speedup import Contrast
from mlhw.analysis.verdict import evidence
from mlhw.lab.runs.published import runs as published_runs
from mlhw.lab.runs.published import studies as published_studies
