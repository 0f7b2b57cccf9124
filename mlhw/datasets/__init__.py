"""Load the built-in datasets, and the user's own tables, arrays and images, as NumPy arrays. No torch."""

from mlhw.datasets.builtin.registry import BUILT_IN
from mlhw.datasets.lookup import describe, fetch, inspect, is_ready, load, locate, require, sample_images
from mlhw.datasets.prepared import Inspection, TargetError
from mlhw.datasets.records import Loaded, OnProgress, Split

__all__ = [
    "BUILT_IN",
    "Inspection",
    "Loaded",
    "OnProgress",
    "Split",
    "TargetError",
    "describe",
    "fetch",
    "inspect",
    "is_ready",
    "load",
    "locate",
    "require",
    "sample_images",
]
