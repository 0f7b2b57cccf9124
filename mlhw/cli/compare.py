"""`mlhw compare` and `mlhw report`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mlhw import units
from mlhw.cli.output import JsonFlag, err, out, print_json
from mlhw.safe_text import for_terminal

if TYPE_CHECKING:
    from mlhw.analysis.findings import Findings
    from mlhw.lab.studies.comparisons import Comparison
    from mlhw.results import Run

_SIDE = "A run's id, or the ids of its repeats with commas between them."


def compare(
    baseline: Annotated[str, typer.Argument(help=_SIDE)],
    candidate: Annotated[str, typer.Argument(help=_SIDE)],
    as_json: JsonFlag = False,
) -> None:
    """Say whether the candidate is faster than the baseline, and whether the comparison is fair."""
    from mlhw.lab.studies import comparisons

    runs = [*comparisons.side_runs(baseline), *comparisons.side_runs(candidate)]
    if len(runs) == 2 and all(run.spec.task != "train" for run in runs):
        _compare_benchmarks(runs[0], runs[1], as_json=as_json)
    elif as_json:
        print_json(comparisons.compare(baseline, candidate))
    else:
        _print_comparison(comparisons.compare(baseline, candidate))


def report(
    study: Annotated[str, typer.Argument(help="A study or saved comparison, by name or id.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="FILE.html, or FILE.md with its figures and CSV in FILE_files/.")
    ],
    lang: Annotated[str, typer.Option(help="en (English) or es (Spanish).")] = "en",
    gpu: Annotated[
        list[str] | None,
        typer.Option(help="A catalogue GPU to add as a prediction, or none. Repeatable. Default without a GPU: T4."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Write a study's report. No browser or network is needed."""
    from mlhw.lab.studies import comparisons, reports

    gpus = [name for name in gpu if name.lower() != "none"] if gpu else None
    with err.status("Writing the report…"):
        found, saved = reports.findings_of(study, gpus, output, lang)
        files = reports.write(found, saved, output, lang)
    for reason in dict.fromkeys(reason for one in found.experiments for reason in one.unpredicted):
        err.print(for_terminal(reason), soft_wrap=True)
    if as_json:
        written = {"file": files[0], "files": files, "verdicts": comparisons.verdicts(found)}
        print_json({"id": saved.id, "name": saved.name, "runs": saved.runs, **written})
    else:
        print_verdicts(found)
        beside = f", with {len(files) - 1} files in {files[1].parent}" if len(files) > 1 else ""
        _say(f"Wrote {files[0]}{beside}.")


def print_verdicts(found: "Findings") -> None:
    """Each experiment's verdict and warnings."""
    for one in found.experiments:
        _say(f"{one.title}: {one.headline}", "bold")
        for text in (*one.support, *one.predicted):
            _say(f"  {text}")
        for caution in one.unfair:
            _say(f"  Warning: {caution.text}", "yellow")


def _say(text: str, style: str = "") -> None:
    out.print(for_terminal(text), style=style, soft_wrap=True)


def _print_comparison(found: "Comparison") -> None:
    from mlhw.cli import views

    _say(found.verdict, "bold")
    for sentence in found.evidence:
        _say(sentence)
    for warning in found.warnings:
        _say(f"Warning: {warning}", "yellow")
    sides = (found.baseline, found.candidate)
    cells: dict[str, list[str]] = {
        "Provenance": [side.provenance for side in sides],
        "First epoch": [units.duration(side.first_epoch_s) for side in sides],
        "Steady epoch": [units.duration(side.steady_epoch_s) for side in sides],
        "Mean epoch": [units.duration(side.mean_epoch_s) for side in sides],
        "All training": [units.duration(side.training_s) for side in sides],
        "Best accuracy": [units.percent(side.best_accuracy, 2) for side in sides],
        f"Time to {units.percent(found.target_accuracy)}": [units.duration(side.time_to_target_s) for side in sides],
        "Samples a second": [
            units.figure(side.samples_per_s) if side.samples_per_s else units.MISSING for side in sides
        ],
        "Energy": [
            f"{units.figure(side.energy_j)} J, {side.energy_provenance}" if side.energy_j else units.MISSING
            for side in sides
        ],
    }
    rows = [(name, *values) for name, values in cells.items() if set(values) != {units.MISSING}]
    out.print()
    out.print(views.table(("", *(for_terminal(side.name) for side in sides)), rows, right=(1, 2)))
    for side in sides:
        if side.why:
            _say(f"\n{side.name}: {side.why}")


def _compare_benchmarks(baseline: "Run", candidate: "Run", *, as_json: bool) -> None:
    from mlhw.cli.bench import print_comparison
    from mlhw.lab.benchmarks.reading_comparisons import compare_readings

    found = compare_readings(baseline, candidate)
    if as_json:
        print_json({**dict.fromkeys(("speedup_steady", "speedup_overall", "interval")), **dict(found)})
    else:
        print_comparison(found)
