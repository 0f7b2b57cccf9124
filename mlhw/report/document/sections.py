"""A study's findings in the order of a lab report."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date

from mlhw import __version__
from mlhw.analysis import verdict
from mlhw.analysis.findings import Experiment, Findings
from mlhw.analysis.language import Text, joined, phrase
from mlhw.analysis.series import Series, hardware_label, rung_description, rung_title
from mlhw.report.charts import run_charts, study_charts
from mlhw.report.charts.chart import Chart
from mlhw.report.document.discussion import conclusion, discussion
from mlhw.report.document.outline import Block, Bullets, Code, Document, Figures, Heading, Paragraph
from mlhw.report.tables import comparison_tables, conditions
from mlhw.report.tables.comparison_tables import Table
from mlhw.results import Run
from mlhw.workloads.loop_options import rung_of

MACHINES_PER_TABLE = 3


@dataclass(frozen=True)
class Front:
    """What a report needs that is not in the runs."""

    title: Text
    day: date
    aim: Sequence[Text] = ()
    plan_toml: str = ""
    commands: Sequence[str] = ()  # that repeat the study
    benchmarks: Sequence[Block] = ()  # their own account of themselves; without it, a table of readings each


def document(findings: Findings, front: Front) -> Document:
    experiments, runs = findings.experiments, findings.runs
    numbers = iter(range(1, 1000))

    def section(title: Text) -> Heading:
        return Heading(phrase("report.numbered", n=next(numbers), title=title))

    blocks: list[Block] = [Bullets(tuple(map(_summary, experiments)), phrase("report.summary"), "summary")]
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
    kinds = [phrase(f"report.{kind}_runs", n=n) for kind in ("measured", "published") if (n := _count(runs, kind))]
    subtitle = phrase("report.subtitle", day=front.day.isoformat(), runs=joined(kinds, "and"), version=__version__)
    return Document(front.title, subtitle, tuple(filter(_has_content, blocks)))


def _count(runs: Sequence[Run], provenance: str) -> int:
    return sum(run.provenance == provenance for run in runs)


def _has_content(block: Block) -> bool:
    if isinstance(block, Table):
        return bool(block.rows)
    return bool(block.items) if isinstance(block, Bullets) else True


def _summary(experiment: Experiment) -> Paragraph:
    texts = [experiment.headline, *experiment.support[:4], *experiment.predicted]
    if experiment.unfair:
        texts.append(phrase("report.see_warnings", n=len(experiment.unfair)))
    return Paragraph(joined(texts, "space"), phrase("verdict.sentence", claim=experiment.title))


def _aim(experiments: Sequence[Experiment]) -> Text:
    if not experiments:
        return phrase("report.benchmark_aim")
    return phrase("report.default_aim", jobs=joined((one.title for one in experiments), "semicolon"))


def _environments(runs: Sequence[Run]) -> Iterator[Block]:
    known = conditions.machines(runs)
    names = list(dict.fromkeys(machine.name for machine in known))
    key = "no_machine" if not names else "one_machine" if len(names) == 1 else "machines"
    yield Paragraph(phrase(f"report.{key}", n=len(names), names=joined(names, "and")))
    for start in range(0, len(known), MACHINES_PER_TABLE):
        yield conditions.environments(known[start : start + MACHINES_PER_TABLE])
    for provenance, source in dict.fromkeys((run.provenance, run.source) for run in runs if run.source):
        yield Paragraph(phrase("report.source" if provenance == "published" else "report.own_script", source=source))


def _method(experiments: Sequence[Experiment]) -> Iterator[Block]:
    """Only what was really done to these runs."""
    series = [series for one in experiments for series in one.series]
    ours = [one for one in series if not one.lead.source]
    pairs = [pair for one in experiments for pair in one.contrasts]
    presets = {one.setting("preset") for one in ours}
    paragraphs = (
        {"process": bool(ours), "reference": "reference" in presets, "tuned": "tuned" in presets},
        {
            "epochs": any(not one.classical for one in series),
            "classical": any(one.classical for one in series),
            "speedup": bool(pairs),
            "intervals": any(pair.deciding and pair.deciding.interval for pair in pairs),
            "profile": any(run.breakdown for one in series for run in one.runs),
        },
        {"predictions": any(one.predictions for one in experiments)},
    )
    for applies in paragraphs:
        if texts := [phrase(f"method.{name}") for name, done in applies.items() if done]:
            yield Paragraph(joined(texts, "space"))


def figures(drawn: Iterable[Chart]) -> Iterator[Figures]:
    """Line charts two to a row; bars, whose names need room, across the page."""
    shown = [chart for chart in drawn if not chart.empty]
    for chart in (chart for chart in shown if chart.bars):
        kinds = sorted({bar.provenance for bar in chart.bars if bar.low})
        yield Figures((chart,), joined((phrase(f"note.whiskers_{kind}") for kind in kinds), "space") if kinds else "")
    lines = [chart for chart in shown if not chart.bars]
    if len(lines) % 2:
        yield Figures((lines.pop(0),))
    yield from (Figures(tuple(lines[start : start + 2])) for start in range(0, len(lines), 2))


def _experiment(one: Experiment) -> Iterator[Block]:
    yield Heading(phrase("report.set_up"), 3)
    yield conditions.set_up(one.series)
    for place in dict.fromkeys(series.place for series in one.series):
        yield from _device([series for series in one.series if series.place == place], one.series)

    yield Heading(phrase("report.comparison"), 3)
    yield Paragraph(joined(one.support if one.swept else one.best_rung, "space"), one.headline)
    if one.main and not one.swept:
        learning = filter(None, [verdict.accuracy(one.main)])
        for texts in (verdict.speed(one.main), [*verdict.warm_up(one.main), *learning]):
            yield from [Paragraph(joined(texts, "space"))] if texts else []
    yield Bullets(tuple(Paragraph(caution.text) for caution in one.unfair), phrase("report.warnings"), "warning")
    yield from figures(study_charts.comparison(one, sparing=True))
    yield from map(Paragraph, one.predicted)
    if len(one.contrasts) > 1 and (not one.ladders or len(one.ladders) > 1):
        yield comparison_tables.speedups(one)
    for rungs in one.ladders:
        yield comparison_tables.ladder(rungs, one)
    yield from _ladder_code(one)
    if notes := [caution.text for caution in one.cautions if not caution.unfair]:
        yield Paragraph(joined(notes, "space"))
    yield from _why(one)


def _device(series: Sequence[Series], among: Sequence[Series]) -> Iterator[Block]:
    lead = series[0]
    where = hardware_label(lead, among)
    if lead.machine and isinstance(where, str):
        where = phrase("label.details", name=where, details=lead.machine)
    yield Heading(phrase("report.results_on", where=where), 3)
    yield comparison_tables.results(series)
    drawn = run_charts.legible(series)
    pair = tuple(chart for chart in (run_charts.accuracy(drawn), run_charts.epoch_times(drawn)) if not chart.empty)
    notes = [phrase("note.echoes")] if any(line.echo for chart in pair for line in chart.lines) else []
    curves = [tuple(line.y) for line in run_charts.accuracy(drawn).lines if not line.echo]
    notes += [phrase("note.coincide")] if len(curves) > 1 and len(set(curves)) == 1 else []
    notes += [phrase("note.ends_only")] if len(drawn) < len(series) else []
    if pair:
        yield Figures(pair, joined(notes, "space") if notes else "")
    elif any(one.lead.summary for one in series):
        yield Paragraph(phrase("report.summaries_only"))


def _ladder_code(one: Experiment) -> Iterator[Block]:
    seen = set()
    for series in (series for rungs in one.ladders for series in rungs):
        rung, title = rung_of(series.spec.options), rung_title(series.spec.options)
        if rung and title and rung.code and rung.title not in seen:
            seen.add(rung.title)
            yield Paragraph(lead=phrase("verdict.sentence", claim=title), text=rung_description(series.spec.options))
            yield Code(rung.code, "python")


def _why(one: Experiment) -> Iterator[Block]:
    explained = list(one.explained)
    usage = [comparison_tables.throughput(one), comparison_tables.resources(one)]
    if not explained and not any(table.rows for table in usage):
        return
    yield Heading(phrase("report.why"), 3)
    for series in explained:
        yield Paragraph(
            joined(one.diagnoses[series].sentences, "space"), phrase("verdict.sentence", claim=series.label)
        )
    yield from figures([run_charts.step_breakdown(one.series), run_charts.phases(one.series)])
    yield from usage
    yield from figures(run_charts.telemetry(explained or run_charts.legible(one.series)))


def _readings(runs: Sequence[Run]) -> Iterator[Block]:
    for run in runs:
        where = joined(filter(None, [run.spec.task, run.spec.device, run.machine.name if run.machine else ""]))
        yield from (Heading(run.name or where, 3), comparison_tables.readings(run))


def _repeat(front: Front, runs: Sequence[Run]) -> Iterator[Block]:
    if front.plan_toml:
        yield Paragraph(phrase("repeat.plan"))
        yield Code(front.plan_toml, "toml")
        yield Paragraph(phrase("repeat.then"))
    elif front.commands:
        yield Paragraph(phrase("repeat.published" if all(run.source for run in runs) else "repeat.commands"))
    if front.commands:
        yield Code("\n".join(front.commands))
    if any(run.source and run.provenance == "measured" for run in runs):
        yield Paragraph(phrase("repeat.own_script"))
