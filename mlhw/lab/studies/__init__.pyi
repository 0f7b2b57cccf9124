# What the dashboard uses of this package. Each name loads on first use.
# ruff: noqa: I001
from .comparisons import analyse, diagnose
from .predicted_gpus import default_gpus, jobs_to_trace, with_predictions
from .deletion import Loss, delete_runs, losses
from .plans import BUILT_IN, load_study, plan_runs
from .records import (
    Contrast, Experiment, Findings, Language, class_results, evidence, guessing_doubt, lowest_recall_first, metrics_of,
    published_runs, published_studies, series_of,
)  # fmt: skip
from .reports import html, markdown_zip
from .saved_studies import (
    add_comparison, annotate_study, delete_study, edit_study, expected_time, forget_deleted, get_study, list_studies,
    namesakes, relaunch_notice, saved_as, start_study,
)  # fmt: skip
from .slurm import SlurmOptions, find_cluster, preview_submission, sbatch_script, submit_study
from .study_files import parse_study, study_toml

__all__ = [
    "BUILT_IN", "Contrast", "Experiment", "Findings", "Language", "Loss", "SlurmOptions", "add_comparison", "analyse",
    "annotate_study", "class_results", "default_gpus", "delete_runs", "delete_study", "diagnose", "edit_study",
    "evidence", "expected_time", "find_cluster", "forget_deleted", "get_study", "guessing_doubt", "html",
    "jobs_to_trace", "list_studies", "load_study", "losses", "lowest_recall_first", "markdown_zip", "metrics_of",
    "namesakes", "parse_study", "plan_runs", "preview_submission", "published_runs", "published_studies",
    "relaunch_notice", "saved_as", "sbatch_script", "series_of", "start_study", "study_toml", "submit_study",
    "with_predictions",
]  # fmt: skip
