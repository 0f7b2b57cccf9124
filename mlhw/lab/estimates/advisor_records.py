"""The advisor's question, answers, prices and hardware guide, gathered from `mlhw.advisor` for the dashboard."""

# ruff: noqa: I001
from mlhw.advisor.answers import GpuAnswer, Timing, predictable_gpus
from mlhw.advisor.models import offered as offered_models
from mlhw.advisor.offers import Offer
from mlhw.advisor.prices import (
    Prices, Rental, edits_path, load_prices, part_key, reset_prices, set_card_prices, set_part_prices, set_rentals,
    set_running,
)  # fmt: skip
from mlhw.advisor.question import (
    HOURS_IN_A_WEEK, MAX_BUDGET_USD, MAX_SAMPLES, OPTIMIZER_TEXT, PRECISION_TEXT, Question, Workload,
)  # fmt: skip
from mlhw.advisor.question_help import HELP
from mlhw.advisor.tutorial.guide import Build, Level, Topic, guide

__all__ = [
    "HELP", "HOURS_IN_A_WEEK", "MAX_BUDGET_USD", "MAX_SAMPLES", "OPTIMIZER_TEXT", "PRECISION_TEXT", "Build",
    "GpuAnswer", "Level", "Offer", "Prices", "Question", "Rental", "Timing", "Topic", "Workload", "edits_path", "guide",
    "load_prices", "offered_models", "part_key", "predictable_gpus", "reset_prices", "set_card_prices",
    "set_part_prices", "set_rentals", "set_running",
]  # fmt: skip
