"""What was understood of a dataset: its kind, shape, classes and size."""

from typing import Literal

from mlhw.spec import Record

DataKind = Literal["tabular", "image", "tokens"]


class DatasetInfo(Record):
    name: str
    kind: DataKind
    input_shape: tuple[int, ...]
    classes: tuple[str, ...]  # none if the target is a quantity
    n_train: int
    n_test: int
    class_counts: tuple[int, ...] = ()
    fingerprint: str | None = None  # of the content, so equal across machines and file formats
    vocabulary: int | None = None
    synthetic: bool = False
    streamed: bool = False
    warnings: tuple[str, ...] = ()

    @property
    def n_samples(self) -> int:
        return self.n_train + self.n_test

    @property
    def is_regression(self) -> bool:
        return not self.classes

    @property
    def n_outputs(self) -> int:
        """The width of a model's last layer: a score for each class, or one number."""
        return len(self.classes) or 1
