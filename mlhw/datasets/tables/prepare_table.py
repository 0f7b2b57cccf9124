"""Prepare a table: choose the target, and keep the columns that a model can learn from."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from mlhw.datasets import disk, labels, limits, prepared
from mlhw.datasets.labels import Quantity, Target
from mlhw.datasets.prepared import Feature, Prepared, TargetError, Wanted
from mlhw.datasets.records import Array, fingerprint
from mlhw.datasets.spelling import name_key, natural_order, shown, some
from mlhw.datasets.tables import Table, columns
from mlhw.datasets.tables.columns import Parsed
from mlhw.errors import InputError, unknown
from mlhw.units import counted

TARGET_NAMES = (
    *("target", "label", "labels", "class", "clase", "etiqueta", "objetivo", "classe", "klasse"),
    *("outcome", "species", "especie", "diagnosis", "survived", "y"),
)


def prepare(table: Table, wanted: Wanted, folder: Path) -> Prepared:
    if table.n_rows == 0:
        raise InputError(f"{table.name} has a header but no rows. Export it again with its data.")
    if len(table.header) < 2:
        raise InputError(
            f"{table.name} has only one column, {shown(table.header[0])}. It needs a target and at least one feature, "
            "separated by commas, semicolons or tabs."
        )
    parsed = {name: columns.parse(table, name) for name in table.header}
    targets = [name for name in table.header if columns.could_be_target(parsed[name])]
    notes = list(table.notes)
    target, classes = _choose_target(table, wanted, targets, notes)
    if target not in targets:
        targets.append(target)
    del parsed[target]
    rows = np.flatnonzero(classes.known)
    if len(rows) < table.n_rows:
        first = table.line(int(np.argmin(classes.known)))
        notes.append(f"Dropped {counted(table.n_rows - len(rows), 'row')} with no {shown(target)}, first line {first}.")
    features, values = _choose_features(table, parsed, rows, notes)
    width = sum(feature.categories or 1 for feature in features)
    if len(rows) * width > 2 * limits.MAX_CELLS:
        raise InputError(f"With its categories encoded, {table.name} has {len(rows) * width:,} values. Use fewer rows.")
    with np.errstate(over="ignore"):
        # In single precision, so that a float32 Parquet file equals its CSV; adding 0 turns -0 into 0.
        content = [fingerprint(np.nan_to_num(column.astype(np.float32) + 0, nan=np.inf)) for column in values]
    inspection = prepared.inspection_of(table.name, classes, (width,), 0, content, notes)
    inspection = inspection.but(target=target, targets=targets, features=features)
    _write(folder, values, classes.known_y)
    return Prepared(inspection=inspection, dtype="float64", sample_shape=(len(features),))


def _choose_target(table: Table, wanted: Wanted, targets: list[str], notes: list[str]) -> tuple[str, Target]:
    asked = wanted.target
    if asked is not None:
        target = table.find(asked)
        if target is None:
            raise TargetError(str(unknown("target column", asked, table.header)), targets)
    else:
        by_key = {name_key(name): name for name in table.header}
        named = [by_key[name] for name in TARGET_NAMES if name in by_key]
        # "y" may be a coordinate, but a continuous "target" must be refused and not passed over.
        named = [name for name in named if name in targets or name_key(name) != "y"]
        target = named[0] if named else table.header[-1]
        if not named:
            notes.append(f"No target was chosen, so the last column, {shown(target)}, is predicted.")
    parsed = columns.parse(table, target, as_target=True)
    classes = columns.as_labels(parsed)
    if parsed.numbers is not None and (wanted.quantity or labels.is_continuous(classes)):
        notes += parsed.notes
        return target, Quantity(parsed.numbers)
    if reason := labels.why_not_classes(classes):
        way_out = f"Choose another target: {some(targets)}." if targets else "Add a column that gives each row's class."
        raise TargetError(f"The target {shown(target)} of {table.name} {reason}. {way_out}", targets)
    notes += [*parsed.notes, *labels.remarks(classes)]
    return target, classes


def _choose_features(
    table: Table, parsed: dict[str, Parsed], rows: Array, notes: list[str]
) -> tuple[list[Feature], list[Array]]:
    features, values = [], []
    remarks: list[str] = []
    left_out = defaultdict(list)
    # By name, so that the order of the columns changes neither the fingerprint nor a run.
    for name in sorted(parsed, key=lambda name: natural_order(name_key(name))):
        column = parsed.pop(name)
        outcome = columns.as_feature(name, column, rows, remarks)
        if isinstance(outcome, str):
            left_out[outcome].append(name)
        else:
            feature, column_values = outcome
            features.append(feature)
            values.append(column_values)
            remarks += column.notes
    reasons = [f"Left out {some(names)}: {reason}." for reason, names in left_out.items()]
    if not features:
        raise InputError(f"{table.name} has no column to learn from. {' '.join(reasons)}")
    notes += reasons + remarks[:10]
    if len(remarks) > 10:
        notes.append(f"There are {counted(len(remarks) - 10, 'more remark')} like these on other columns.")
    for categorical, remedy in ((False, "the training part's mean"), (True, "a category of their own")):
        if gappy := [feature for feature in features if feature.gaps and bool(feature.categories) == categorical]:
            n_cells = sum(feature.gaps for feature in gappy)
            names = some([feature.name for feature in gappy])
            notes.append(f"Found {counted(n_cells, 'empty cell')} in {names}. Such cells get {remedy}.")
    return features, values


def _write(folder: Path, values: list[Array], y: Array) -> None:
    disk.need_room(folder, 8 * len(y) * len(values), "This table")
    step = max(1, disk.CHUNK_BYTES // 8 // len(values))
    with (folder / prepared.SAMPLES).open("wb") as file:
        for start in range(0, len(y), step):
            file.write(np.column_stack([column[start : start + step] for column in values]).tobytes())
    np.save(folder / prepared.TARGETS, y)
