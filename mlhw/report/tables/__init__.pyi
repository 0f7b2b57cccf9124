# What the dashboard uses of this package. Each name loads on first use.
# ruff: noqa: I001
from .advisor_tables import (
    break_even_sentence, build_rows, card_notes, cheapest_card_sentence, cpu_sentences, every_gpu_rows, fit_sentence,
    memory_rows, observation_rows, price_text, range_text, rating_rows, remedy_rows, scaling_rows, shortlist_rows,
    whole_dollars,
)  # fmt: skip
from .comparison_tables import Table, ladder, resources, results, speedups, throughput
from .conditions import set_up
from .spreadsheets import epochs_csv, series_csv

__all__ = [
    "Table", "break_even_sentence", "build_rows", "card_notes", "cheapest_card_sentence", "cpu_sentences", "epochs_csv",
    "every_gpu_rows", "fit_sentence", "ladder", "memory_rows", "observation_rows", "price_text", "range_text",
    "rating_rows", "remedy_rows", "resources", "results", "scaling_rows", "series_csv", "set_up", "shortlist_rows",
    "speedups", "throughput", "whole_dollars",
]  # fmt: skip
