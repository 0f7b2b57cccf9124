"""An experiment on a page: the answer, then the charts, then the detail."""

from collections.abc import Iterable

import streamlit as st

from mlhw import units
from mlhw.analysis import verdict
from mlhw.analysis.findings import Experiment
from mlhw.analysis.language import Text, say
from mlhw.analysis.series import rung_description, rung_title
from mlhw.analysis.speedup import Contrast, Ratio
from mlhw.lab.studies import comparisons
from mlhw.report.charts import run_charts, study_charts
from mlhw.report.tables import comparison_tables, conditions
from mlhw.report.tables.comparison_tables import Table
from mlhw.results import Run
from mlhw.safe_text import for_markdown
from mlhw.workloads.loop_options import rung_of
from ui.common import badges, links, verdict_charts


def plain(*texts: Text) -> str:
    return for_markdown(" ".join(map(say, texts)))


def show_why(run: Run) -> None:
    """One run's bottleneck and remedy, if they are known."""
    if why := comparisons.diagnose(run):
        first, *rest = why.sentences
        st.markdown(f"**{plain(first)}** {plain(*rest)}")


def show(one: Experiment, key: str, *, live: bool, tracing: bool) -> None:
    """While runs are `live`, only what changes from epoch to epoch is drawn: drawing slows the run being timed."""
    _answer(one, live=live, tracing=tracing)
    guesses = [guess for guess in one.beside if guess.fits]
    few = run_charts.legible(one.series)
    curves = [run_charts.accuracy(few), run_charts.epoch_times(few, [] if one.swept else guesses)]
    if live:
        verdict_charts.grid(curves, key)
        return
    leading = [chart for chart in study_charts.comparison(one) if not chart.empty]
    if len(leading) % 2:
        verdict_charts.show(leading.pop(0), f"{key}-lead")
    verdict_charts.grid([*leading, *curves], key)
    if len(few) < len(one.series):
        st.caption("By epoch, only the first and last series of each device are drawn.")
    _table(comparison_tables.results(one.series))
    if one.main and not one.swept:
        st.markdown(plain(*verdict.evidence(one.main)))
    if len(one.contrasts) > 1 and len(one.ladders) != 1:
        _table(comparison_tables.speedups(one))
    if notes := [caution.text for caution in one.cautions if not caution.unfair]:
        st.caption(plain(*notes))
    _ladder(one)
    _why(one, key)
    # Closed, these cost nothing: their charts are not built.
    with st.expander("Loss and telemetry", key=f"{key}-more", on_change="rerun") as more:
        if more.open:
            drawn = [run_charts.loss(few), *run_charts.telemetry(few)]
            verdict_charts.grid(drawn, key)
            if all(chart.empty for chart in drawn):
                st.caption("These results have no epochs and no telemetry.")
    with st.expander("Settings and runs", key=f"{key}-runs", on_change="rerun") as detail:
        if detail.open:
            _table(conditions.set_up(one.series))
            _runs(one)


def _answer(one: Experiment, *, live: bool, tracing: bool) -> None:
    kinds = [*dict.fromkeys(series.provenance for series in one.series)]
    advice = [] if live or one.advice is None else [one.advice]
    st.header(plain(one.title), anchor=False)
    with st.container(border=True):
        st.subheader(plain(one.headline), anchor=False)
        st.markdown(f"{' '.join(map(badges.provenance, kinds))} {plain(*one.support, *advice)}")
        for text in one.predicted:
            st.markdown(f"{badges.provenance('predicted')} {plain(text)}")
        for reason in () if tracing else one.unpredicted:
            st.caption(plain(reason))
        for source in dict.fromkeys(series.lead.source for series in one.series if series.lead.source):
            st.caption(plain(f"Source: {source}"))
        if one.main and one.main.deciding and not one.swept:
            _figures(one.main)
    warnings = [f"- {plain(caution.text)}" for caution in one.unfair if not (live and caution.code == "active")]
    if warnings:
        st.warning("\n".join(warnings), title="Read the verdict with care", icon=":material/warning:")


def _figures(pair: Contrast) -> None:
    def interval(ratio: Ratio) -> str:
        return "95%: " + " to ".join(map(units.times, ratio.interval)) if ratio.interval else "No interval"

    figures = []
    if pair.steady:
        about = "The baseline's steady epoch over the other's. The first epoch is left out."
        figures.append(("Steady speed-up", units.times(pair.steady.value), interval(pair.steady), about))
    if pair.overall:
        about = "The same for the mean epoch, the first included. With a classical model, for all of training."
        figures.append(("Overall speed-up", units.times(pair.overall.value), interval(pair.overall), about))
    if pair.parity:
        gap = f"{100 * pair.parity.difference:+z.2f} points".replace("+0.00", "0").replace("-", "−")
        word = "Within chance" if pair.parity.agrees else "More than chance"
        figures.append(("Accuracy difference", gap, word, "Best test accuracy, less the baseline's."))
    if pair.leader and pair.break_even_epoch:
        about = "When the faster series has made up for its first epoch, device start and tuning."
        within = f"The job has {pair.leader.spec.epochs:,}"
        figures.append(("Warm-up repaid in", f"Epoch {pair.break_even_epoch:,}", within, about))
    with st.container(horizontal=True, gap="medium"):
        for label, value, note, about in figures:
            st.metric(label, value, note, delta_color="off", delta_arrow="off", help=about, width="content")


def _table(table: Table) -> None:
    if table.rows:
        st.markdown(f"**{plain(table.title)}**")
        columns = {plain(name): [_cell(row[at], table) for row in table.rows] for at, name in enumerate(table.header)}
        st.table(columns, border="horizontal", hide_index=True, alt=say(table.title))
        if say(table.note):
            st.caption(plain(table.note))


def _cell(text: Text, table: Table) -> str:
    """A figure stays on one line with its unit."""
    return plain(text).replace(" ", "\u00a0") if table.numeric and len(say(text)) <= 18 else plain(text)


def _ladder(one: Experiment) -> None:
    for rungs in one.ladders:
        _table(comparison_tables.ladder(rungs, one))
    found = {rung.title: rung for rungs in one.ladders for series in rungs if (rung := rung_of(series.spec.options))}
    if found:
        with st.expander("The lines to change in your own script", expanded=True):
            for rung in filter(lambda rung: rung.code, found.values()):
                st.markdown(f"**{plain(rung_title(rung.options) or '')}.** {plain(rung_description(rung.options))}")
                st.code(rung.code, wrap_lines=True)


def _why(one: Experiment, key: str) -> None:
    usage = [comparison_tables.throughput(one), comparison_tables.resources(one)]
    if not one.diagnoses and not any(table.rows for table in usage):
        return
    st.subheader("Where the time goes", anchor=False)
    _bullets(f"**{plain(series.label)}.** {plain(*why.sentences)}" for series, why in one.explained.items())
    verdict_charts.grid([run_charts.step_breakdown(one.series), run_charts.phases(one.series)], key)
    for table in usage:
        _table(table)


def _bullets(lines: Iterable[str]) -> None:
    if text := "\n".join(f"- {line}" for line in lines):
        st.markdown(text)


def _runs(one: Experiment) -> None:
    rows = [
        {
            "Run": links.url("run", id=run.id),
            "Series": say(series.label),
            "Seed": None if "seed" in run.unstated else run.spec.seed,
            "Status": run.status.capitalize(),
            "Steady epoch": units.duration(run.steady_epoch_s),
            "Best accuracy": units.percent(run.best_accuracy, 2),
            "Note": run.note,
        }
        for series in one.series
        for run in series.runs
    ]
    st.dataframe(rows, hide_index=True, column_config={"Run": st.column_config.LinkColumn(display_text="Open")})
