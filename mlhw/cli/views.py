"""Show runs in the terminal and as JSON."""

import math
import shlex
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from rich.cells import cell_len

from mlhw import lab, paths, units
from mlhw.cli import script_views
from mlhw.cli.output import out, print_json, say, table
from mlhw.lab import benchmarks
from mlhw.lab import runs as lab_runs
from mlhw.safe_text import shortened
from mlhw.spec import SCRIPT_DATA, Script
from mlhw.workloads import is_users_code

if TYPE_CHECKING:
    from mlhw.lab.runs.listing import Captions
    from mlhw.results import Breakdown

_MOST_EPOCHS_SHOWN = 30
_MOST_COMMAND_CHARS = 60


def run_document(run: "lab.Run") -> dict[str, Any]:
    """The run's record, with the figures derived from it. Settings that its source does not state are null."""
    from mlhw.analysis.scores.guessing import standing

    document = run.model_dump(mode="json", exclude={"telemetry"})
    document["spec"].update(dict.fromkeys(run.unstated))
    used = {field: getattr(run.setup, field, None) for field in ("threads", "precision")}
    scores = ("metric", "best_score", "best_accuracy", "baseline_accuracy")
    derived = ("title", *scores, "first_epoch_s", "steady_epoch_s", "mean_epoch_s")
    used["beats_guessing"] = found.beats_guessing if (found := standing(run)) else None
    if run.spec.script:
        used |= script_views.figures(run)
    return {**document, **used, **{field: getattr(run, field) for field in derived}, "error": error_text(run)}


def error_text(run: "lab.Run") -> str | None:
    """The error, and after running out of memory, what would fit."""
    if run.error_kind != "out_of_memory":
        return run.error
    from mlhw.lab.estimates.remedies import explain_failure

    return "\n".join(text for text in (run.error, explain_failure(run)) if text)


def print_rows(rows: Sequence["lab.RunRow"]) -> None:
    """Print a list of runs. A narrow terminal loses the lesser columns first, and then wraps the titles."""
    captions = lab_runs.captions(rows)
    steps_s = [shown.step_s for shown in captions]
    columns = {
        "Id": [row.id for row in rows],
        "Run": list(map(_listed_title, rows, captions)),
        "Status": [str(row.status) for row in rows],
        "Epochs": [str(row.epochs_done or units.MISSING) for row in rows],
        "Step": [units.duration(step_s) for step_s in steps_s],
        "Steady epoch": [units.duration(row.steady_epoch_s) for row in rows],
        "Accuracy": [units.percent(row.best_accuracy) for row in rows],
        "Guess": [units.percent(shown.baseline_accuracy) for shown in captions],
        "R²": [units.r2(shown.best_r2) for shown in captions],
        "Created": [f"{row.created_at.astimezone():%Y-%m-%d %H:%M}" for row in rows],
    }
    if not any(steps_s):  # only a script's run has one
        del columns["Step"]
    for rare in ("Guess", "R²"):
        if set(columns[rare]) <= {units.MISSING}:
            del columns[rare]
    if "R²" in columns and set(columns["Accuracy"]) == {units.MISSING}:
        del columns["Accuracy"]
    for lesser in ("Created", "Epochs"):
        widths = [max(map(cell_len, [heading, *cells])) for heading, cells in columns.items()]
        if sum(widths) + 2 * (len(widths) - 1) > out.width:  # two spaces lie between columns
            del columns[lesser]
    numbers = [index for index, heading in enumerate(columns) if heading not in ("Id", "Run", "Status", "Created")]
    drawn = table(list(columns), zip(*columns.values(), strict=True), right=numbers)
    for column in drawn.columns:
        column.no_wrap = column.header != "Run"
    out.print(drawn)


def _listed_title(row: "lab.RunRow", shown: "Captions") -> str:
    """The title, with a script's arguments unless the run was named, and with its provenance unless it was measured."""
    title = row.title
    if row.dataset == SCRIPT_DATA and shown.job and title.endswith(f", {shown.device}"):
        title = f"{textwrap.shorten(shown.job, _MOST_COMMAND_CHARS, placeholder=' …')}, {shown.device}"
    return title if row.provenance == "measured" else f"{title} ({row.provenance})"


def print_run(run: "lab.Run", *, as_json: bool) -> None:
    if as_json:
        print_json(run_document(run))
        return
    if run.spec.task not in ("train", "self-test"):
        print_readings([run])
        return
    _print_heading(run)
    if run.spec.script:
        _print_script(run, run.spec.script)
        return
    source = f"Source: {run.source}" if run.source else None
    for text in (error_text(run), run.note, source, *(notice.text for notice in run.notices)):
        if text:
            say(text)
    if run.epochs:
        _print_epochs(run)
    _print_facts(_facts(run))
    _print_doubt(run)
    if run.spec.task == "train" and not run.active:
        _print_bottleneck(run)
    _print_next_steps(run)


def print_readings(runs: Sequence["lab.Run"]) -> None:
    """Print runs of one benchmark: each one's answer, one table for all, then the notes."""
    for run in runs:
        _print_heading(run)
        if answer := error_text(run) or benchmarks.headline(run):
            say(answer)
    if any(benchmarks.readings_of(run) for run in runs):
        sources = benchmarks.sources_of(runs)
        header, rows = benchmarks.table_of(sources)
        n_figures = len({reading.name for source in sources for reading in source.readings})
        out.print()
        out.print(table(header, rows, right=range(len(header) - n_figures, len(header))))
        out.print()
        for text in benchmarks.notes_of(runs):
            say(text)


def _print_heading(run: "lab.Run") -> None:
    say(f"{run.title}: {run.status} ({run.provenance}, id {run.id})", "bold")


def _print_facts(facts: Iterable[tuple[str, str]]) -> None:
    for label, value in facts:
        if value and value != units.MISSING:
            say(f"{label + ':':<16}{value}")


def _print_doubt(run: "lab.Run") -> None:
    from mlhw.analysis.scores.guessing import guessing_doubt

    if doubt := guessing_doubt(run):
        out.print()
        say(str(doubt), "yellow")


def _print_script(run: "lab.Run", script: Script) -> None:
    for text in filter(None, (error_text(run), run.note)):
        say(text)
    _print_facts(script_views.answer(run))
    if len(run.epochs) > 1:
        out.print()
        _print_epochs(run)
    out.print()
    _print_facts(script_views.findings(run, script))
    if run.notices:
        out.print()
        say("\n".join(notice.text for notice in run.notices))
    if not run.active:
        _print_bottleneck(run)
    _print_next_steps(run)


def _print_next_steps(run: "lab.Run") -> None:
    if onward := list(_next_steps(run)):
        out.print()
        say("\n".join(onward))


def _next_steps(run: "lab.Run") -> Iterator[str]:
    """What the Run page's buttons offer, as commands."""
    from mlhw.lab.runs.commands import study_command

    spec, is_ours = run.spec, run.source is None
    if spec.script and (output := paths.output_path(run.id)).is_file():
        yield f"The script's own output is in {output}"
    if run.active:
        yield f"To see how it goes: mlhw show {run.id}"
        return
    if is_ours and spec.script and run.script_steps and not run.study_id and (study := study_command(spec.script)):
        yield f"For a report, from repeats here, on Slurm or on Colab: {study}"
    if lab_runs.why_no_weights(run) is None:
        yield f"To keep the trained model: mlhw weights {run.id} -o my-model"
    if run.script_steps or (is_ours and run.epochs and not spec.script):
        model = ["--model", spec.model] if is_users_code(spec.model) and not spec.script else []
        advise = shlex.join(["mlhw", "advise", "--run", run.id, *model])
        yield f"For its time and memory on other hardware, and whether to rent or buy: {advise}"


def _print_epochs(run: "lab.Run") -> None:
    stride = math.ceil(len(run.epochs) / _MOST_EPOCHS_SHOWN)
    timed = {epoch.epoch for epoch in run.timed_epochs}
    metric, shown = ("R²", units.r2) if run.metric == "r2" else ("Accuracy", units.percent)
    rows = []
    for epoch in run.epochs:
        if (epoch.epoch - 1) % stride == 0 or epoch is run.epochs[-1] or epoch.epoch not in timed:
            took = units.duration(epoch.train_s) + ("" if epoch.epoch in timed else " (paused, not counted)")
            loss = units.MISSING if epoch.loss is None else f"{epoch.loss:.4g}"
            rows.append((epoch.epoch, took, loss, shown(epoch.score)))
    headings = ("Epoch", "Training") if run.spec.script else ("Epoch", "Training", "Loss", metric)
    out.print(table(headings, (row[: len(headings)] for row in rows), right=(0, 1, 2, 3)))


def _print_bottleneck(run: "lab.Run") -> None:
    from mlhw.lab.studies import diagnose

    if why := diagnose(run):
        out.print()
        say(" ".join(map(str, why.sentences)))


def _split_of_step(breakdown: "Breakdown") -> str:
    """A step's time, then each part's time and share."""
    from mlhw.analysis.language import phrase

    parts = {str(phrase(f"step.{name}")).lower(): seconds for name, seconds in breakdown if seconds > 0}
    total_s = sum(parts.values())
    shares = (f"{name} {units.duration(s, 2)} ({units.percent(s / total_s, 0)})" for name, s in parts.items())
    return f"{units.duration(total_s)}, profiled: {', '.join(shares)}" if parts else ""


def _scores(run: "lab.Run") -> Iterable[tuple[str, str]]:
    from mlhw.analysis.scores.classes import class_results, lowest_recall_first

    if run.best_score is None:
        return
    if run.metric == "r2":
        yield "Best R²", f"{units.r2(run.best_score)} (always guessing the mean gives 0)"
        return
    guess = f" (always guessing the commonest class gives {units.percent(run.baseline_accuracy)})"
    yield "Best accuracy", units.percent(run.best_score) + (guess if run.baseline_accuracy else "")
    missed = [one for one in lowest_recall_first(class_results(run)) if one.taken_for is not None]
    recalls = (f"{units.percent(one.recall)} for class {shortened(one.name, 24)}" for one in missed[:3])
    yield "Lowest recall", ", ".join(recalls)


def _facts(run: "lab.Run") -> Iterable[tuple[str, str]]:
    from mlhw.predictor.remedies import own_readings

    yield from _scores(run)
    for note in run.setup.data.warnings if run.setup and run.setup.data else ():
        yield "Data", note
    if run.fit:
        yield "Fit", units.duration(run.fit.fit_s)
        yield "Prediction", units.duration(run.fit.predict_s)
    yield "First epoch", units.duration(run.first_epoch_s)
    yield "Steady epoch", units.duration(run.steady_epoch_s)
    yield "Mean epoch", units.duration(run.mean_epoch_s)
    for reading in own_readings(run):
        case = ", ".join(f"{name} {value}" for name, value in reading.labels.items())
        about = f"{reading.provenance}; {case}" if case else reading.provenance
        yield reading.name, f" {units.figure(reading.value)} {reading.unit} ({about})"
    phases = ", ".join(f"{name} {units.duration(seconds, 2)}" for name, seconds in run.phases.items())
    if run.wall_s is not None:
        yield "Wall time", units.duration(run.wall_s) + (f" ({phases})" if phases else "")
    if run.breakdown:
        yield "One step", _split_of_step(run.breakdown)
    yield "Peak RAM", units.memory(run.peak_ram_mib)
    yield "Peak GPU memory", units.memory(run.peak_gpu_mib)
    if run.setup:
        threads = units.counted(run.setup.threads, "thread") if run.setup.threads else None
        place = f"on {run.machine.name}" if run.machine else None
        yield "Device", ", ".join(filter(None, (run.setup.device_name, threads, script_views.precision_of(run), place)))
