# What the dashboard uses of this package. Each name loads on first use.
from .accuracy_figures import Quantity, error_rows, predicted_against_measured
from .advisor_figures import buy_against_rent, cost_against_time, is_off_the_chart, job_times, memory_bar
from .benchmark_charts import charts_for
from .chart import Chart
from .figures import plot
from .language_figures import fine_tune_memory, running_memory
from .outcome_figures import MOST_CLASSES_DRAWN, confusion, predicted_against_true
from .run_charts import accuracy, epoch_times, legible, loss, phases, r2, step_breakdown, step_parts, telemetry
from .study_charts import comparison

__all__ = [
    "MOST_CLASSES_DRAWN", "Chart", "Quantity", "accuracy", "buy_against_rent", "charts_for", "comparison", "confusion",
    "cost_against_time", "epoch_times", "error_rows", "fine_tune_memory", "is_off_the_chart", "job_times", "legible",
    "loss", "memory_bar", "phases", "plot", "predicted_against_measured", "predicted_against_true", "r2",
    "running_memory", "step_breakdown", "step_parts", "telemetry",
]  # fmt: skip
