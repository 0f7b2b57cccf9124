"""Read scalars that were exported as a table, such as the CSV that TensorBoard's and MLflow's pages offer."""

import re
from pathlib import Path

from mlhw.datasets.tables import Table
from mlhw.errors import InputError
from mlhw.lab.exchange.logs import clocks, columns, tables, time_cells
from mlhw.lab.exchange.logs.boundaries import Point, check_runs
from mlhw.lab.exchange.logs.records import Stated
from mlhw.lab.exchange.logs.scalars import Scalars

_ROLES = {
    "wall_s": "wall_?time|time_?stamp",
    "step": "step|global_step",
    "value": "value",
    "tag": "tag|key|metric",
    "run": "run|run_name|run_id",
    "epoch": "epochs?|epocas?",
}


def read(table: Table, stated: Stated) -> list[Scalars] | None:
    """The table's scalars. None unless it has timestamps and steps, and leaves the epochs to be found from them."""
    by_role: dict[str, str] = {}
    for role, pattern in _ROLES.items():
        if named := [column for column in table.header if re.fullmatch(pattern, columns.words(column))]:
            by_role[role] = named[0]
    if not {"wall_s", "step"} <= by_role.keys() or "epoch" in by_role:
        return None
    if "value" not in by_role and _time_column(table, stated) != by_role["wall_s"]:
        return None  # it has durations too
    moments = time_cells.read_seconds(table, columns.time_of(by_role["wall_s"], {}), [])
    if "value" in by_role:
        # TensorBoard names the file after the tag: run-NAME-tag-TAG.csv.
        in_name = re.search(r"-tag-(.+?)( ?\(\d+\))?$", Path(table.name).stem)
        values = {in_name[1] if in_name else by_role["value"]: tables.read_figures(table, by_role["value"])}
    elif any(moment and moment > clocks.EARLIEST_STAMP_S for moment in moments):
        numeric = [column for column in table.header if not len(table.readings(column).unreadable)]
        values = {column: tables.read_figures(table, column) for column in numeric if column not in by_role.values()}
    else:
        return None
    steps = table.numbers(by_role["step"])
    tags = table.text(by_role["tag"]) if {"tag", "value"} <= by_role.keys() else [""] * table.n_rows
    names = table.text(by_role["run"]) if "run" in by_role else [""] * table.n_rows
    check_runs(len(set(names)))
    runs = {name: Scalars(name or table.name, settings={"run": name} if name else {}) for name in dict.fromkeys(names)}
    for row, (wall_s, step) in enumerate(zip(moments, steps, strict=True)):
        if wall_s is None or step is None or step % 1:
            column = by_role["wall_s" if wall_s is None else "step"]
            raise InputError(f"{table.where(column, row)}, but every row needs a time and a whole step.")
        for tag, column_values in values.items():
            if (value := column_values[row]) is not None:
                runs[names[row]].series.setdefault(tags[row] or tag, []).append(Point(wall_s, int(step), value))
    return list(runs.values())


def _time_column(table: Table, stated: Stated) -> str | None:
    return columns.identify(table.name, dict.fromkeys(table.header, 1), stated).get("time")
