"""Describe a dataset in words, for the command line and the pages alike."""

from mlhw.datasets.prepared import Spread
from mlhw.units import counted
from mlhw.workloads.dataset_info import DatasetInfo

_SAMPLE_NOUNS = {"image": "image", "tabular": "row", "tokens": "sequence"}


def sample_noun(info: DatasetInfo) -> str:
    return _SAMPLE_NOUNS[info.kind]


def sample_shape(info: DatasetInfo) -> str:
    if info.kind == "image":
        channels, height, width = info.input_shape
        return f"{width}×{height} " + {1: "grey", 3: "colour"}.get(channels, f"with {channels} channels")
    return counted(info.input_shape[0], "token" if info.kind == "tokens" else "input")


def value_range(spread: Spread) -> str:
    return f"from {spread.least:,.10g} to {spread.most:,.10g}, with a median of {spread.median:,.10g}"


def headline(info: DatasetInfo) -> str:
    """One sentence, such as: 1,797 images (8×8 grey) in 10 classes: 1,347 to train on and 450 to test."""
    samples = f"{counted(info.n_samples, sample_noun(info))} ({sample_shape(info)})"
    target = "with a quantity to predict" if info.is_regression else f"in {counted(len(info.classes), 'class')}"
    return f"{samples} {target}: {info.n_train:,} to train on and {info.n_test:,} to test."
