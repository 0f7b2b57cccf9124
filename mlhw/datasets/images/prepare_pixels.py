"""Prepare the images that were found in a table, with the labels and the parts that its other columns give."""

from pathlib import Path

import numpy as np

from mlhw.datasets import disk, labels, prepared
from mlhw.datasets.images import label_columns
from mlhw.datasets.images.label_columns import Choice
from mlhw.datasets.images.parts import Part
from mlhw.datasets.images.pixel_tables import Pixels
from mlhw.datasets.labels import Labels, Quantity, Target
from mlhw.datasets.prepared import Prepared, TargetError, Wanted, columns_to_ignore
from mlhw.datasets.records import Array
from mlhw.datasets.spelling import shown, some
from mlhw.datasets.tables import Table
from mlhw.errors import InputError, unknown
from mlhw.units import counted


def prepare(table: Table, pixels: Pixels, wanted: Wanted, folder: Path) -> Prepared:
    notes = [*table.notes, pixels.note]
    taken = {*pixels.columns, *columns_to_ignore(table.name, table.header, wanted.ignore)}
    names = [name for name in table.header if name not in taken]
    asked = table.find(wanted.target) if wanted.target else None
    in_parts = label_columns.part_column(table, [name for name in names if name != asked])
    if in_parts:
        names.remove(in_parts[0])
    targets = label_columns.possible_targets(table, names)
    choice = _choose(table, names, targets, wanted)
    notes += choice.notes
    if choice.column is None:
        notes.append(f"Took labels from {choice.source}.")
    if others := [name for name in names if name not in choice.used]:
        notes.append(f"Left out {some(others)}: the model sees only the pixels.")
    rows = _usable_rows(table, pixels, choice, notes)
    rows, n_own_test = _in_parts(table, rows, *in_parts, notes) if in_parts else (rows, 0)
    target = _of_rows(choice.values, rows)
    if reason := labels.why_not_target(target):
        others = [name for name in targets if name != choice.column]
        way_out = f"Choose another target: {some(others)}." if others else "Add a column of labels."
        raise TargetError(f"In {table.name}, {choice.source} {reason}. {way_out}", others)
    notes += labels.remarks(target)
    if target.classes and (untrained := np.setdiff1d(target.y, target.y[: len(rows) - n_own_test]).tolist()):
        notes.append(f"No training image has the classes {some([target.classes[n] for n in untrained])}.")
    x = np.ascontiguousarray(pixels.images[np.searchsorted(pixels.rows, rows)])
    inspection = prepared.inspection_of(
        table.name, target, x.shape[1:], n_own_test, [str((x.shape, n_own_test)), x], notes
    )
    disk.need_room(folder, x.nbytes, table.name)
    x.tofile(folder / prepared.SAMPLES)
    np.save(folder / prepared.TARGETS, target.known_y)
    np.save(folder / prepared.MOMENTS, prepared.moments(x))
    inspection = inspection.but(target=choice.column, targets=choice.among(targets))
    return Prepared.parse({"inspection": inspection, "dtype": x.dtype.name, "sample_shape": x.shape[1:]})


def _choose(table: Table, names: list[str], targets: list[str], wanted: Wanted) -> Choice:
    if wanted.target is not None and table.find(wanted.target) not in names:
        raise TargetError(str(unknown("target column", wanted.target, names)), targets)
    # The last column first, as in any table.
    choice = label_columns.choose(table, names, targets[::-1], wanted)
    if choice is None:
        raise InputError(
            f"{table.name} holds images, but no column of labels. Give the file that has their labels too."
        )
    return choice


def _usable_rows(table: Table, pixels: Pixels, choice: Choice, notes: list[str]) -> Array:
    broken = np.setdiff1d(np.arange(table.n_rows), pixels.rows)
    labelled = choice.values.known[pixels.rows]
    whole = f"with other than {pixels.images[0].size:,} pixel values"
    for dropped, reason in ((broken, whole), (pixels.rows[~labelled], "with no label")):
        if len(dropped):
            notes.append(f"Dropped {counted(len(dropped), 'row')} {reason}, first line {table.line(dropped[0])}.")
    return np.asarray(pixels.rows[labelled])


def _in_parts(table: Table, rows: Array, column: str, parts: list[Part | None], notes: list[str]) -> tuple[Array, int]:
    """The training rows followed by the test rows, and the number of the latter. A row with no part is trained on."""
    of_rows = np.array([part or "train" for part in parts])[rows]
    train = rows[of_rows == "train"]
    if not len(train):
        raise InputError(f"No row that {shown(column)} of {table.name} gives for training has a label and an image.")
    test = rows[of_rows == ("test" if "test" in of_rows else "validation")]
    cells = table.text(column)
    if len(test):
        notes.append(
            f"The rows whose {shown(column)} is {some(sorted({cells[row] for row in test}))} are the test part."
        )
    if len(unused := np.setdiff1d(rows, np.concatenate([train, test]))):
        words = some(sorted({cells[row] for row in unused}))
        notes.append(f"Did not use {counted(len(unused), 'row')} whose {shown(column)} is {words}.")
    return np.concatenate([train, test]), len(test)


def _of_rows(target: Target, rows: Array) -> Target:
    """The labels of these rows, without the classes that only other rows have."""
    if isinstance(target, Quantity):
        return Quantity(target.y[rows])
    present, y = np.unique(target.y[rows], return_inverse=True)
    values = None if target.values is None else target.values[present]
    return Labels(tuple(target.classes[n] for n in present), y.astype(np.int64), target.merged, values)
