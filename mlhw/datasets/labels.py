"""Turn labels, as numbers or as typed words, into classes numbered from 0."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from mlhw.datasets import limits
from mlhw.datasets.records import Array
from mlhw.datasets.spelling import NO_VALUE, key, natural_order, shown, some

FEW_CLASSES = 20  # more different numbers than this may well be a quantity
LARGEST_QUANTITY = 1e30
_MAY_BE_CLASSES = frozenset(("na", "n/a", "nan", "null"))  # of the words for "no value"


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


def from_typed_labels(
    spellings: Sequence[str], positions: Array, marks_gaps: Callable[[str], bool] = lambda word: False
) -> Labels:
    """Make classes of a target's words, among which a word for "no value", such as NA, may be a class.

    It is one if it is written like the other classes, or else if it is at least half as common as the rarest of
    them and `marks_gaps` does not find it in the place of missing numbers.
    """
    plain = from_words(spellings, positions, NO_VALUE - codes_like_others(spellings))
    uses: Counter[str] = Counter()
    for spelling, n in zip(spellings, np.bincount(positions[~plain.known], minlength=len(spellings)), strict=True):
        if n:
            uses[key(spelling)] += n
    common = max(2, plain.counts.min() / 2) if plain.classes else np.inf
    real = {word for word in _MAY_BE_CLASSES if uses[word] >= common and not marks_gaps(word)}
    return from_words(spellings, positions, NO_VALUE - codes_like_others(spellings) - real) if real else plain


def codes_like_others(spellings: Sequence[str]) -> set[str]:
    """The keys of the words for "no value" that are written like all the other words, as NA is among EU and AS."""
    doubtful = [word for word in spellings if word.isalpha() and word.casefold() in _MAY_BE_CLASSES]
    if not doubtful:
        return set()
    shapes = {(len(word), word.isupper()) for word in spellings if key(word) not in NO_VALUE}
    return {key(word) for word in doubtful if shapes == {(len(word), True)} and word.isupper()}


def of_numbers(values: Array, *, quantity: bool = False) -> Target:
    """A target of numbers: a quantity if one is asked for or if they are too many for classes, and else classes."""
    sample = values[:2000]
    # Naming a class for each of a million prices would take seconds.
    if quantity or np.count_nonzero(np.unique(sample[np.isfinite(sample)]) % 1) > FEW_CLASSES:
        return Quantity(values)
    classes = from_numbers(values)
    return Quantity(values) if is_continuous(classes) else classes


def is_continuous(labels: Labels) -> bool:
    """Whether these numbers are a quantity, and not the codes of classes. docs/data.md states the rule."""
    n_classes, counts = len(labels.classes), labels.counts
    if labels.values is None or n_classes <= 2:
        return False
    if n_classes > counts.sum() / 2:
        return True
    span = np.ptp(labels.values) + 1
    if n_classes <= FEW_CLASSES:
        return bool(np.sum(counts == 1) > max(4, n_classes / 2) and span > 2 * n_classes)  # amounts, most of them 0
    if np.any(labels.values % 1) or (span > n_classes and np.mean(counts == 1) > 0.25):
        return True
    if span > 2 * n_classes and np.median(counts) <= 4:  # as in a table whose rows repeat
        return True
    has_tails = counts.min() <= 2 and counts.max() >= 10 * counts.min() and span > n_classes
    is_uneven = counts.max() >= 2 * counts.min()  # codes that start elsewhere, as letters' do at 65, are often balanced
    return bool(has_tails or (is_uneven and span < 2 * n_classes and not _count_from_start(labels.values)))


def _count_from_start(values: Array) -> bool:
    """Whether the numbers start as codes do: at 0 or 1, or at 100, 101 and the like."""
    return bool(values[0] % 100 in (0, 1))


def why_not_target(target: Target) -> str | None:
    """The end of a sentence that says why this cannot be learnt, or None if it can."""
    if isinstance(target, Labels):
        return why_not_classes(target)
    y = target.known_y
    if not len(y):
        return "is empty"
    if y.min() == y.max():
        return f"is {y[0]:.15g} throughout, so there is nothing to predict"
    if np.abs(y).max() > LARGEST_QUANTITY:
        return f"has numbers beyond {LARGEST_QUANTITY:g}, which are too large to learn"
    return None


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


def remarks(labels: Target) -> list[str]:
    if isinstance(labels, Quantity):
        return _remarks_on_quantity(labels.known_y)
    notes = []
    if labels.merged:
        notes.append(f"Took the labels {some(labels.merged)} for other spellings of their classes.")
    if labels.values is not None and len(labels.values) > 2 and not _are_codes(labels.values, labels.counts):
        notes.append(
            f"Each of the {len(labels.values):,} different numbers of the target is a class of its own. "
            "The model linear takes them for a quantity."
        )
    if single := [name for name, n in zip(labels.classes, labels.counts, strict=True) if n == 1]:
        notes.append(f"Classes with a single sample cannot be both learnt and tested: {some(single)}.")
    return notes


def remarks_on_markers(labels: Target) -> list[str]:
    """Say which words for "no value" were taken for classes."""
    markers = [name for name in labels.classes if key(name) in _MAY_BE_CLASSES]
    return [
        f"Took {shown(name)} for a class. If it means that there is no label, empty those cells." for name in markers
    ]


def _are_codes(values: Array, counts: Array) -> bool:
    """Whether the numbers run without a gap, and do not thin out as counts of something do."""
    thin_out = len(counts) > 10 and counts[:3].mean() > 5 * counts[-3:].mean()
    return _count_from_start(values) and bool(np.all(np.diff(values) == 1)) and not thin_out


def _remarks_on_quantity(y: Array) -> list[str]:
    if np.any(y % 1):
        return []
    n_different = len(np.unique(y))
    if not FEW_CLASSES < n_different <= len(y) / 5:
        return []
    return [
        f"Took the {n_different:,} different numbers of the target for a quantity. "
        "If they stand for classes, write a letter before each."
    ]
