"""The GPU catalogue and the predictor's accuracy, gathered from `mlhw.predictor` for the dashboard."""

from mlhw.predictor.catalog import MARKET_TEXT, find_gpu, gpus
from mlhw.predictor.coefficients import accuracy
from mlhw.predictor.memory.gpu_peak import MemoryPrediction
from mlhw.predictor.profiles import DEFAULT_SEQ_LEN

__all__ = ["DEFAULT_SEQ_LEN", "MARKET_TEXT", "MemoryPrediction", "accuracy", "find_gpu", "gpus"]
