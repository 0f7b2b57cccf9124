"""What the pages use of the advisor and the predictor. A lazy stub can name only modules of its own package."""

# ruff: noqa: F401, I001
from mlhw.advisor.advice import Advice
from mlhw.advisor.answers import GpuAnswer, Timing
from mlhw.advisor.language_records import FineTuneAdvice, RunningAdvice
from mlhw.advisor.models import offered_models
from mlhw.advisor.offers import Offer, is_free
from mlhw.advisor.price_ages import age_text
from mlhw.advisor.prices import (
    FreeGpu, Prices, Rental, edits_path, load_prices, part_key, reset_prices, set_card_prices, set_free,
    set_part_prices, set_rentals, set_running,
)  # fmt: skip
from mlhw.advisor.question import (
    HOURS_IN_A_WEEK, MAX_BUDGET, MAX_SAMPLES, METHOD_TITLES, OPTIMIZER_TEXT, PRECISION_TEXT, Question, Workload,
)  # fmt: skip
from mlhw.advisor.tutorial.guide import Build, Level, Topic, guide
from mlhw.predictor.catalog import MARKET_TEXT, find_gpu, gpus, gpus_and_macs
from mlhw.predictor.coefficients import accuracy
from mlhw.predictor.language.generation.engines import ENGINES
from mlhw.predictor.language.jobs import MAX_RANK
from mlhw.predictor.prediction import MemoryPrediction
from mlhw.predictor.profiles import DEFAULT_SEQ_LEN
