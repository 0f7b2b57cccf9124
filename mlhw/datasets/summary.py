"""Describe a dataset in words, for the command line and the pages alike."""

from mlhw.units import counted
from mlhw.workloads.dataset_info import DatasetInfo

_SAMPLE_NOUNS = {"image": "image", "tabular": "row", "tokens": "sequence"}


def sample_shape(info: DatasetInfo) -> str:
    if info.kind == "image":
        channels, height, width = info.input_shape
        return f"{width}×{height} " + {1: "grey", 3: "colour"}.get(channels, f"with {channels} channels")
    return counted(info.input_shape[0], "token" if info.kind == "tokens" else "input")


def headline(info: DatasetInfo) -> str:
    """One sentence, such as: 1,797 images (8×8 grey) in 10 classes: 1,347 to train on and 450 to test."""
    samples, classes = counted(info.n_samples, _SAMPLE_NOUNS[info.kind]), counted(len(info.classes), "class")
    return f"{samples} ({sample_shape(info)}) in {classes}: {info.n_train:,} to train on and {info.n_test:,} to test."
