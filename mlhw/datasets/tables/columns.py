"""Classify a table's column as numbers, categories or unusable, and turn it into a feature or a target."""

import re
from typing import NamedTuple

import numpy as np

from mlhw.datasets import labels
from mlhw.datasets.labels import Labels
from mlhw.datasets.prepared import Feature
from mlhw.datasets.records import Array
from mlhw.datasets.spelling import key, name_key, shown, some
from mlhw.datasets.tables import Table
from mlhw.units import counted

MAX_CATEGORIES = 64
IDENTIFIERS, DATES, CONSTANT, EMPTY = "identifiers or free text", "dates or times", "one value only", "no values"

_ID_NAME = re.compile(
    r"(.*_)?(id|uuid|guid)|id_.*|index|idx|row(_?(id|number))?|unnamed:_\d+|_index_level_\d+_|identificador|dni|nif"
)
_DATE_NAME = re.compile(r"(.*_)?(date|fecha|datum)(_.*)?")
_DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d){1,2}|\d\d?[- ](de )?[^\W\d]{3,10}\.?[- ,]+(de )?(\d\d){1,2}"
    r"|[^\W\d]{3,10}\.? \d\d?,? \d{4})([ T,]+\d\d?:\d\d.*)?|\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[AaPp][Mm])?"
)


class Parsed(NamedTuple):
    """A column as numbers (NaN for gaps) or as words, or else the reason why it is `useless`."""

    numbers: Array | None = None
    words: Labels | None = None
    useless: str | None = None
    notes: tuple[str, ...] = ()


def parse(table: Table, name: str, *, as_target: bool = False) -> Parsed:
    read = table.readings(name)
    unreadable, n_filled = read.unreadable, int((~read.blank).sum())
    if not len(unreadable):
        return Parsed(numbers=table.settle(name, read))
    spellings, positions = table.distinct(name)
    n_words, n_numbers = len(unreadable), n_filled - len(unreadable)
    # "3+" among 0, 1 and 2 is a category; "about 12" among many different numbers is a slip.
    one_slip = n_words == 1 and n_numbers >= 4
    rare_slips = n_words <= n_filled / 10 and len(spellings) > labels.FEW_CLASSES
    mostly_numbers = n_numbers > n_filled / 2 and len(spellings) > MAX_CATEGORIES
    if one_slip or rare_slips or (mostly_numbers and len(np.unique(positions[unreadable])) <= 3):
        first, cells = table.where(name, unreadable[0]), counted(n_words, "such cell")
        note = f"{first}, which is not a number: {cells} counted as empty."
        return Parsed(numbers=table.settle(name, read), notes=(note,))
    if not as_target:
        sample = [spelling for spelling in spellings[:200] if spelling]
        if sum(bool(_DATE.fullmatch(spelling)) for spelling in sample) > 0.8 * len(sample):
            return Parsed(useless=DATES)
        if len(spellings) > max(labels.FEW_CLASSES, n_filled / 2) or len(spellings) == table.n_rows >= 8:
            return Parsed(useless=IDENTIFIERS)
    return Parsed(words=labels.from_words(spellings, positions))


def as_labels(parsed: Parsed) -> Labels:
    if parsed.words is not None:
        return parsed.words
    assert parsed.numbers is not None
    return labels.from_numbers(parsed.numbers)


def could_be_target(parsed: Parsed) -> bool:
    if parsed.useless:
        return False
    if parsed.numbers is not None and len(np.unique(parsed.numbers[:2000])) > 5 * labels.FEW_CLASSES:
        return False
    return labels.why_not_classes(as_labels(parsed)) is None


def as_feature(name: str, parsed: Parsed, rows: Array, notes: list[str]) -> tuple[Feature, Array] | str:
    """The column's values in these rows, or the reason to leave it out."""
    if parsed.useless:
        return parsed.useless
    numbers, words = parsed.numbers, parsed.words
    if words is not None and [key(word) for word in words.classes] in (["false", "true"], ["falso", "verdadero"]):
        numbers = np.where(words.y < 0, np.nan, words.y)
    if numbers is not None:
        values = numbers[rows]
        known = values[~np.isnan(values)]
        if not len(known):
            return EMPTY
        if known.min() == known.max():
            return CONSTANT
        if _DATE_NAME.fullmatch(name_key(name)) and known.min() > 10_000:  # a spreadsheet's day numbers
            return DATES
        if _is_row_number(numbers) or _is_serial_number(name, known):
            return IDENTIFIERS
        return Feature(name=name, gaps=len(values) - len(known)), values
    assert words is not None
    distinct, codes = np.unique(words.y[rows], return_inverse=True)  # a gap is a category of its own
    if len(distinct) == 1:
        return EMPTY if distinct[0] < 0 else CONSTANT
    if _has_id_name(name) and _mostly_distinct(len(distinct), len(rows)):
        return IDENTIFIERS
    if words.merged:
        notes.append(f"In {shown(name)}, took {some(words.merged)} for other spellings of their categories.")
    if len(distinct) > MAX_CATEGORIES:
        notes.append(
            f"{shown(name)} has {len(distinct):,} categories; only the {MAX_CATEGORIES} commonest are told apart."
        )
    gaps = int((words.y[rows] < 0).sum())
    spelt = tuple(words.classes[code] if code >= 0 else "" for code in distinct.tolist())
    feature = Feature(name=name, categories=min(len(distinct), MAX_CATEGORIES), gaps=gaps, words=spelt)
    return feature, codes.astype(np.float64)


def _has_id_name(name: str) -> bool:
    return bool(_ID_NAME.fullmatch(name_key(name)) or re.search(r"[a-z](Id|ID)$", name))


def _mostly_distinct(n_distinct: int, n_rows: int) -> bool:
    return n_distinct > min(labels.FEW_CLASSES, 0.9 * n_rows)


def _is_serial_number(name: str, values: Array) -> bool:
    if _has_id_name(name):
        return _mostly_distinct(len(np.unique(values)), len(values))
    # PASSENGERID and "acid" end alike, so such a name counts only with whole numbers that never repeat.
    return name.lower().endswith("id") and not np.any(values % 1) and len(np.unique(values)) == len(values) >= 8


def _is_row_number(values: Array) -> bool:
    """Whether these are 0, 1, 2, … or 1, 2, 3, … in any order."""
    first = values.min()
    if len(values) < 8 or first not in (0, 1) or values.max() != first + len(values) - 1:
        return False
    return bool(np.array_equal(np.sort(values), first + np.arange(len(values))))
