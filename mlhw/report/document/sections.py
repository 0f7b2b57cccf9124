"""A study's findings in the order of a lab report."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import count

from mlhw import __version__
from mlhw.analysis import verdict
from mlhw.analysis.findings import Experiment, Findings
from mlhw.analysis.labels import label_details, label_for, rung_key, rung_title
from mlhw.analysis.language import Text, joined, phrase, sentence, spaced, translated
from mlhw.analysis.series import Series, by_place, metrics_of
from mlhw.report.charts import run_charts, study_charts
from mlhw.report.charts.chart import Chart
from mlhw.report.document.discussion import conclusion, discussion
from mlhw.report.document.outline import Block, Bullets, Code, Document, Figures, Heading, Paragraph
from mlhw.report.tables import comparison_tables, conditions
from mlhw.report.tables.comparison_tables import Table
from mlhw.results import Run
from mlhw.workloads.loop_options import rung_of
from mlhw.workloads.titles import UNKNOWN_DEVICE

MACHINES_PER_TABLE = 3


@dataclass(frozen=True)
class Front:
    """What a report needs that is not in the runs."""

    title: Text
    day: date
    aim: Sequence[Text] = ()
    plan_toml: str = ""
    commands: Sequence[str] = ()  # that repeat the study
    benchmarks: Sequence[Block] = ()  # the section on benchmarks; by default, a table of readings for each


def document(findings: Findings, front: Front) -> Document:
    experiments, runs = findings.experiments, findings.runs
    numbers = count(1)

    def section(title: Text) -> Heading:
        return Heading(phrase("report.numbered", n=next(numbers), title=title))

    summary = (*map(Paragraph, findings.gaps), *map(_summary, experiments))
    blocks: list[Block] = [Bullets(summary, phrase("report.summary"), "summary")]
    blocks += [section(phrase("report.aim")), *map(Paragraph, front.aim or [_aim(experiments)])]
    blocks += [section(phrase("report.environments")), *_environments(runs)]
    if experiments:
        blocks += [section(phrase("report.method")), *_method(experiments)]
    for at, one in enumerate(experiments, 1):
        title = phrase("report.experiment_n" if len(experiments) > 1 else "report.experiment", n=at, title=one.title)
        blocks += [section(title), *_experiment(one)]
    if findings.benchmarks:
        blocks += [section(phrase("report.benchmarks")), *(front.benchmarks or _readings(findings.benchmarks))]
    if discussed := list(discussion(experiments)):
        blocks += [section(phrase("report.discussion")), *discussed]
    if experiments:
        blocks += [section(phrase("report.conclusion")), *conclusion(experiments)]
    blocks += [section(phrase("report.repeat")), *_repeat(front, runs)]
    n_runs: Counter[str] = Counter(run.provenance for run in runs)
    kinds = [phrase(f"report.{kind}_runs", n=n_runs[kind]) for kind in ("measured", "published") if n_runs[kind]]
    subtitle = phrase("report.subtitle", day=front.day.isoformat(), runs=joined(kinds, "and"), version=__version__)
    return Document(front.title, subtitle, tuple(filter(_has_content, blocks)))


def _has_content(block: Block) -> bool:
    if isinstance(block, Table):
        return bool(block.rows)
    return bool(block.items) if isinstance(block, Bullets) else True


def _summary(experiment: Experiment) -> Paragraph:
    texts = [experiment.headline, *experiment.support[:4], *experiment.predicted, *experiment.better_loop]
    if experiment.unfair:
        texts.append(phrase("report.see_warnings", n=len(experiment.unfair)))
    return Paragraph(spaced(texts), sentence(experiment.title))


def _aim(experiments: Sequence[Experiment]) -> Text:
    if not experiments:
        return phrase("report.benchmark_aim")
    scripts = all(series.spec.script for one in experiments for series in one.series)
    key = "report.default_aim_script" if scripts else "report.default_aim"
    if any("r2" in metrics_of(one.series) for one in experiments):
        key = "report.default_aim_r2"
    return phrase(key, jobs=joined((one.title for one in experiments), "semicolon"))


def _environments(runs: Sequence[Run]) -> Iterator[Block]:
    known = conditions.machines(runs)
    names = list(dict.fromkeys(machine.name for machine in known))
    key = {0: "report.no_machine", 1: "report.one_machine"}.get(len(names), "report.machines")
    yield Paragraph(phrase(key, n=len(names), names=joined(names, "and")))
    for start in range(0, len(known), MACHINES_PER_TABLE):
        yield conditions.environments(known[start : start + MACHINES_PER_TABLE])
    for provenance, source in dict.fromkeys((run.provenance, run.source) for run in runs if run.source):
        yield Paragraph(phrase("report.source" if provenance == "published" else "report.own_script", source=source))


def _method(experiments: Sequence[Experiment]) -> Iterator[Block]:
    """The paragraphs on method, with only the sentences that apply to these runs."""
    series = [series for one in experiments for series in one.series]
    scripts = [one.spec.script for one in series if one.spec.script]
    others = [one for one in series if not one.spec.script]
    ours = [one for one in others if not one.lead.source]
    pairs = [pair for one in experiments for pair in one.contrasts]
    presets = {one.setting("preset") for one in ours}
    paragraphs = (
        {"process": bool(ours), "reference": "reference" in presets, "tuned": "tuned" in presets},
        {
            "script": bool(scripts),
            "brief": any(not script.whole for script in scripts),
            "whole": any(script.whole for script in scripts),
            "split": any(run.script_steps and run.script_steps.shares for one in series for run in one.runs),
        },
        {
            "epochs": any(not one.classical for one in others),
            "classical": any(one.classical for one in series),
            "speedup": any(not pair.has_script for pair in pairs),
            "speedup_script": any(pair.has_script for pair in pairs),
            "intervals": any(pair.interval for pair in pairs),
            "profile": any(run.breakdown for one in series for run in one.runs),
        },
        {"predictions": any(one.predictions for one in experiments)},
    )
    for applies in paragraphs:
        if texts := [phrase(f"method.{name}") for name, done in applies.items() if done]:
            yield Paragraph(spaced(texts))


def figures(drawn: Iterable[Chart]) -> Iterator[Figures]:
    """Lay out charts: bars across the page, since their names need room, and then line charts two to a row."""
    lines = []
    for chart in drawn:
        if chart.bars:
            kinds = sorted({bar.provenance for bar in chart.bars if bar.low})
            yield Figures((chart,), [phrase(f"note.whiskers_{kind}") for kind in kinds])
        elif not chart.empty:
            lines.append(chart)
    if len(lines) % 2:
        yield Figures((lines.pop(0),))
    yield from map(Figures, zip(lines[::2], lines[1::2], strict=True))


def _experiment(one: Experiment) -> Iterator[Block]:
    yield Heading(phrase("report.set_up"), 3)
    yield conditions.set_up(one.series)
    for on_one_device in by_place(one.series).values():
        yield from _device(on_one_device, one.series)

    yield Heading(phrase("report.comparison"), 3)
    yield Paragraph(spaced(one.support if one.swept else [*one.at_best, *one.best_rung]), one.headline)
    if one.main and not one.swept:
        for texts in (verdict.speed(one.main), verdict.warm_up(one.main) + verdict.accuracy(one.main)):
            if texts:
                yield Paragraph(spaced(texts))
    yield Bullets(tuple(Paragraph(caution.text) for caution in one.unfair), phrase("report.warnings"), "warning")
    yield from figures(study_charts.comparison(one, sparing=True))
    yield from map(Paragraph, [*one.predicted, *one.better_loop])
    if len(one.contrasts) > 1 and len(one.ladders) != 1:
        yield comparison_tables.speedups(one)
    for rungs in one.ladders:
        yield comparison_tables.ladder(rungs, one)
    yield from _ladder_code(one)
    if notes := [caution.text for caution in one.cautions if not caution.unfair]:
        yield Paragraph(spaced(notes))
    yield from _why(one)


def _device(series: Sequence[Series], among: Sequence[Series]) -> Iterator[Block]:
    """The section with one device's results."""
    lead = series[0]
    where = label_for(lead, among)
    if lead.machine and lead.place.device_name != UNKNOWN_DEVICE and not label_details(lead, among):
        where = phrase("label.details", name=where, details=lead.machine)
    yield Heading(phrase("report.results_on", where=where), 3)
    yield comparison_tables.results(series)
    drawn = run_charts.legible(series)
    accuracy, r2 = run_charts.accuracy(drawn), run_charts.r2(drawn)
    charts = tuple(chart for chart in (accuracy, r2, run_charts.epoch_times(drawn)) if not chart.empty)
    notes = {
        "note.echoes": any(line.echo for chart in charts for line in chart.lines),
        "note.coincide": _coincide(accuracy),
        "note.coincide_r2": _coincide(r2),
        "note.ends_only": len(drawn) < len(series),
    }
    if len(charts) > 2:
        yield Figures(charts[:1])
    if charts:
        yield Figures(charts[-2:], [phrase(key) for key, applies in notes.items() if applies])
    elif any(one.lead.summary for one in series):
        yield Paragraph(phrase("report.summaries_only"))


def _coincide(chart: Chart) -> bool:
    curves = [tuple(line.y) for line in chart.lines if not line.echo]
    return len(curves) > 1 and len(set(curves)) == 1


def _ladder_code(one: Experiment) -> Iterator[Block]:
    """Each rung's lines of code, once however many devices climbed it."""
    rungs = [rung_of(series.spec.options) for ladder in one.ladders for series in ladder]
    for key, rung in {rung_key(rung): rung for rung in rungs if rung and rung.code}.items():
        yield Paragraph(translated(f"rung_about.{key}", rung.description), sentence(rung_title(rung.options) or ""))
        yield Code(rung.code, "python")


def _why(one: Experiment) -> Iterator[Block]:
    explained = list(one.explained)
    usage = [comparison_tables.throughput(one), comparison_tables.resources(one)]
    if not explained and not any(table.rows for table in usage):
        return
    yield Heading(phrase("report.why"), 3)
    for series in explained:
        yield Paragraph(spaced(one.diagnoses[series].sentences), sentence(series.label))
    yield from figures([run_charts.step_breakdown(one.series), run_charts.phases(one.series)])
    yield from usage
    yield from figures(run_charts.telemetry(explained or run_charts.legible(one.series)))


def _readings(runs: Sequence[Run]) -> Iterator[Block]:
    for run in runs:
        where = (run.spec.task, run.spec.device, run.machine.name if run.machine else "")
        yield Heading(run.name or joined(part for part in where if part), 3)
        yield comparison_tables.readings(run)


def _repeat(front: Front, runs: Sequence[Run]) -> Iterator[Block]:
    if front.plan_toml:
        yield Paragraph(phrase("repeat.plan"))
        yield Code(front.plan_toml, "toml")
        yield Paragraph(phrase("repeat.then"))
    elif front.commands:
        key = "repeat.commands_script" if all(run.spec.script for run in runs) else "repeat.commands"
        yield Paragraph(phrase("repeat.published" if all(run.source for run in runs) else key))
    if front.commands:
        yield Code("\n".join(front.commands))
    if any(run.source and run.provenance == "measured" for run in runs):
        yield Paragraph(phrase("repeat.own_script"))
