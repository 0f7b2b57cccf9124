"""Runs as the terminal and as JSON show them."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich.cells import cell_len
from rich.table import Table

from mlhw import units
from mlhw.cli.output import out, print_json
from mlhw.results import Run, RunRow
from mlhw.safe_text import for_terminal

_MOST_EPOCHS_SHOWN = 30


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], *, right: Sequence[int] = ()) -> Table:
    """A plain table, whose first column is never cut. `right` lists the columns of numbers."""
    drawn = Table(box=None, pad_edge=False, header_style="bold")
    for index, heading in enumerate(headings):
        drawn.add_column(heading, justify="right" if index in right else "left", no_wrap=index == 0, overflow="fold")
    for row in rows:
        drawn.add_row(*(for_terminal(str(cell)) for cell in row))
    return drawn


def run_document(run: Run) -> dict[str, Any]:
    """The run's record, with the figures derived from it. Settings that its source does not state are null."""
    document = run.model_dump(mode="json", exclude={"telemetry"})
    document["spec"].update(dict.fromkeys(run.unstated))
    used = {field: run.setup and getattr(run.setup, field) for field in ("threads", "precision")}
    derived = ("title", "best_accuracy", "first_epoch_s", "steady_epoch_s", "mean_epoch_s")
    return {**document, **used, **{field: getattr(run, field) for field in derived}, "error": error_text(run)}


def error_text(run: Run) -> str | None:
    """The error, and after running out of memory, what would fit."""
    if run.error_kind != "out_of_memory":
        return run.error
    from mlhw.lab.estimates.remedies import explain_failure

    return "\n".join(filter(None, [run.error, explain_failure(run)]))


def print_rows(rows: Sequence[RunRow]) -> None:
    """A narrow terminal loses the lesser columns before a title is wrapped, and nothing else ever is."""
    columns = {
        "Id": [row.id for row in rows],
        "Run": [row.title + ("" if row.provenance == "measured" else f" ({row.provenance})") for row in rows],
        "Status": [str(row.status) for row in rows],
        "Epochs": [str(row.epochs_done or units.MISSING) for row in rows],
        "Steady epoch": [units.duration(row.steady_epoch_s) for row in rows],
        "Accuracy": [units.percent(row.best_accuracy) for row in rows],
        "Created": [f"{row.created_at.astimezone():%Y-%m-%d %H:%M}" for row in rows],
    }
    for lesser in ("Created", "Epochs"):
        if sum(max(map(cell_len, [heading, *cells])) + 2 for heading, cells in columns.items()) - 2 > out.width:
            del columns[lesser]
    numbers = [index for index, heading in enumerate(columns) if heading in ("Epochs", "Steady epoch", "Accuracy")]
    drawn = table(list(columns), zip(*columns.values(), strict=True), right=numbers)
    for column in drawn.columns:
        column.no_wrap = column.header != "Run"
    out.print(drawn)


def print_run(run: Run, *, as_json: bool) -> None:
    if as_json:
        print_json(run_document(run))
        return
    if run.spec.task not in ("train", "self-test"):
        from mlhw.cli.bench import print_readings

        print_readings([run])
        return
    out.print(for_terminal(f"{run.title}: {run.status} ({run.provenance}, id {run.id})"), style="bold", soft_wrap=True)
    for text in (
        error_text(run),
        run.note,
        run.source and f"Source: {run.source}",
        *(notice.text for notice in run.notices),
    ):
        if text:
            out.print(for_terminal(text), soft_wrap=True)
    if run.epochs:
        stride = -(-len(run.epochs) // _MOST_EPOCHS_SHOWN)
        shown = [epoch for epoch in run.epochs if (epoch.epoch - 1) % stride == 0 or epoch is run.epochs[-1]]
        cells = (
            (
                e.epoch,
                units.duration(e.train_s),
                units.MISSING if e.loss is None else f"{e.loss:.4g}",
                units.percent(e.accuracy),
            )
            for e in shown
        )
        out.print(table(("Epoch", "Training", "Loss", "Accuracy"), cells, right=(0, 1, 2, 3)))
    for label, value in _facts(run):
        if value and value != units.MISSING:
            out.print(for_terminal(f"{label + ':':<16}{value}"), soft_wrap=True)


def _facts(run: Run) -> Iterable[tuple[str, str | None]]:
    yield "Best accuracy", units.percent(run.best_accuracy)
    if run.fit:
        yield "Fit", units.duration(run.fit.fit_s)
        yield "Prediction", units.duration(run.fit.predict_s)
    yield "First epoch", units.duration(run.first_epoch_s)
    yield "Steady epoch", units.duration(run.steady_epoch_s)
    yield "Mean epoch", units.duration(run.mean_epoch_s)
    for reading in run.readings:
        case = ", ".join(f"{name} {value}" for name, value in reading.labels.items())
        yield reading.name, f" {units.figure(reading.value)} {reading.unit} ({reading.provenance}{case and '; '}{case})"
    phases = ", ".join(f"{name} {units.duration(seconds, 2)}" for name, seconds in run.phases.items())
    if run.wall_s is not None:
        yield "Wall time", units.duration(run.wall_s) + (phases and f" ({phases})")
    yield "Peak RAM", units.memory(run.peak_ram_mib)
    yield "Peak GPU memory", units.memory(run.peak_gpu_mib)
    if run.setup:
        threads = run.setup.threads and f"{run.setup.threads} thread{'s' * (run.setup.threads > 1)}"
        place = run.machine and f"on {run.machine.name}"
        yield (
            "Device",
            ", ".join(str(part) for part in (run.setup.device_name, threads, run.setup.precision, place) if part),
        )
