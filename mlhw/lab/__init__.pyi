# The public API. Each name loads on first use.
from .data import add_dataset, fetch_dataset, inspect_dataset, list_datasets, remove_dataset
from .estimates.advice import advise
from .estimates.forecasts import Forecast, forecast
from .estimates.records import Advice
from .exchange.bundles import export_bundle
from .exchange.own_runs import import_file
from .exchange.recorder import Recorder
from .machines.doctor import check_machine
from .records import InputError, MlhwError, Run, RunRow, RunSpec, SavedStudy, Script, StoreError, Study
from .runs.history import annotate, get_run, list_runs
from .runs.measuring import measure
from .runs.queueing import cancel, run, submit, wait
from .runs.weights import export_weights
from .studies.comparisons import Comparison, compare
from .studies.deletion import delete_runs
from .studies.plans import load_study
from .studies.reports import write_report
from .studies.saved_studies import delete_study, get_study, list_studies, run_study, save_comparison, start_study
from .studies.slurm import SlurmOptions, submit_study

__all__ = [
    "Advice", "Comparison", "Forecast", "InputError", "MlhwError", "Recorder", "Run", "RunRow", "RunSpec", "SavedStudy",
    "Script", "SlurmOptions", "StoreError", "Study", "add_dataset", "advise", "annotate", "cancel", "check_machine",
    "compare", "delete_runs", "delete_study", "export_bundle", "export_weights", "fetch_dataset", "forecast", "get_run",
    "get_study", "import_file", "inspect_dataset", "list_datasets", "list_runs", "list_studies", "load_study",
    "measure", "remove_dataset", "run", "run_study", "save_comparison", "start_study", "submit", "submit_study", "wait",
    "write_report",
]  # fmt: skip
