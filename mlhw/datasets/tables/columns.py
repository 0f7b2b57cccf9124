"""Classify a table's column as numbers, categories or unusable, and turn it into a feature or a target."""

import re
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlhw.datasets import labels
from mlhw.datasets.labels import Labels, Target
from mlhw.datasets.leaks.identifiers import is_consecutive
from mlhw.datasets.leaks.screening import IDENTIFIERS
from mlhw.datasets.prepared import Feature
from mlhw.datasets.records import Array
from mlhw.datasets.spelling import NO_VALUE, key, looks_numeric, name_key, shown, some
from mlhw.datasets.tables import Table
from mlhw.units import counted

MAX_CATEGORIES = 64
DATES, CONSTANT, EMPTY = "dates or times", "one value only", "no values"

_ID_NAME = re.compile(
    r"(.*_)?(id|uuid|guid)|id_.*|index|idx|row(_?(id|number))?|unnamed:_\d+|_index_level_\d+_|identificador|dni|nif"
)
_DATE_NAME = re.compile(r"(.*_)?(date|fecha|datum)(_.*)?")
_DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d){1,2}|\d\d?[- ](de )?[^\W\d]{3,10}\.?[- ,]+(de )?(\d\d){1,2}"
    r"|[^\W\d]{3,10}\.? \d\d?,? \d{4})([ T,]+\d\d?:\d\d.*)?|\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[AaPp][Mm])?"
)
# A currency before a number, or a unit after it. Any other letters before a number make it a code.
_WITH_UNIT = re.compile(
    r"(?:((?:[A-Z]{1,2}\$|[₠-₿฿]|Rs\.?|Rp\.?|USD|EUR|GBP|INR|CHF) ?)[-\d.,' ]*\d"
    r"|[-+]?[\d.,' ]*\d( (?:[^\W\d]|[°₠-₿])[^\d]{0,11}[23]?|(?:[^\W\d_]|[°/₠-₿]){1,5}))"
)


class Parsed(NamedTuple):
    """A column as numbers (NaN for gaps) or as words, or else the reason why it is `useless`."""

    numbers: Array | None = None
    words: Labels | None = None
    useless: str | None = None
    notes: tuple[str, ...] = ()
    unit: str = ""  # what was taken off the numbers


def parse(table: Table, name: str, *, as_target: bool = False) -> Parsed:
    if (stored := _stored_numbers(table, name)) is not None:
        return Parsed(numbers=stored)
    read = table.readings(name)
    unreadable, n_filled = read.unreadable, int((~read.blank).sum())
    if not len(unreadable):
        return Parsed(numbers=table.settle(name, read))
    spellings, positions = table.distinct(name)
    # "36 months" and "60 months" serve as categories.
    if len(spellings) > min(labels.FEW_CLASSES, n_filled / 2) and (measured := _with_unit(table, name, spellings)):
        return measured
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
        return Parsed(words=labels.from_words(spellings, positions, NO_VALUE - labels.codes_like_others(spellings)))
    return Parsed(words=labels.from_typed_labels(spellings, positions, lambda word: _marks_gaps(table, name, word)))


def _with_unit(table: Table, name: str, spellings: list[str]) -> Parsed | None:
    """The column as numbers, if its cells are such as "1248 CC" or "₹ 500", with one unit."""
    sample = spellings[:200]
    units = Counter((match[1] or match[2]).strip() for cell in sample if (match := _WITH_UNIT.fullmatch(cell)))
    unit, n_cells = max(units.items(), key=lambda item: item[1], default=("", 0))
    # Beside "12k", a bare 900 is in another unit.
    if n_cells <= len(sample) / 2 or any(looks_numeric(cell) and cell.strip("0.,") for cell in sample):
        return None
    bare = pc.utf8_trim_whitespace(pc.replace_substring(table.columns[name], unit, ""))
    parsed = parse(replace(table, columns=table.columns | {name: bare}), name)
    if parsed.numbers is None:
        return None
    return parsed._replace(notes=(f"Read {shown(name)} as numbers in {shown(unit)}.", *parsed.notes), unit=unit)


def _stored_numbers(table: Table, name: str) -> Array | None:
    """A column that the file stores as finite numbers or gaps, as Parquet does. It has no decimal mark to settle."""
    column = table.columns[name]
    if pa.types.is_string(column.type):
        return None
    values = np.asarray(column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
    return None if np.isinf(values).any() else values


def _marks_gaps(table: Table, target: str, word: str) -> bool:
    """Whether another column has this word in the place of a missing number."""
    for name in table.header:
        read = table.readings(name)
        if name != target and read.blank.any() and not len(read.unreadable):
            spellings, positions = table.distinct(name)
            if any(key(spellings[n]) == word for n in np.unique(positions[read.blank])):
                return True
    return False


def as_target(parsed: Parsed, *, quantity: bool = False) -> Target:
    if parsed.words is not None:
        return parsed.words
    assert parsed.numbers is not None
    return labels.of_numbers(parsed.numbers, quantity=quantity)


def could_be_target(name: str, parsed: Parsed) -> bool:
    if parsed.useless:
        return False
    if parsed.numbers is None:
        return labels.why_not_target(as_target(parsed)) is None
    known = parsed.numbers[~np.isnan(parsed.numbers)]
    return len(known) > 2 and not _why_useless(name, known) and not is_consecutive(known)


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
        if reason := _why_useless(name, known):
            return reason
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


def _why_useless(name: str, known: Array) -> str | None:
    """The reason to leave out a column of these numbers, as far as the column alone shows one."""
    if not len(known):
        return EMPTY
    if known.min() == known.max():
        return CONSTANT
    if _DATE_NAME.fullmatch(name_key(name)) and known.min() > 10_000:  # a spreadsheet's day numbers
        return DATES
    return IDENTIFIERS if _is_serial_number(name, known) else None


def _has_id_name(name: str) -> bool:
    return bool(_ID_NAME.fullmatch(name_key(name)) or re.search(r"[a-z](Id|ID)$", name))


def _mostly_distinct(n_distinct: int, n_rows: int) -> bool:
    return n_distinct > min(labels.FEW_CLASSES, 0.9 * n_rows)


def _is_serial_number(name: str, values: Array) -> bool:
    if _has_id_name(name):
        return _mostly_distinct(len(np.unique(values)), len(values))
    # PASSENGERID and "acid" end alike, so such a name counts only with whole numbers that never repeat.
    return name.lower().endswith("id") and not np.any(values % 1) and len(np.unique(values)) == len(values) >= 8
