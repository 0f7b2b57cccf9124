"""`mlhw compare` and `mlhw report`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mlhw import lab, units
from mlhw.cli.flags import JsonFlag
from mlhw.cli.output import out, print_json, say, say_aside, table, waiting
from mlhw.safe_text import for_terminal

if TYPE_CHECKING:
    from mlhw.analysis.findings import Findings
    from mlhw.lab.studies.comparisons import Comparison, Side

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
        say(f"\nFor its report: mlhw report {','.join(run.id for run in runs)} -o report.html")


def report(
    study: Annotated[str, typer.Argument(help="A study or saved comparison, by name or id; or runs, as ID,ID.")],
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
    """Write the report of a study, or of any runs. No browser or network is needed."""
    from mlhw.lab.studies import comparisons, reports

    gpus = [name for name in gpu if name.lower() != "none"] if gpu else None
    with waiting("Writing the report…"):
        found, saved = reports.findings_of(study, gpus, output, lang)
        files = reports.write(found, saved, output, lang)
    if saved and study != saved.id:
        _note_namesakes(saved)
    for reason in dict.fromkeys(reason for one in found.experiments for reason in one.unpredicted):
        say_aside(reason)
    if as_json:
        written = {"file": files[0], "files": files, "verdicts": comparisons.verdicts(found)}
        ids = saved.runs if saved else [run.id for run in found.runs]
        named = {"id": saved.id, "name": saved.name} if saved else {"id": None, "name": None}
        print_json({**named, "runs": ids, **written})
    else:
        print_verdicts(found)
        beside = f", with {len(files) - 1} files in {files[1].parent}" if len(files) > 1 else ""
        say(f"Wrote {files[0]}{beside}.")


def _note_namesakes(saved: "lab.SavedStudy") -> None:
    """A script that was given other arguments on Colab makes a second study of its name, which the report lacks."""
    if others := [other.id for other in lab.list_studies() if other.name == saved.name and other.id != saved.id]:
        say_aside(
            f"This is the newest study called {saved.name}. The runs of {units.and_joined(others)}, of the same name "
            "but other settings, are not in it. To report on any runs together, give their ids, as ID,ID."
        )


def print_verdicts(found: "Findings") -> None:
    """Print each experiment's verdict and warnings."""
    for gap in found.gaps:
        say(f"Warning: {gap}", "yellow")
    for one in found.experiments:
        say(f"{one.title}: {one.headline}", "bold")
        advice = [one.advice] if one.advice else []
        for text in (*one.support, *advice, *one.predicted, *one.better_loop):
            say(f"  {text}")
        for caution in one.unfair:
            say(f"  Warning: {caution.text}", "yellow")


def _print_comparison(found: "Comparison") -> None:
    say(found.verdict, "bold")
    for sentence in found.evidence:
        say(sentence)
    for warning in found.warnings:
        say(f"Warning: {warning}", "yellow")
    sides = (found.baseline, found.candidate)
    target = units.percent(found.target_accuracy)
    if found.target_accuracy is None:
        target = f"R² {units.r2(found.target_score)}"
    left, right = (_figures(side, target) for side in sides)
    rows = [(name, left[name], right[name]) for name in left if {left[name], right[name]} != {units.MISSING}]
    out.print()
    out.print(table(("", *(for_terminal(side.name) for side in sides)), rows, right=(1, 2)))
    for side in sides:
        if side.why:
            say(f"\n{side.name}: {side.why}")


def _figures(side: "Side", target: str) -> dict[str, str]:
    return {
        "Provenance": side.provenance,
        "Step": units.duration(side.step_s),
        "Samples a step": f"{side.samples_per_step:,}" if side.samples_per_step else units.MISSING,
        "Epoch, scaled from steps": units.duration(side.scaled_epoch_s),
        "First epoch": units.duration(side.first_epoch_s),
        "Steady epoch": units.duration(side.steady_epoch_s),
        "Mean epoch": units.duration(side.mean_epoch_s),
        "All training": units.duration(side.training_s),
        "Best accuracy": units.percent(side.best_accuracy, 2),
        "Commonest class": units.percent(side.baseline_accuracy, 2),
        "Best R²": units.r2(side.best_score if side.metric == "r2" else None, 4),
        f"Time to {target}": units.duration(side.time_to_target_s),
        "Samples a second": units.figure(side.samples_per_s) if side.samples_per_s else units.MISSING,
        "Energy": f"{units.figure(side.energy_j)} J, {side.energy_provenance}" if side.energy_j else units.MISSING,
    }


def _compare_benchmarks(baseline: "lab.Run", candidate: "lab.Run", *, as_json: bool) -> None:
    from mlhw.lab.benchmarks.reading_comparisons import compare_readings, rows_of

    found = compare_readings(baseline, candidate)
    if as_json:
        print_json({**dict.fromkeys(("speedup_steady", "speedup_overall", "interval")), **dict(found)})
        return
    say(found.verdict, "bold")
    out.print(table(("Figure", "Case", "Baseline", "Candidate", "Speed-up"), rows_of(found), right=(2, 3, 4)))
    for warning in found.warnings:
        say(f"Warning: {warning}")
