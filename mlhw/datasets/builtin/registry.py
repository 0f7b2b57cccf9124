"""The list of built-in datasets, and how each is described and loaded. Describing one reads no file."""

import pickle
from typing import NamedTuple

import numpy as np

from mlhw.datasets import scaling, splitting
from mlhw.datasets.builtin import published, synthetic
from mlhw.datasets.builtin.published import PUBLISHED
from mlhw.datasets.preprocessing import Number, Pixels, Preprocessing, Scale, of_bytes
from mlhw.datasets.records import Loaded, Split, fingerprint
from mlhw.paths import bundled
from mlhw.workloads.dataset_info import DatasetInfo
from mlhw.workloads.titles import dataset_title


class BuiltIn(NamedTuple):
    name: str
    about: str
    download_mb: int = 0  # 0 for those that work offline

    @property
    def title(self) -> str:
        return dataset_title(self.name)


BUILT_IN = {
    dataset.name: dataset
    for dataset in (
        BuiltIn("digits", "Handwritten digits, 8×8 pixels (Alpaydin and Kaynak)."),
        BuiltIn("iris", "Four measurements of three kinds of iris (Fisher)."),
        BuiltIn("mnist", "Handwritten digits, 28×28 pixels (LeCun, Cortes and Burges).", 12),
        BuiltIn("fashion-mnist", "Clothes, 28×28 pixels (Zalando Research).", 31),
        BuiltIn("cifar10", "Colour photographs, 32×32 pixels (Krizhevsky).", 170),
        BuiltIn("tokens", "Made-up token sequences, for timing sequence models."),
        BuiltIn("random-rows", "Made-up rows of 1,000 features, for timing wide MLPs."),
    )
}

_NUMERALS = tuple("0123456789")
_CLOTHES = ("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot")
_THINGS = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
_MEASUREMENTS = ("sepal length (cm)", "sepal width (cm)", "petal length (cm)", "petal width (cm)")
_DIGITS_WHITE = 16
# Input shape, classes, samples of each class, and test samples.
_FACTS = {
    "digits": ((1, 8, 8), _NUMERALS, (178, 182, 177, 183, 181, 182, 181, 179, 174, 180), 450),
    "iris": ((4,), ("setosa", "versicolor", "virginica"), (50, 50, 50), 38),
    "mnist": ((1, 28, 28), _NUMERALS, (6903, 7877, 6990, 7141, 6824, 6313, 6876, 7293, 6825, 6958), 10_000),
    "fashion-mnist": ((1, 28, 28), _CLOTHES, (7000,) * 10, 10_000),
    "cifar10": ((3, 32, 32), _THINGS, (6000,) * 10, 10_000),
}
# The customary mean and deviation of each training set.
_SCALES: dict[str, tuple[tuple[float, ...], tuple[float, ...]]] = {
    "mnist": ((0.1307,), (0.3081,)),
    "fashion-mnist": ((0.2860,), (0.3530,)),
    "cifar10": ((0.4914, 0.4822, 0.4465), (0.2470, 0.2435, 0.2616)),
}


def describe(name: str, seq_len: int | None) -> DatasetInfo:
    if name == "tokens":
        return synthetic.tokens_info(seq_len)
    if name == "random-rows":
        return synthetic.random_rows_info()
    shape, classes, counts, n_test = _FACTS[name]
    checksums = list(PUBLISHED[name].md5.values()) if name in PUBLISHED else []
    return DatasetInfo(
        name=name,
        kind="image" if len(shape) == 3 else "tabular",
        input_shape=shape,
        classes=classes,
        n_train=sum(counts) - n_test,
        n_test=n_test,
        class_counts=counts,
        fingerprint=fingerprint(name, *checksums),
    )


def load(name: str, seed: int, seq_len: int | None) -> Loaded:
    info = describe(name, seq_len)
    if name == "tokens":
        return synthetic.load_tokens(info)
    if name == "random-rows":
        return synthetic.load_random_rows(info)
    if name in PUBLISHED:
        if name == "cifar10":
            parts = _cifar(*(f"data_batch_{n}" for n in range(1, 6))), _cifar("test_batch")
        else:
            parts = _idx(name, "train"), _idx(name, "t10k")
        return Loaded(info, *parts, *_SCALES[name], Preprocessing(pixels=of_bytes(info.input_shape, *_SCALES[name])))
    with np.load(bundled("data") / "datasets" / f"{name}.npz") as arrays:  # see scripts/ship_datasets.py
        x, y = arrays["x"], arrays["y"]
    train, test = splitting.stratified(y, seed)
    if name == "iris":
        train_x, test_x, mean, std = scaling.standardise(x[train], x[test])
        done = Preprocessing(columns=tuple(map(Number, _MEASUREMENTS, mean.tolist(), std.tolist())), held_out=test)
    else:
        images = (x / _DIGITS_WHITE).astype(np.float32).reshape(-1, *info.input_shape)
        train_x, test_x = images[train], images[test]
        done = Preprocessing(pixels=Pixels(info.input_shape, False, Scale((0,), (_DIGITS_WHITE,))), held_out=test)
    return Loaded(info, Split(train_x, y[train]), Split(test_x, y[test]), preprocessing=done)


def _idx(name: str, part: str) -> Split:
    images = published.read(PUBLISHED[name], f"{part}-images-idx3-ubyte")
    labels = published.read(PUBLISHED[name], f"{part}-labels-idx1-ubyte")
    return Split(
        np.frombuffer(images, np.uint8, offset=16).reshape(-1, 1, 28, 28).copy(),
        np.frombuffer(labels, np.uint8, offset=8).astype(np.int64),
    )


def _cifar(*files: str) -> Split:
    # Unpickling can run code, and is safe here only because `read` returns nothing but the published bytes.
    batches = [pickle.loads(published.read(PUBLISHED["cifar10"], file), encoding="latin1") for file in files]
    return Split(
        np.concatenate([batch["data"] for batch in batches]).reshape(-1, 3, 32, 32),
        np.concatenate([batch["labels"] for batch in batches]).astype(np.int64),
    )
