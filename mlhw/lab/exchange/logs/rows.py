"""Gather a table's rows into epochs, and its epochs into runs."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from mlhw.datasets.spelling import NO_NUMBER, key
from mlhw.datasets.tables import Table
from mlhw.errors import InputError
from mlhw.lab.exchange.logs import columns


class EpochRows(NamedTuple):
    """The rows of one epoch. A log may have one for every few steps, and one more for the validation."""

    positions: list[int]
    number: int | None  # as the log counts
    settings: dict[str, Any]


def held_out_rows(table: Table, column: str) -> list[bool] | None:
    """Whether each row is a validation's, by a column of phases. None unless it names both kinds, and no other."""
    names, positions = table.distinct(column)
    held_out = [bool(re.fullmatch(columns.HELD_OUT, key(name))) for name in names]
    training = [bool(re.fullmatch(columns.TRAINING, key(name))) for name in names]
    if not any(training) or sum(held_out) + sum(training) < len(set(names) - {""}):
        return None
    return [held_out[position] for position in positions]


def split(table: Table, by_role: dict[str, str], held_out: Sequence[bool]) -> list[list[EpochRows]]:
    """Split the rows into runs: those with the same settings are one run, until the epochs start again."""
    epochs = _epochs(table, by_role, held_out)
    groups = _grouped(epochs)
    # A tool begins a new file at a resume. A table in mlhw's own format that begins late has lost its first rows.
    late = columns.words(by_role.get("time", "")) != "train_s"
    # A scheduler changes the learning rate within a run, which then has none to state.
    if "lr" in by_role and _first_fault(groups, epochs, may_begin_late=late):
        epochs = [epoch._replace(settings=_without_lr(epoch.settings)) for epoch in epochs]
        groups = _grouped(epochs)
    if fault := _first_fault(groups, epochs, may_begin_late=late):
        epoch, expected = fault
        above = epochs[max(epochs.index(epoch) - 1, 0)]
        changed = sorted(role for role, _ in above.settings.items() ^ epoch.settings.items())
        why = ""
        if changed and any(epoch is group[0] for group in groups):
            why = f" A new run begins there, since its {changed[0]} differs from the row above."
        raise InputError(
            f"{table.where(by_role['epoch'], epoch.positions[0])}, but epoch {expected} should come there. "
            f"Each run needs one row for each of its epochs, counted from 0 or 1.{why}"
        )
    return groups


def _epochs(table: Table, by_role: dict[str, str], held_out: Sequence[bool]) -> list[EpochRows]:
    absent: list[float | None] = [None] * table.n_rows
    numbers, steps = (table.numbers(by_role[role]) if role in by_role else absent for role in ("epoch", "step"))
    timed = [cell.lower() not in NO_NUMBER for cell in table.text(by_role["time"])] if "time" in by_role else absent
    epochs: list[EpochRows] = []
    has_time = False  # whether the last epoch has one yet
    for position, (number, settings) in enumerate(zip(numbers, _settings(table, by_role), strict=True)):
        if number is None and steps[position] is not None and "epoch" in by_role:
            if epochs:  # Lightning logs a learning rate by its step alone
                epochs[-1].positions.append(position)
            continue
        if "epoch" in by_role and (number is None or number % 1):
            raise InputError(f"{table.where(by_role['epoch'], position)}, where an epoch's number belongs.")
        last = epochs[-1] if epochs else None
        if last and number is not None and number == last.number:
            advanced = (steps[position] or 0) > (steps[position - 1] or 0)
            goes_on = advanced or held_out[position] or not (has_time and timed[position])
            if goes_on and _without_lr(settings).items() <= last.settings.items():
                last.positions.append(position)
                if settings.get("lr", last.settings.get("lr")) != last.settings.get("lr"):
                    epochs[-1] = last._replace(settings=_without_lr(last.settings))
                has_time = has_time or bool(timed[position])
                continue
        # A spreadsheet's merged cells give a setting only on the first row of its run.
        if last and number is not None and number - 1 == last.number and settings.items() <= last.settings.items():
            settings = last.settings
        epochs.append(EpochRows([position], None if number is None else int(number), settings))
        has_time = bool(timed[position])
    return epochs


def _settings(table: Table, by_role: dict[str, str]) -> Iterable[dict[str, Any]]:
    cells: dict[str, list[Any]] = {
        role: table.numbers(column) if role in columns.NUMERIC_SETTINGS else _words(table.text(column))
        for role, column in by_role.items()
        if role in columns.SETTINGS
    }
    for position in range(table.n_rows):
        yield {role: cells[role][position] for role in cells if cells[role][position] is not None}


def _without_lr(settings: dict[str, Any]) -> dict[str, Any]:
    return {role: value for role, value in settings.items() if role != "lr"}


def _words(cells: Iterable[str]) -> list[str | None]:
    """Each cell in the first spelling of its word, so that "GPU" and "gpu" are one device."""
    first: dict[str, str] = {}
    return [None if cell.lower() in NO_NUMBER else first.setdefault(key(cell), cell) for cell in cells]


def _grouped(epochs: Sequence[EpochRows]) -> list[list[EpochRows]]:
    alike: dict[object, list[EpochRows]] = defaultdict(list)
    for epoch in epochs:
        alike[frozenset(epoch.settings.items())].append(epoch)
    groups: list[list[EpochRows]] = []
    for same in alike.values():
        if len({epoch.number for epoch in same}) == len(same):
            same.sort(key=lambda epoch: epoch.number or 0)
        for epoch in same:
            if epoch is same[0] or (epoch.number is not None and epoch.number == same[0].number):
                groups.append([])
            groups[-1].append(epoch)
    return groups


def _first_fault(
    groups: Sequence[Sequence[EpochRows]], epochs: Sequence[EpochRows], *, may_begin_late: bool
) -> tuple[EpochRows, int] | None:
    """The first epoch that is out of sequence, and the number that it should have.

    A resumed run may go back to its checkpoint's epoch and, if it is alone in its file, begin late.
    """
    # Repeats whose rows alternate would pass for one run that is resumed at every epoch.
    alternating = len(epochs) > 1 and epochs[0][1:] == epochs[1][1:]
    for group in groups:
        first = group[0].number
        if first is None:
            continue
        if first < 0 or (first > 1 and not (may_begin_late and len(groups) == 1)):
            return group[0], 1
        for before, epoch in pairwise(group):
            expected = (before.number or 0) + 1
            if epoch.number != expected and (alternating or not first < (epoch.number or 0) < expected):
                return epoch, expected
    return None
