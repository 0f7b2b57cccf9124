"""Read a table of epochs, as Lightning, Ultralytics, timm, fastai, Keras or a user's own script writes it."""

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean, median
from typing import NamedTuple

from mlhw.datasets.spelling import NO_NUMBER, shown, some
from mlhw.datasets.tables import Table
from mlhw.errors import InputError
from mlhw.lab.exchange.logs import clocks, columns, rows, time_cells
from mlhw.lab.exchange.logs.records import (
    Log,
    LoggedEpoch,
    LoggedRun,
    Remark,
    Stated,
    TimeKind,
    UnclearLogError,
    mean_loss,
    no_times,
)
from mlhw.lab.exchange.logs.rows import EpochRows

_NOT_FINITE = ("nan", "inf", "-inf", "+inf", "infinity", "-infinity")
Values = list[float | None]  # one for each row


class _Cells(NamedTuple):
    """A table's figures by role. Times are in seconds, and accuracies are fractions."""

    table: Table
    by_role: dict[str, str]
    values: dict[str, Values]

    def of(self, role: str, epoch: EpochRows) -> list[float]:
        column = self.values.get(role)
        return [value for row in epoch.positions if (value := column[row]) is not None] if column else []


def read(table: Table, stated: Stated) -> Log:
    filled = {column: _count_filled(table, column) for column in table.header}
    by_role = columns.identify(table.name, filled, stated, table.n_rows)
    _drop_namesakes(table, by_role)
    held_out = rows.held_out_rows(table, by_role["phase"]) if "phase" in by_role else None
    if held_out is None:
        by_role.pop("phase", None)
    if stated.epoch_seconds:
        by_role.pop("time", None)
    if "time" not in by_role:
        _check_untimed(table, by_role, stated)
    time = columns.time_of(by_role["time"], filled) if "time" in by_role else None
    if not (time and time.hint == "timestamp"):
        by_role.pop("start", None)

    remarks = [] if held_out else columns.assumed_held_out(by_role, filled, stated)
    cells = _Cells(table, by_role, _figures(table, by_role, time, remarks))
    if held_out:
        _keep_phases_apart(cells, held_out, remarks)
    groups = rows.split(table, by_role, held_out or [False] * table.n_rows)
    if not groups:
        raise InputError(f"{table.name} has no epochs.")
    runs = [
        LoggedRun([], dict(group[0].settings), place=f"Line {table.line(group[0].positions[0])} of {table.name}")
        for group in groups
    ]
    for run, group in zip(runs, groups, strict=True):
        _drop_unfinished(cells, group, run.remarks)
    if time:
        fastai = time_cells.is_fastais(table, time)
        kind = stated.time_is or ("epoch" if fastai else _kind(cells, time, groups, remarks))
        remarks[:0] = clocks.explain(time, kind, stated=bool(stated.time_is))
        if fastai and kind == "epoch":
            remarks.append(Remark("fastai's times include the validation, and are cut to whole seconds."))
    for run, group in zip(runs, groups, strict=True):
        epochs = _timed(cells, group, time, kind, stated, run.remarks) if time else [LoggedEpoch() for _ in group]
        for epoch, its_rows in zip(epochs, group, strict=True):
            _fill(epoch, cells, its_rows)
        run.epochs = _without_repeated(epochs, group, run.remarks)
    return Log(runs, table.header, [*remarks, *columns.left_out(filled, by_role)])


def _drop_namesakes(table: Table, by_role: dict[str, str]) -> None:
    """Drop the roles of columns that have the name, but hold something else."""
    # Beside a loss and an accuracy, "precision" may be the metric.
    if "precision" in by_role and not len(table.readings(by_role["precision"]).unreadable):
        del by_role["precision"]
    for role in ("step", "r2", "paused"):
        if role in by_role and len(table.readings(by_role[role]).unreadable):
            del by_role[role]
    if columns.words(by_role.get("time", "")) != "train_s":
        by_role.pop("paused", None)  # its meaning is known only in a report's epochs.csv


def _check_untimed(table: Table, by_role: dict[str, str], stated: Stated) -> None:
    cause = f"{table.name} has no column with each epoch's time. It has: {some(table.header, 12)}."
    if not by_role.keys() & {"epoch", "loss", "accuracy"}:
        raise InputError(f"{cause} If it is a log, call its columns epoch, train_s, loss and accuracy.")
    if not stated.epoch_seconds:
        raise no_times(cause, table.header)
    if "step" in by_role and "epoch" not in by_role:
        raise InputError(f"{table.name} counts steps but no epochs. Add a column called epoch.")


def _count_filled(table: Table, column: str) -> int:
    texts, positions = table.distinct(column)
    blank = [n for n, text in enumerate(texts) if text.lower() in NO_NUMBER]
    return table.n_rows - sum(int((positions == n).sum()) for n in blank)


def _figures(
    table: Table, by_role: dict[str, str], time: columns.Time | None, remarks: list[Remark]
) -> dict[str, Values]:
    values: dict[str, Values] = {}
    if time:
        values["time"] = time_cells.read_seconds(table, time, remarks)
    for role in ("start", "eval_s"):
        if role in by_role:
            values[role] = time_cells.read_seconds(table, columns.time_of(by_role[role], {}), remarks)
    for row, seconds in enumerate(values.get("eval_s", [])):
        if seconds is not None and seconds < 0:
            raise InputError(f"{table.where(by_role['eval_s'], row)}, but a time cannot be negative.")
    values.update({role: table.numbers(by_role[role]) for role in ("step", "r2", "paused") if role in by_role})
    if "loss" in by_role:
        values["loss"] = read_figures(table, by_role["loss"])
    if "accuracy" in by_role:
        values["accuracy"] = _accuracies(table, by_role["accuracy"], remarks)
    return values


def read_figures(table: Table, column: str) -> Values:
    """A column's numbers, among which NaN and infinity may stand."""
    texts = [cell.lower() for cell in table.text(column)]
    read = table.readings(column)
    for row in read.unreadable:
        if texts[row] not in _NOT_FINITE:
            raise InputError(f"{table.where(column, row)}, which is not a number. Mend or empty that cell.")
    numbers = zip(texts, table.settle(column, read).tolist(), strict=True)
    return [float(text) if text in _NOT_FINITE else value if math.isfinite(value) else None for text, value in numbers]


def _accuracies(table: Table, column: str, remarks: list[Remark]) -> Values:
    values = table.numbers(column)
    given = [(row, value) for row, value in enumerate(values) if value is not None]
    for row, value in given:
        if not 0 <= value <= 100:
            raise InputError(f"{table.where(column, row)}, which is no fraction or percentage.")
    above_one = [row for row, value in given if value > 1]
    # timm writes percentages, and with 1,000 classes they stay under 1 for the first epochs.
    percentages = bool(above_one) or (column == table.find("eval_top1") and bool(table.find("eval_top5")))
    grew_past_one = bool(above_one) and given[0][1] < 1 and (values[above_one[0]] or 0) < 20
    if above_one and len(above_one) <= len(given) / 2 and not grew_past_one:
        raise InputError(f"{table.where(column, above_one[0])}, among fractions. Use one scale for the column.")
    if percentages:
        remarks.append(Remark(f"Read {shown(column)} as percentages.", kept=False))
    return [None if value is None else columns.as_accuracy(column, value, percentages=percentages) for value in values]


def _keep_phases_apart(cells: _Cells, held_out: Sequence[bool], remarks: list[Remark]) -> None:
    """Leave the training's rows their time, steps and loss, and the validation's rows their accuracy."""
    for role, values in cells.values.items():
        is_score = role in ("accuracy", "r2")
        if role == "eval_s" or (is_score and columns.names_held_out(cells.by_role[role])):
            continue
        had_any = any(value is not None for value in values)
        values[:] = [value if held == is_score else None for value, held in zip(values, held_out, strict=True)]
        if is_score and had_any and all(value is None for value in values):
            remarks.append(Remark(f"Left out {shown(cells.by_role[role])}, which only the training's rows have."))


def _drop_unfinished(cells: _Cells, group: list[EpochRows], remarks: list[Remark]) -> None:
    """Drop a last epoch of a log of steps that was cut short, or is only a test after the training."""
    if "step" not in cells.values or len(group) < 2:
        return
    last, before = group[-1], group[-2]
    n_times = [len(cells.of("time", epoch)) for epoch in group]
    cut_short = "time" in cells.values and n_times[-1] < max(min(n_times[:-1]), 1)
    untrained = cells.of("loss", before) and not cells.of("loss", last) and len(before.positions) > 1
    if cut_short or untrained:
        group.pop()
        remarks.append(Remark(f"Left out the log's epoch {last.number}: it is unfinished, or a test after training."))


def _kind(cells: _Cells, time: columns.Time, groups: Sequence[Sequence[EpochRows]], remarks: list[Remark]) -> TimeKind:
    runs = [[_times(cells, epoch)[-1] for epoch in group] for group in groups]
    steps = clocks.Steps(
        per_epoch=median(_steps_of(cells, groups[0])) if all(cells.of("step", epoch) for epoch in groups[0]) else 0,
        as_iterations=any(columns.words(column) in ("iter", "iteration") for column in cells.table.header),
        loader=any(columns.words(column).startswith("data_time") for column in cells.table.header),
    )
    kind = clocks.kind_of(time, runs, steps, cells.table.name, remarks)
    if kind == "epoch" and any(len(set(cells.of("time", epoch))) > 1 for group in groups for epoch in group):
        raise clocks.step_or_epoch(time, cells.table.name)
    return kind


def _times(cells: _Cells, epoch: EpochRows) -> list[float]:
    times = cells.of("time", epoch)
    if not times:
        raise _no_time(cells, epoch)
    return times


def _no_time(cells: _Cells, epoch: EpochRows) -> InputError:
    place = cells.table.where(cells.by_role["time"], epoch.positions[-1])
    if cells.of("time", epoch)[-1:] == [0]:
        return no_times(f"{place}, but every epoch needs a time above zero. The log's clock may be too coarse.")
    return InputError(f"{place}, but every epoch needs a time above zero.")


def _timed(
    cells: _Cells, group: Sequence[EpochRows], time: columns.Time, kind: TimeKind, stated: Stated, remarks: list[Remark]
) -> list[LoggedEpoch]:
    times = [_times(cells, epoch) for epoch in group]
    lasts = [its_times[-1] for its_times in times]
    numbers = [n if epoch.number is None else epoch.number for n, epoch in enumerate(group, start=1)]
    starts = [cells.of("start", epoch) for epoch in group]
    if kind == "total":
        epochs = clocks.from_totals(lasts, numbers, remarks)
    elif kind == "timestamp" and all(starts):
        spans = [time_cells.past_midnight([start[0], end]) for start, end in zip(starts, lasts, strict=True)]
        epochs = [LoggedEpoch(round(end - start, 6)) for start, end in spans]
    elif kind == "timestamp":
        epochs = clocks.from_stamps(time_cells.past_midnight(lasts), numbers, at_start=time.hint == "start")
    elif kind == "step":
        counts = [stated.steps_per_epoch] * len(group) if stated.steps_per_epoch else _steps_of(cells, group)
        if not stated.steps_per_epoch:
            text = f"Took an epoch to have {median(counts):,.0f} steps, by the last that is logged in each."
            remarks.append(Remark(text, "If it has more, give --steps-per-epoch."))
        epochs = [LoggedEpoch(fmean(its_times) * count) for its_times, count in zip(times, counts, strict=True)]
    else:
        epochs = [LoggedEpoch(seconds) for seconds in lasts]
    for epoch, its_rows in zip(epochs, group, strict=True):
        if epoch.seconds is not None and epoch.seconds <= 0:
            raise _no_time(cells, its_rows)
        # A clock that runs on holds the evaluation too.
        eval_s = sum(cells.of("eval_s", its_rows))
        if kind in ("total", "timestamp") and epoch.seconds and eval_s < epoch.seconds:
            epoch.seconds -= eval_s
    return epochs


def _steps_of(cells: _Cells, group: Sequence[EpochRows]) -> Sequence[float]:
    """The steps in each epoch, from a count that runs on through the epochs or starts again in each."""
    counts = [cells.of("step", epoch) for epoch in group]
    if not all(counts):
        text = f"{cells.table.name} gives the time of a step, but not the steps in each epoch."
        raise UnclearLogError(text, "State them with --steps-per-epoch.", "steps_per_epoch")
    lasts = [max(its_counts) for its_counts in counts]
    rises = [after - before for before, after in pairwise(lasts) if after > before]
    return [median(rises)] * len(lasts) if 2 * len(rises) >= len(lasts) else lasts


def _fill(epoch: LoggedEpoch, cells: _Cells, its_rows: EpochRows) -> None:
    epoch.loss = mean_loss(cells.of("loss", its_rows))
    epoch.accuracy, epoch.r2 = (next(reversed(cells.of(role, its_rows)), None) for role in ("accuracy", "r2"))
    if any(cells.of("paused", its_rows)):
        epoch.seconds = None  # the table does not say for how long
    epoch.eval_s = sum(cells.of("eval_s", its_rows))


def _without_repeated(
    epochs: list[LoggedEpoch], group: Sequence[EpochRows], remarks: list[Remark]
) -> list[LoggedEpoch]:
    """The epochs that the last model went through: one that was done again after a resume counts the second time."""
    first = group[0].number
    if first is None:
        return epochs
    if first > 1:
        remarks.append(Remark(f"The log begins at its epoch {first}, as after a resume. That is epoch 1 here."))
    kept: list[LoggedEpoch] = []
    for epoch, its_rows in zip(epochs, group, strict=True):
        position = (its_rows.number or 0) - first
        if position < len(kept):
            text = f"The log goes back to its epoch {its_rows.number}, as after a resume. The later rows count."
            remarks.append(Remark(text))
        kept[position:] = [epoch]
    return kept
