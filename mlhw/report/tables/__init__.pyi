# What the dashboard uses of this package. Each name loads on first use.
# ruff: noqa: I001
from .advisor_tables import (
    break_even_sentence, build_rows, card_notes, cheapest_card_sentence, cpu_sentences, every_gpu_rows, fit_sentence,
    memory_rows, observation_rows, price_text, range_text, rating_rows, remedies_title, remedy_rows, rent_column,
    scaling_rows, shortlist_rows,
)  # fmt: skip
from .comparison_tables import Table, ladder, resources, results, speedups, throughput
from .conditions import set_up
from .fine_tune_tables import (
    GRID_CAPTION, fine_tune_fit_sentence, fine_tune_memory_rows, fine_tune_remedy_rows, fine_tune_sentence, grid_rows,
    plan_cost, plan_rows, plan_settings, remedy_sentence,
)  # fmt: skip
from .running_tables import (
    RUNNING_COST_CAPTION, RUNNING_GRID_CAPTION, engine_rows, every_running_gpu_rows, running_gpu_rows,
    running_grid_rows, running_memory_rows, running_notes, running_speed_sentence, serving_card, serving_cell,
    serving_fit,
)  # fmt: skip
from .spreadsheets import epochs_csv, series_csv

__all__ = [
    "GRID_CAPTION", "RUNNING_COST_CAPTION", "RUNNING_GRID_CAPTION", "Table", "break_even_sentence", "build_rows",
    "card_notes", "cheapest_card_sentence", "cpu_sentences", "engine_rows", "epochs_csv", "every_gpu_rows",
    "every_running_gpu_rows", "fine_tune_fit_sentence", "fine_tune_memory_rows", "fine_tune_remedy_rows",
    "fine_tune_sentence", "fit_sentence", "grid_rows", "ladder", "memory_rows", "observation_rows", "plan_cost",
    "plan_rows", "plan_settings", "price_text", "range_text", "rating_rows", "remedies_title", "remedy_rows",
    "remedy_sentence", "rent_column", "resources", "results", "running_gpu_rows", "running_grid_rows",
    "running_memory_rows", "running_notes", "running_speed_sentence", "scaling_rows", "series_csv", "serving_card",
    "serving_cell", "serving_fit", "set_up", "shortlist_rows", "speedups", "throughput",
]  # fmt: skip
