"""Screen a table's columns for what would flatter a score. What is certain is left out, and the rest is named."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from mlhw.datasets.leaks import agreement, combinations, identifiers, neighbours, repeats
from mlhw.datasets.leaks.agreement import Agreement
from mlhw.datasets.records import Array
from mlhw.datasets.spelling import shown, some
from mlhw.units import and_joined

IDENTIFIERS, TARGET_AGAIN = "identifiers or free text", "the target in another form"
SAMPLE_ROWS = 2000
MOST_BANDS = 20
MOST_CAUTIONS = 5


class Column(NamedTuple):
    name: str
    values: Array  # numbers with NaN for gaps, or the codes of categories
    numeric: bool = True


@dataclass
class Findings:
    left_out: dict[str, str] = field(default_factory=dict)  # the reason, by column
    cautions: list[str] = field(default_factory=list)
    suspects: list[str] = field(default_factory=list)  # the columns that the cautions advise leaving out


def screen(columns: Sequence[Column], y: Array) -> Findings:
    """Look for identifiers, and for columns that give the target away alone or together."""
    found = Findings()
    different, different_y = _without_copies(columns, y)
    counters = [column for column in different if _identifies(column, different_y)]
    trends = [column.name for column in counters if column.numeric and _may_be_time(column.values, different_y)]
    certain = {column.name: IDENTIFIERS for column in counters if column.name not in trends}
    if 0 < len(certain) < len(columns):
        # Copies may differ in their identifier alone.
        different, different_y = _without_copies([column for column in columns if column.name not in certain], y)
    sample = _sample(different_y)
    derived = [column for column in different if _is_derived(column.values, different_y, sample, len(columns))]
    certain = dict.fromkeys(_target_again(derived, different, different_y, sample), TARGET_AGAIN) | certain
    if len(certain) < len(columns):  # otherwise these are what the user means to learn from
        found.left_out = certain
    rest = [column for column in different if column.name not in found.left_out]
    _name_single_columns(found, rest, different_y, sample)
    if bands := _unnamed(found, [column.name for column in derived]):
        _caution(found, f"The target decides {some(bands)}, which may have been worked out from it.", bands)
    if trends := _unnamed(found, trends):
        _caution(found, f"The target follows {some(trends)}, which may only count the rows.", trends)
    _name_combinations(found, rest, different_y, sample)
    if share := neighbours.share_of_near_copies([column.values for column in rest if column.numeric], different_y):
        found.cautions.append(
            f"About {share:.0%} of the rows have a near-copy with the same target, as rows of one subject or "
            "oversampled rows do. Such rows fall on both sides of the split, so the score will be too good for "
            "new cases: keep one row of each."
        )
    return found


def reasons(left_out: dict[str, str]) -> list[str]:
    """A note for each reason, with the columns that were left out for it."""
    names = defaultdict(list)
    for name, reason in left_out.items():
        names[reason].append(name)
    return [f"Left out {some(names[reason])}: {reason}." for reason in names]


def _without_copies(columns: Sequence[Column], y: Array) -> tuple[Sequence[Column], Array]:
    """One of each row, since among copies any column seems to give the target."""
    originals = repeats.originals_of_rows(_chunks(columns))
    if originals is None:
        return columns, y
    rows = repeats.firsts(originals)
    if len(rows) < len(y) / 20:  # so few different rows are a design, such as doses, and not an accident
        return columns, y
    return [column._replace(values=column.values[rows]) for column in columns], y[rows]


def _chunks(columns: Sequence[Column]) -> Iterator[Array]:
    step = max(256, repeats.CHUNK_VALUES // len(columns))
    for start in range(0, len(columns[0].values), step):
        yield np.column_stack([column.values[start : start + step] for column in columns])


def _sample(y: Array) -> Array:
    """The rows that are searched: a fixed number at random, among which rare classes keep theirs."""
    if len(y) <= SAMPLE_ROWS:
        return np.arange(len(y))
    draws = np.random.RandomState(0).random_sample(len(y))
    if y.dtype.kind == "f":
        return np.flatnonzero(draws < SAMPLE_ROWS / len(y))
    counts = np.bincount(y)
    wanted = np.maximum(counts * SAMPLE_ROWS / len(y), max(2, SAMPLE_ROWS / 10 / len(counts)))
    return np.flatnonzero(draws * counts[y] < wanted[y])


def _identifies(column: Column, y: Array) -> bool:
    if not column.numeric:  # names that seemed to be categories, because their rows repeat
        return bool(column.values.max() >= max(MOST_BANDS, 0.9 * len(y)))
    return identifiers.is_counter(column.values) or identifiers.follows_sorted_classes(column.values, y)


def _may_be_time(counter: Array, y: Array) -> bool:
    """Whether a quantity has a trend along a counter, which may then be a year or a dose, and no identifier."""
    if y.dtype.kind != "f" or identifiers.is_row_number(counter):
        return False
    steps = np.diff(y[np.argsort(counter)])
    is_sorted = bool(np.all(steps >= 0) or np.all(steps <= 0))
    return not is_sorted and agreement.rank_r2(counter, y) > max(0.1, 10 / len(y))


def _is_derived(values: Array, y: Array, sample: Array, n_columns: int) -> bool:
    """Whether the target decides a column, as it does a price band or a one-hot copy."""
    for rows in (sample, slice(None)):
        groups, target = agreement.codes(values[rows]), agreement.codes(y[rows])
        if y.dtype.kind == "f":
            few = groups.max() < min(MOST_BANDS, target.max() / 2)
            found = agreement.by_thresholds(target, groups) if few else Agreement()
        else:
            found = agreement.by_lookup(target, groups) if groups.max() <= target.max() else Agreement()
        if found.score < 1:
            return False
    return found.stands_out(n_columns)


def _target_again(derived: Sequence[Column], columns: Sequence[Column], y: Array, sample: Array) -> list[str]:
    """The columns that hold the target itself: under other names, one-hot, in another unit or as its logarithm."""
    if y.dtype.kind == "f":
        alike = [column for column in columns if column.numeric and _is_rescaled(column.values[sample], y[sample])]
        return [column.name for column in alike if _is_rescaled(column.values, y)]
    one_of_each = np.unique(y, return_index=True)[1]
    patterns = {tuple(np.nan_to_num([column.values[row] for column in derived], nan=np.inf)) for row in one_of_each}
    return [column.name for column in derived] if len(patterns) == len(one_of_each) else []


def _is_rescaled(values: Array, y: Array) -> bool:
    if len(y) < 2 * identifiers.LEAST_ROWS or agreement.rank_r2(values, y) < 0.999:
        return False
    with np.errstate(all="ignore"):
        pairs = [(values, y), *((log(values), y) for log in (np.log, np.log1p))]
        pairs += [(values, log(y)) for log in (np.log, np.log1p)]
    finite = [(first, second) for first, second in pairs if np.isfinite(first).all() and np.isfinite(second).all()]
    return any(agreement.line_r2(first, second) > 0.99999 for first, second in finite)


def _name_single_columns(found: Findings, columns: Sequence[Column], y: Array, sample: Array) -> None:
    giving = {}
    for column in columns:
        # A value that repeats in the whole table, such as a patient's number, seldom does in the sample.
        is_likely = agreement.gives_away(column.values[sample], y[sample], 1, least_repeated=0)
        if is_likely and (rule := agreement.gives_away(column.values, y, len(columns))):
            giving[column.name] = rule
    if len(giving) >= MOST_CAUTIONS:
        _caution(found, f"Each of {some(list(giving))} gives the target by itself.", list(giving))
        return
    for name, rule in giving.items():
        _caution(found, f"{shown(name)} gives the target by itself{_how_well(rule, y)}.", [name])


def _name_combinations(found: Findings, columns: Sequence[Column], y: Array, sample: Array) -> None:
    if len(found.suspects) >= MOST_CAUTIONS:  # the classes or the quantity are simply easy
        return
    rest = [column for column in columns if column.name not in found.suspects]
    together = combinations.find([c.values[sample] for c in rest], [c.numeric for c in rest], y[sample])
    if together is None:
        return
    names = [rest[position].name for position in together.positions]
    listed = and_joined([shown(name) for name in names]) if len(names) <= 3 else some(names)
    how_well = _how_well(together.agreement, y)
    if len(sample) < len(y):
        how_well += f", on a sample of {len(sample):,} rows"
    found.cautions.append(
        f"{listed} together give the target{how_well}. If one of them is not known before the target is, "
        f"the score will be too good: leave it out, as in {_flags(names[-1:])}."
    )
    found.suspects += names


def _unnamed(found: Findings, names: Sequence[str]) -> list[str]:
    return [name for name in names if name not in found.left_out and name not in found.suspects]


def _how_well(rule: Agreement, y: Array) -> str:
    rounded_down = int(rule.score * 1000 + 1e-6) / 1000
    return f" (R² {rounded_down:.3f})" if y.dtype.kind == "f" else f" ({rounded_down:.1%} right)"


def _caution(found: Findings, finding: str, names: Sequence[str]) -> None:
    subject, them = ("it is", "it") if len(names) == 1 else ("they are", "them")
    found.cautions.append(
        f"{finding} Unless {subject} a real input, known before the target is, the score will be too good: "
        f"leave {them} out with {_flags(names)}."
    )
    found.suspects += names


def _flags(names: Sequence[str]) -> str:
    flags = " ".join(f"--ignore {shlex.quote(name)}" for name in names[:MOST_CAUTIONS])
    return flags if len(names) <= MOST_CAUTIONS else f"{flags} and so on"
