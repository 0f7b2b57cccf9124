"""Prepare a table: choose the target, and keep the columns that a model can learn from."""

from pathlib import Path

import numpy as np

from mlhw.datasets import disk, labels, limits, prepared
from mlhw.datasets.labels import Labels, Target
from mlhw.datasets.leaks import screening
from mlhw.datasets.leaks.screening import Column, Findings
from mlhw.datasets.prepared import Feature, Prepared, TargetError, Wanted, columns_to_ignore
from mlhw.datasets.records import Array, fingerprint
from mlhw.datasets.spelling import NO_NUMBER, key, name_key, natural_order, shown, some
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
    ignored = columns_to_ignore(table.name, table.header, wanted.ignore)
    # An ignored column is not even parsed, so that ignoring it is a way round a cell that would be refused.
    parsed = {name: columns.parse(table, name) for name in table.header if name not in ignored}
    targets = [name for name in parsed if columns.could_be_target(name, parsed[name])]
    notes = list(table.notes)
    target, classes = _choose_target(table, wanted, ignored, targets, notes)
    if target not in targets:
        targets.append(target)
    del parsed[target]
    units = {name: column.unit for name, column in parsed.items() if column.unit}
    rows = np.flatnonzero(classes.known)
    if len(rows) < table.n_rows:
        notes.append(_dropped(table, target, classes))
    if ignored:
        notes.append(f"Left out {some(ignored)}: as asked.")
    features, values, found = _choose_features(table, parsed, rows, classes.known_y, notes)
    width = sum(feature.categories or 1 for feature in features)
    if len(rows) * width > 2 * limits.MAX_CELLS:
        raise InputError(f"With its categories encoded, {table.name} has {len(rows) * width:,} values. Use fewer rows.")
    with np.errstate(over="ignore"):
        # In single precision, so that a float32 Parquet file equals its CSV; adding 0 turns -0 into 0.
        content = [fingerprint(np.nan_to_num(column.astype(np.float32) + 0, nan=np.inf)) for column in values]
    inspection = prepared.inspection_of(table.name, classes, (width,), 0, content, notes)
    inspection = prepared.cautioned(inspection, found.cautions).but(
        target=target,
        targets=targets,
        features=features,
        columns=[feature.name for feature in features],
        suspects=found.suspects,
    )
    _write(folder, values, classes.known_y)
    return Prepared(inspection=inspection, dtype="float64", sample_shape=(len(features),), units=units)


def _choose_target(
    table: Table, wanted: Wanted, ignored: list[str], targets: list[str], notes: list[str]
) -> tuple[str, Target]:
    if wanted.target is None:
        target = _usual_target(table, ignored, notes)
    elif found := table.find(wanted.target):
        target = found
    else:
        raise TargetError(str(unknown("target column", wanted.target, table.header)), targets)
    if target in ignored:
        raise InputError(
            f"{shown(target)} is the target of {table.name}, so it cannot be ignored. "
            "Choose another column with --target, or ignore another."
        )
    parsed = columns.parse(table, target, as_target=True)
    chosen = columns.as_target(parsed, quantity=wanted.quantity)
    reason = labels.why_not_target(chosen)
    is_guessed = wanted.target is None and name_key(target) not in TARGET_NAMES
    if not reason and is_guessed and not chosen.classes and target not in targets:
        reason = "only numbers or dates the rows"
    if reason:
        others = [name for name in targets if name != target]
        way_out = f"Choose another target: {some(others)}." if others else "Add a column with the value to predict."
        raise TargetError(f"The target {shown(target)} of {table.name} {reason}. {way_out}", others)
    notes += [*parsed.notes, *labels.remarks(chosen), *labels.remarks_on_markers(chosen)]
    return target, chosen


def _usual_target(table: Table, ignored: list[str], notes: list[str]) -> str:
    """The column with a target's name, or else the last that is not ignored."""
    by_key = {name_key(name): name for name in table.header}
    last = next((name for name in reversed(table.header) if name not in ignored), table.header[-1])
    named = [by_key[name] for name in TARGET_NAMES if name in by_key]
    if named and name_key(named[0]) == "y" and "x" in by_key:
        # A continuous "y" beside an "x" is a coordinate if there is a "z" too, or the last column has classes.
        y, other = (columns.as_target(columns.parse(table, name, as_target=True)) for name in (named[0], last))
        if labels.why_not_target(y) or (not y.classes and ("z" in by_key or isinstance(other, Labels))):
            named = []
    if named:
        return named[0]
    notes.append(f"No target was chosen, so the last column, {shown(last)}, is predicted.")
    return last


def _dropped(table: Table, target: str, classes: Target) -> str:
    unknown_rows = np.flatnonzero(~classes.known)
    first = table.line(unknown_rows[0])
    note = f"Dropped {counted(len(unknown_rows), 'row')} with no {shown(target)}, first line {first}."
    if not classes.classes:
        return note
    spellings, positions = table.distinct(target)
    markers = [spellings[n] for n in np.unique(positions[unknown_rows]) if key(spellings[n]) in NO_NUMBER - {""}]
    return f"{note} If {some(markers, 3)} is a class, give it another name." if markers else note


def _choose_features(
    table: Table, parsed: dict[str, Parsed], rows: Array, y: Array, notes: list[str]
) -> tuple[list[Feature], list[Array], Findings]:
    usable: dict[str, tuple[Feature, Array]] = {}
    remarks_by_name: dict[str, list[str]] = {}
    useless = {}
    # By name, so that the order of the columns changes neither the fingerprint nor a run.
    names = sorted(parsed, key=lambda name: natural_order(name_key(name)))
    for name in names:
        column, remarks_by_name[name] = parsed.pop(name), []
        outcome = columns.as_feature(name, column, rows, remarks_by_name[name])
        if isinstance(outcome, str):
            useless[name] = outcome
        else:
            usable[name] = outcome
            remarks_by_name[name] += column.notes
    screened = [Column(name, values, not feature.categories) for name, (feature, values) in usable.items()]
    found = screening.screen(screened, y) if screened else Findings()
    useless |= found.left_out
    reasons = screening.reasons({name: useless[name] for name in names if name in useless})
    kept = [name for name in usable if name not in useless]
    if not kept:
        ignoring = "Ignore fewer columns." if len(names) < len(table.header) - 1 else ""
        raise InputError(" ".join([f"{table.name} has no column to learn from.", *reasons, ignoring]).strip())
    features, values = [usable[name][0] for name in kept], [usable[name][1] for name in kept]
    remarks = [remark for name in kept for remark in remarks_by_name[name]]
    notes += reasons + remarks[:10]
    if len(remarks) > 10:
        notes.append(f"There are {counted(len(remarks) - 10, 'more remark')} like these on other columns.")
    for categorical, remedy in ((False, "the training part's mean"), (True, "a category of their own")):
        if gappy := [feature for feature in features if feature.gaps and bool(feature.categories) == categorical]:
            n_cells = sum(feature.gaps for feature in gappy)
            where = some([feature.name for feature in gappy])
            notes.append(f"Found {counted(n_cells, 'empty cell')} in {where}. Such cells get {remedy}.")
    return features, values, found


def _write(folder: Path, values: list[Array], y: Array) -> None:
    disk.need_room(folder, 8 * len(y) * len(values), "This table")
    step = max(1, disk.CHUNK_BYTES // 8 // len(values))
    with (folder / prepared.SAMPLES).open("wb") as file:
        for start in range(0, len(y), step):
            file.write(np.column_stack([column[start : start + step] for column in values]).tobytes())
    np.save(folder / prepared.TARGETS, y)
