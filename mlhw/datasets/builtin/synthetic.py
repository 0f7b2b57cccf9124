"""Made-up data for timing a model. It is the same on every machine, and its classes can be learnt."""

import numpy as np

from mlhw.datasets.records import Array, Loaded, Split, fingerprint
from mlhw.workloads.dataset_info import DataKind, DatasetInfo
from mlhw.workloads.registry import VOCABULARY

DEFAULT_SEQ_LEN = 64
TOKEN_CLASSES = 4
MARKERS_PER_CLASS = 4
WARNING = "Synthetic data: the timings are real, but the accuracy says nothing about a real task."


def tokens_info(seq_len: int | None) -> DatasetInfo:
    length = seq_len or DEFAULT_SEQ_LEN
    # Long sequences come in fewer rows, so that the data never outgrows memory.
    n_train = max(64, min(2048, 2**22 // length // 64 * 64))
    return _info("tokens", "tokens", length, TOKEN_CLASSES, n_train, n_train // 4).but(vocabulary=VOCABULARY)


def random_rows_info() -> DatasetInfo:
    return _info("random-rows", "tabular", 1000, 10, 10_000, 2_000)


def load_tokens(info: DatasetInfo) -> Loaded:
    """Random tokens, a quarter of them replaced by markers of the sequence's class. 0 is left free for padding."""
    random = np.random.RandomState(0)
    shape = (info.n_samples, info.input_shape[0])
    y = np.arange(info.n_samples, dtype=np.int64) % TOKEN_CLASSES
    noise = random.randint(1 + TOKEN_CLASSES * MARKERS_PER_CLASS, VOCABULARY, shape, dtype=np.int64)
    markers = 1 + y[:, None] * MARKERS_PER_CLASS + random.randint(0, MARKERS_PER_CLASS, shape, dtype=np.int64)
    return _split(info, np.where(random.randint(0, 4, shape, dtype=np.uint8) == 0, markers, noise), y)


def load_random_rows(info: DatasetInfo) -> Loaded:
    """Noise of unit variance, in which a tenth of the features lean towards the row's class."""
    random = np.random.RandomState(0)
    y = np.arange(info.n_samples, dtype=np.int64) % len(info.classes)
    x = random.randint(0, 256, (info.n_samples, *info.input_shape), dtype=np.uint8).astype(np.float32)
    x -= 127.5
    x /= 73.9
    for label in range(len(info.classes)):
        x[label :: len(info.classes), label * 10 : label * 10 + 10] += 1
    return _split(info, x, y)


def _info(name: str, kind: DataKind, width: int, n_classes: int, n_train: int, n_test: int) -> DatasetInfo:
    return DatasetInfo(
        name=name,
        kind=kind,
        input_shape=(width,),
        classes=tuple(str(label) for label in range(n_classes)),
        n_train=n_train,
        n_test=n_test,
        class_counts=((n_train + n_test) // n_classes,) * n_classes,
        fingerprint=fingerprint(name, str(width)),
        synthetic=True,
        warnings=(WARNING,),
    )


def _split(info: DatasetInfo, x: Array, y: Array) -> Loaded:
    n = info.n_train
    return Loaded(info, Split(x[:n], y[:n]), Split(x[n:], y[n:]))
