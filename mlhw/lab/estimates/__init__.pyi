# What the dashboard uses of this package. Each name loads on first use.
# ruff: noqa: I001
from .advice import answer
from .background_forecast import is_ready, is_traced, stop
from .cpu_rates import cached_cpu_rates
from .forecasts import Forecast, forecast
from .guide_checks import IMAGENET_BATCH, IMAGENET_SAMPLES, MEMORY_GPU, epoch_checks, epoch_on_this_cpu, vram_checks
from .lab_study import lab_study_rows
from .next_steps import advise_command, running_after
from .questions import language_model_of, workload_for
from .records import (
    DEFAULT_SEQ_LEN, ENGINES, HOURS_IN_A_WEEK, MARKET_TEXT, MAX_BUDGET, MAX_RANK, MAX_SAMPLES, METHOD_TITLES,
    OPTIMIZER_TEXT, PRECISION_TEXT, Advice, Build, FineTuneAdvice, FreeGpu, GpuAnswer, Level, MemoryPrediction, Offer,
    Prices, Question, Rental, RunningAdvice, Timing, Topic, Workload, accuracy, age_text, edits_path, find_gpu, gpus,
    gpus_and_macs, guide, is_free, load_prices, offered_models, part_key, reset_prices, set_card_prices, set_free,
    set_part_prices, set_rentals, set_running,
)  # fmt: skip
from .remedies import ran_out_of_memory, remedies_for
from .script_profiles import NotTracedError

__all__ = [
    "DEFAULT_SEQ_LEN", "ENGINES", "HOURS_IN_A_WEEK", "IMAGENET_BATCH", "IMAGENET_SAMPLES", "MARKET_TEXT", "MAX_BUDGET",
    "MAX_RANK", "MAX_SAMPLES", "MEMORY_GPU", "METHOD_TITLES", "OPTIMIZER_TEXT", "PRECISION_TEXT", "Advice", "Build",
    "FineTuneAdvice", "Forecast", "FreeGpu", "GpuAnswer", "Level", "MemoryPrediction", "NotTracedError", "Offer",
    "Prices", "Question", "Rental", "RunningAdvice", "Timing", "Topic", "Workload", "accuracy", "advise_command",
    "age_text", "answer", "cached_cpu_rates", "edits_path", "epoch_checks", "epoch_on_this_cpu", "find_gpu", "forecast",
    "gpus", "gpus_and_macs", "guide", "is_free", "is_ready", "is_traced", "lab_study_rows", "language_model_of",
    "load_prices", "offered_models", "part_key", "ran_out_of_memory", "remedies_for", "reset_prices", "running_after",
    "set_card_prices", "set_free", "set_part_prices", "set_rentals", "set_running", "stop", "vram_checks",
    "workload_for",
]  # fmt: skip
