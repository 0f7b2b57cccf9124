"""Make runs of a table that has a row for each epoch, as a user's own script writes it."""

import hashlib
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, get_args

from mlhw.datasets.spelling import NO_NUMBER, key
from mlhw.datasets.tables import Table, read_table
from mlhw.errors import InputError
from mlhw.events import ID_LETTERS, Ended, Header, Label, run_from
from mlhw.lab.exchange import epoch_columns as columns
from mlhw.lab.exchange.recorder import stated_spec
from mlhw.results import Epoch, Machine, Run, Setup
from mlhw.spec import MAX_EPOCHS, MAX_NAME_CHARS, MAX_STUDY_RUNS, Optimizer, Precision, Record
from mlhw.workloads.titles import UNKNOWN_DEVICE

_NOT_FINITE = ("nan", "inf", "-inf", "+inf", "infinity", "-infinity")
_NUMERIC_SETTINGS = ("batch_size", "lr", "seed", "threads")
_CHOICES = {"optimizer": get_args(Optimizer), "precision": get_args(Precision)}
_GPU = re.compile(r"gpu|cuda|nvidia|tesla|geforce|quadro|titan|[rg]tx|\b(?:[tlp]4|[ahvp]\d{2,3}g?|l40s?|k80)\b", re.I)


class _Row(NamedTuple):
    position: int
    epoch: float | None
    settings: dict[str, Any]


def digest_id(*parts: object) -> str:
    """An id that follows from the content, so that the same figures are the same run in any file."""
    return "".join(ID_LETTERS[byte % len(ID_LETTERS)] for byte in hashlib.sha256(repr(parts).encode()).digest()[:10])


def read_epochs(path: Path, device: str | None = None) -> tuple[list[Run], list[str]]:
    """The table's runs, and notes on what was assumed or left out. `device` is for rows that name none."""
    table = read_table(path, expect=columns.EXPECTED)
    found = columns.identify(table)
    notes = [*table.notes, *found.notes]
    if not table.n_rows:
        raise InputError(f"{table.name} has a header but no epochs.")
    if table.n_rows > 10 * MAX_EPOCHS:
        raise InputError(
            f"{table.name} has over {10 * MAX_EPOCHS:,} rows. It should have one an epoch, not one a step."
        )
    groups = _split(table, found.by_role, _rows(table, found.by_role))
    if len(groups) > MAX_STUDY_RUNS:
        raise InputError(f"{table.name} holds {len(groups):,} runs, and the limit is {MAX_STUDY_RUNS}. Split it.")
    values = _measurements(table, found, notes)
    runs: list[Run] = []
    for rows in groups:
        settings = dict(rows[0].settings)
        if device:
            settings.setdefault("device", device)
        epochs = _epochs(table, found, values, [row.position for row in rows])
        last_loss = values["loss_text"][rows[-1].position]
        diverged = last_loss in _NOT_FINITE and (last_loss != "nan" or any(e.loss is not None for e in epochs))
        try:
            run = _run(path, settings, epochs, diverged=diverged, taken={run.id for run in runs})
        except InputError as error:
            raise InputError(f"Line {table.line(rows[0].position)} of {table.name}: {error}") from None
        runs.append(run)
    if any("device" in run.unstated for run in runs):
        notes.append("No device is stated. To name one, add a column called device, or import with --device.")
    return runs, notes


def _rows(table: Table, by_role: dict[str, str]) -> list[_Row]:
    epochs: list[float | None] = [None] * table.n_rows
    if "epoch" in by_role:
        epochs = table.numbers(by_role["epoch"])
        for position, epoch in enumerate(epochs):
            if epoch is None or epoch % 1:
                raise InputError(f"{table.where(by_role['epoch'], position)}, where an epoch's number belongs.")
    cells: dict[str, list[Any]] = {}
    for role in columns.SETTINGS:
        if role in by_role:
            column = by_role[role]
            cells[role] = table.numbers(column) if role in _NUMERIC_SETTINGS else _words(table.text(column))
    rows: list[_Row] = []
    for position, epoch in enumerate(epochs):
        settings = {role: cell[position] for role, cell in cells.items() if cell[position] is not None}
        # A spreadsheet's merged cells give a setting only on the first row of its run.
        if rows and epoch is not None and epoch - 1 == rows[-1].epoch and settings.items() <= rows[-1].settings.items():
            settings = rows[-1].settings
        rows.append(_Row(position, epoch, settings))
    return rows


def _words(cells: Iterable[str]) -> list[str | None]:
    """Each cell in the first spelling of its word, so that "GPU" and "gpu" are one device."""
    first: dict[str, str] = {}
    return [None if cell.lower() in NO_NUMBER else first.setdefault(key(cell), cell) for cell in cells]


def _split(table: Table, by_role: dict[str, str], rows: Sequence[_Row]) -> list[list[_Row]]:
    """Split the rows into runs: those with the same settings are one run, until the epochs start again."""
    # A scheduler changes the learning rate within a run, which then has none to state.
    groups = _grouped(rows)
    if "lr" in by_role and any(_first_fault(group) for group in groups):
        groups = _grouped([row._replace(settings={k: v for k, v in row.settings.items() if k != "lr"}) for row in rows])
    for group in groups:
        if fault := _first_fault(group):
            row, expected = fault
            above = rows[max(row.position - 1, 0)]
            changed = sorted(role for role, _ in above.settings.items() ^ rows[row.position].settings.items())
            why = ""
            if changed and row is group[0]:
                why = f" A new run begins there, since its {changed[0]} differs from the row above."
            raise InputError(
                f"{table.where(by_role['epoch'], row.position)}, but epoch {expected} should come there. "
                f"Each run needs one row for each of its epochs, counted from 0 or 1.{why}"
            )
    return groups


def _grouped(rows: Sequence[_Row]) -> list[list[_Row]]:
    alike: dict[object, list[_Row]] = defaultdict(list)
    for row in rows:
        alike[frozenset(row.settings.items())].append(row)
    groups: list[list[_Row]] = []
    for same in alike.values():
        if len({row.epoch for row in same}) == len(same):
            same.sort(key=lambda row: row.epoch or 0)
        for row in same:
            if row is same[0] or (row.epoch is not None and row.epoch == same[0].epoch):
                groups.append([])
            groups[-1].append(row)
    return groups


def _first_fault(group: Sequence[_Row]) -> tuple[_Row, int] | None:
    """The first row whose epoch is out of sequence, and the epoch that should be there."""
    numbered = enumerate(group, start=0 if group[0].epoch == 0 else 1)
    return next(((row, expected) for expected, row in numbered if row.epoch not in (None, expected)), None)


def _measurements(table: Table, found: columns.Columns, notes: list[str]) -> dict[str, list[Any]]:
    by_role, absent = found.by_role, [None] * table.n_rows
    values: dict[str, list[Any]] = {"loss": absent, "loss_text": absent}
    for role in ("train_s", "eval_s", "accuracy"):
        values[role] = table.numbers(by_role[role]) if role in by_role else absent
    if column := by_role.get("loss"):
        values["loss_text"] = [cell.lower() for cell in table.text(column)]
        read = table.readings(column)
        for position in read.unreadable:
            if values["loss_text"][position] not in _NOT_FINITE:
                raise InputError(f"{table.where(column, position)}, which is not a number. Mend or empty that cell.")
        values["loss"] = [loss if math.isfinite(loss) else None for loss in table.settle(column, read).tolist()]
    stated = [(position, value) for position, value in enumerate(values["accuracy"]) if value is not None]
    for position, value in stated:
        if not 0 <= value <= 100:
            raise InputError(f"{table.where(by_role['accuracy'], position)}, which is no fraction or percentage.")
    if percentages := [position for position, value in stated if value > 1]:
        if len(percentages) <= len(stated) / 2:
            raise InputError(
                f"{table.where(by_role['accuracy'], percentages[0])}, among fractions. Use one scale for the column."
            )
        notes.append(f"Read {by_role['accuracy']!r} as percentages.")
        values["accuracy"] = [None if value is None else round(value / 100, 12) for value in values["accuracy"]]
    return values


def _epochs(table: Table, found: columns.Columns, values: dict[str, list[Any]], rows: Sequence[int]) -> list[Epoch]:
    column = found.by_role["train_s"]
    times: list[float] = [values["train_s"][row] or 0.0 for row in rows]
    if found.cumulative:
        times = [after - before for before, after in pairwise([0.0, *times])]
    elif not found.certain and _is_running_total(times):
        raise InputError(
            f"The column {column!r} of {table.name} rises like a running total. If it is one, call it cumulative_s. "
            "If it gives each epoch's own seconds, call it train_s."
        )
    epochs = []
    for number, (row, time) in enumerate(zip(rows, times, strict=True), start=1):
        if time <= 0:
            raise InputError(f"{table.where(column, row)}, but every epoch needs a time above zero.")
        eval_time = values["eval_s"][row] or 0
        if eval_time < 0:
            raise InputError(f"{table.where(found.by_role['eval_s'], row)}, but a time cannot be negative.")
        seconds = {"train_s": time * found.train_unit_s, "eval_s": eval_time * found.eval_unit_s}
        rounded = {name: float(f"{value:.12g}") for name, value in seconds.items()}  # 27.6 ms is 0.0276 s exactly
        metrics = {"loss": values["loss"][row], "accuracy": values["accuracy"][row]}
        epochs.append(Epoch.parse({"epoch": number, **rounded, **metrics}))
    return epochs


def _is_running_total(times: Sequence[float]) -> bool:
    steps = [after - before for before, after in pairwise(times)]
    return len(steps) > 1 and 0 < max(steps) < 2 * min(steps) and times[-1] > 1.5 * times[0]


def _run(path: Path, settings: dict[str, Any], epochs: list[Epoch], *, diverged: bool, taken: set[str]) -> Run:
    run_name, machine = settings.pop("run", ""), settings.pop("machine", None)
    device_name = UNKNOWN_DEVICE
    if "device" in settings:
        settings["device"], device_name = _device(settings["device"])
    for role, choices in _CHOICES.items():
        choice = settings.pop(role, "").lower()
        if choice in choices:
            settings[role] = choice
    spec, unstated = stated_spec({**settings, "epochs": len(epochs)})
    content = (sorted(settings.items()), device_name, machine, run_name, [tuple(dict(e).values()) for e in epochs])
    run_id = digest_id(content)
    while run_id in taken:  # two repeats may agree to the last digit
        run_id = digest_id(run_id)
    name = "" if run_name.isdecimal() else run_name
    if not name and "device" in unstated:
        name = path.stem
    events: list[Record] = [
        Header(id=run_id, spec=spec, source=path.name, unstated=unstated),
        Label(name=name[:MAX_NAME_CHARS]),
        Setup(device_name=device_name, threads=None if "threads" in unstated else spec.threads),
    ]
    if machine:
        events.append(Machine(name=machine))
    return run_from([*events, *epochs, Ended(status="diverged" if diverged else "succeeded")])


def _device(written: str) -> tuple[str, str]:
    """The device's id and its name, from "cuda:0", "GPU" or "Tesla T4"."""
    plain = key(written).lstrip("/").removeprefix("device:")
    if named := re.fullmatch(r"(cpu|mps|cuda|gpu)[: ]?([0-9]{0,3})", plain):
        known = {"cpu": ("cpu", "CPU"), "mps": ("mps", "Apple GPU")}
        return known.get(named[1], (f"cuda:{int(named[2] or 0)}", "GPU"))
    if re.search(r"cpu|xeon|epyc|ryzen|core ?i\d", plain):
        return "cpu", written
    if "mps" in plain:
        return "mps", written
    if _GPU.search(plain):
        return "cuda:0", written
    raise InputError(
        f"The device {written[:60]!r} is unknown. Write cpu, cuda or mps, or put CPU or GPU before its name."
    )
