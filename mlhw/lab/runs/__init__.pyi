# What the dashboard uses of this package. Each name loads on first use.
from .checks import check
from .commands import command_for
from .history import annotate, get_run, get_runs, list_runs, runs_csv, store_version
from .listing import RunKind, captions, has_words, matching, stored_kinds
from .queueing import cancel, expect_watching, queue, submit, submit_many, warm_up
from .weights import weights_zip, why_no_weights

__all__ = [
    "RunKind", "annotate", "cancel", "captions", "check", "command_for", "expect_watching", "get_run", "get_runs",
    "has_words", "list_runs", "matching", "queue", "runs_csv", "store_version", "stored_kinds", "submit", "submit_many",
    "warm_up", "weights_zip", "why_no_weights",
]  # fmt: skip
