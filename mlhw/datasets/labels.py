"""Turn labels, as numbers or as typed words, into classes numbered from 0."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mlhw.datasets import limits
from mlhw.datasets.records import Array
from mlhw.datasets.spelling import NO_VALUE, key, natural_order, shown, some

FEW_CLASSES = 20  # more different numbers than this may well be a quantity


class Labels(NamedTuple):
    classes: tuple[str, ...]
    y: Array  # -1 where there is no label
    merged: tuple[str, ...] = ()  # spellings that were taken for another
    values: Array | None = None  # each class's number, when all are numbers

    @property
    def known(self) -> Array:
        return self.y >= 0

    @property
    def known_y(self) -> Array:
        return np.asarray(self.y[self.known])

    @property
    def counts(self) -> Array:
        return np.bincount(self.known_y, minlength=len(self.classes))


class Quantity(NamedTuple):
    """The target of a regression."""

    y: Array  # NaN where there is no value
    classes: tuple[str, ...] = ()

    @property
    def known(self) -> Array:
        return np.asarray(np.isfinite(self.y))

    @property
    def known_y(self) -> Array:
        return np.asarray(self.y[self.known], np.float64)

    @property
    def counts(self) -> Array:
        return np.zeros(0, np.int64)


Target = Labels | Quantity


def from_numbers(values: Array) -> Labels:
    known = np.isfinite(values)
    distinct, positions = np.unique(values[known], return_inverse=True)
    y = np.full(len(values), -1, dtype=np.int64)
    y[known] = positions
    return Labels(tuple(f"{value + 0:.15g}" for value in distinct.tolist()), y, values=distinct)  # + 0: no "-0"


def from_words(spellings: Sequence[str], positions: Array, no_value: frozenset[str] = NO_VALUE) -> Labels:
    """Make classes of words. Spellings with the same `key` are one class, named by the commonest."""
    keys = [key(spelling) for spelling in spellings]
    letters_in_both_cases = [letter for letter, n in Counter(keys).items() if len(letter) == 1 and n > 1]
    if len(letters_in_both_cases) > 10:  # an alphabet, in which "a" and "A" are two classes
        keys = [word if len(folded) == 1 else folded for word, folded in zip(spellings, keys, strict=True)]
    uses = np.bincount(positions, minlength=len(spellings))
    groups = defaultdict(list)
    for n, folded in enumerate(keys):
        if folded not in no_value and uses[n]:
            groups[folded].append(n)
    numbers = np.full(len(spellings), -1, dtype=np.int64)
    classes, merged = [], []
    for number, folded in enumerate(sorted(groups, key=natural_order)):
        numbers[groups[folded]] = number
        commonest, *others = sorted(groups[folded], key=lambda n: (-uses[n], spellings[n]))
        classes.append(spellings[commonest])
        merged += [spellings[n] for n in others]
    return Labels(tuple(classes), numbers[positions], tuple(merged))


def is_continuous(labels: Labels) -> bool:
    """Whether these are numbers of too many different values to be classes."""
    n_classes, counts = len(labels.classes), labels.counts
    if labels.values is None or n_classes <= 2:
        return False
    fractions = np.any(labels.values % 1)
    scattered = np.mean(counts == 1) > 0.25 and np.ptp(labels.values) >= n_classes
    return bool(n_classes > counts.sum() / 2 or (n_classes > FEW_CLASSES and (fractions or scattered)))


def why_not_classes(labels: Labels) -> str | None:
    """The end of a sentence that says why these cannot be learnt as classes, or None if they can."""
    n_classes, counts = len(labels.classes), labels.counts
    if n_classes == 0:
        return "is empty"
    if n_classes == 1:
        return f"has only one class, {shown(labels.classes[0])}, and training needs at least two"
    mostly_unique = n_classes > counts.sum() / 2
    if is_continuous(labels):
        return f"is continuous ({n_classes:,} different numbers)"
    if mostly_unique:
        return f"has {n_classes:,} different values in {counts.sum():,} samples, too few of each to learn and test"
    if n_classes > limits.MAX_CLASSES:
        return f"has {n_classes:,} classes, and the limit is {limits.MAX_CLASSES:,}"
    return None


def remarks(labels: Labels) -> list[str]:
    notes = []
    if labels.merged:
        notes.append(f"Took the labels {some(labels.merged)} for other spellings of their classes.")
    if labels.values is not None and len(labels.values) > FEW_CLASSES and np.ptp(labels.values) >= len(labels.values):
        notes.append(f"Each of the {len(labels.values):,} different numbers of the target is a class of its own.")
    if single := [name for name, n in zip(labels.classes, labels.counts, strict=True) if n == 1]:
        notes.append(f"Classes with a single sample cannot be both learnt and tested: {some(single)}.")
    return notes
