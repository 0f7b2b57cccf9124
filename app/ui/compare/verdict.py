"""An experiment on a page: the answer, then the charts, then the detail."""

import streamlit as st

from mlhw import units
from mlhw.lab import studies
from mlhw.lab.studies import Experiment
from mlhw.report import charts, tables
from mlhw.workloads.loop_options import rung_of
from ui.common import badges, links, plots
from ui.common.plain_text import caption, heading, plain

_STEADY = {
    "epoch": ("Steady speed-up", "The baseline's steady epoch over the other's. The first epoch is left out."),
    "step": ("Speed-up of a step", "The baseline's step over the other's, after warm-up."),
    "sample": ("Speed-up of a sample", "The baseline's time for a sample over the other's, since their steps differ."),
    "scaled_epoch": ("Speed-up of an epoch", "A script's epoch is scaled from its timed steps, and not measured."),
}


def show(experiment: Experiment, key: str, *, live: bool, tracing: bool) -> None:
    """Show an experiment. While it is `live`, only what changes with each epoch is drawn, since drawing slows runs."""
    _answer(experiment, live=live, tracing=tracing)
    guesses = [guess for guess in experiment.beside if guess.fits]
    few = charts.legible(experiment.series)
    curves = [charts.accuracy(few), charts.r2(few), charts.epoch_times(few, [] if experiment.swept else guesses)]
    if live:
        plots.grid(curves, key)
        return
    leading = [chart for chart in charts.comparison(experiment) if not chart.empty]
    if len(leading) % 2:
        plots.show(leading.pop(0), f"{key}-lead")
    plots.grid([*leading, *curves], key)
    if len(few) < len(experiment.series):
        st.caption("By epoch, only the first and last series of each device are drawn.")
    _table(tables.results(experiment.series))
    if experiment.main and not experiment.swept:
        said = experiment.support if experiment.main.has_script else []
        if evidence := [text for text in studies.evidence(experiment.main) if text not in said]:
            st.markdown(plain(*evidence))
    if len(experiment.contrasts) > 1 and len(experiment.ladders) != 1:
        _table(tables.speedups(experiment))
    if notes := [caution.text for caution in experiment.cautions if not caution.unfair]:
        st.caption(plain(*notes))
    _ladder(experiment)
    _why(experiment, key)
    # Closed, these cost nothing: their charts are not built.
    with st.expander("Loss and telemetry", key=f"{key}-more", on_change="rerun") as more:
        if more.open:
            drawn = [charts.loss(few), *charts.telemetry(few)]
            plots.grid(drawn, key)
            if all(chart.empty for chart in drawn):
                st.caption("These results have no epochs and no telemetry.")
    with st.expander("Settings and runs", key=f"{key}-runs", on_change="rerun") as detail:
        if detail.open:
            _table(tables.set_up(experiment.series))
            _runs(experiment)


def _answer(experiment: Experiment, *, live: bool, tracing: bool) -> None:
    kinds = dict.fromkeys(series.provenance for series in experiment.series)
    advice = [] if live or experiment.advice is None else [experiment.advice]
    # A run that is under way may yet prove disturbed, and be measured again.
    settled = not any(run.active for series in experiment.series for run in series.timed)
    support = experiment.support if settled else []
    st.header(plain(experiment.title), anchor=False)
    with st.container(border=True):
        st.subheader(plain(experiment.headline), anchor=False)
        st.markdown(f"{' '.join(map(badges.provenance, kinds))} {plain(*support, *advice)}")
        for text in experiment.predicted:
            st.markdown(f"{badges.provenance('predicted')} {plain(text)}")
        for text in experiment.better_loop:
            st.markdown(plain(text))
        if not tracing:
            for reason in experiment.unpredicted:
                st.caption(plain(reason))
        for source in dict.fromkeys(series.lead.source for series in experiment.series if series.lead.source):
            caption(f"Source: {source}")
        if settled and experiment.main and experiment.main.deciding and not experiment.swept:
            _figures(experiment.main)
    warnings = [f"- {plain(caution.text)}" for caution in experiment.unfair if not (live and caution.code == "active")]
    if warnings:
        st.warning("\n".join(warnings), title="Read the verdict with care", icon=":material/warning:")


def _figures(pair: studies.Contrast) -> None:
    with st.container(horizontal=True, gap="medium"):
        if steady := pair.steady:
            label, about = _STEADY[pair.pace.unit]
            _metric(label, units.times(steady.value), _interval(steady.interval), about)
        if overall := pair.overall:
            about = "The same for the mean epoch, the first included. With a classical model, for all of training."
            _metric("Overall speed-up", units.times(overall.value), _interval(overall.interval), about)
        if pair.parity:
            chance = {True: "Within chance", False: "More than chance", None: "Too noisy to say"}[pair.parity.agrees]
            if pair.parity.metric == "r2":
                gap = f"{pair.parity.difference:+z.4f}".replace("+0.0000", "0").replace("-", "−")
                _metric("R² difference", gap, chance, "Best test R², less the baseline's.")
            else:
                gap = f"{100 * pair.parity.difference:+z.2f} points".replace("+0.00", "0").replace("-", "−")
                _metric("Accuracy difference", gap, chance, "Best test accuracy, less the baseline's.")
        if pair.leader and pair.break_even_epoch:
            about = "When the faster series has made up for its first epoch, device start and tuning."
            within = f"The job has {pair.leader.spec.epochs:,}"
            _metric("Warm-up repaid in", f"Epoch {pair.break_even_epoch:,}", within, about)


def _metric(label: str, value: str, note: str, about: str) -> None:
    st.metric(label, value, note, delta_color="off", delta_arrow="off", help=about, width="content")


def _interval(ends: tuple[float, float] | None) -> str:
    return f"95%: {units.times(ends[0])} to {units.times(ends[1])}" if ends else "No interval"


def _table(table: tables.Table) -> None:
    if table.rows:
        heading(table.title)
        columns = {plain(name): [_cell(row[at], table) for row in table.rows] for at, name in enumerate(table.header)}
        st.table(columns, border="horizontal", hide_index=True, alt=str(table.title))
        if str(table.note):
            st.caption(plain(table.note))


def _cell(text: object, table: tables.Table) -> str:
    """A cell's Markdown, in which a figure stays on one line with its unit."""
    is_figure = table.numeric and len(str(text)) <= 18
    return plain(text).replace(" ", "\N{NO-BREAK SPACE}") if is_figure else plain(text)


def _ladder(experiment: Experiment) -> None:
    climbed = {}
    for ladder in experiment.ladders:
        _table(tables.ladder(ladder, experiment))
        for series in ladder:
            if rung := rung_of(series.spec.options):
                climbed[rung.title] = rung
    if climbed:
        with st.expander("The lines to change in your own script", expanded=True):
            for rung in climbed.values():
                if rung.code:
                    st.markdown(f"**{plain(rung.title)}.** {plain(rung.description)}")
                    st.code(rung.code, wrap_lines=True)


def _why(experiment: Experiment, key: str) -> None:
    usage = [tables.throughput(experiment), tables.resources(experiment)]
    if not experiment.diagnoses and not any(table.rows for table in usage):
        return
    st.subheader("Where the time goes", anchor=False)
    causes = [f"- **{plain(series.label)}.** {plain(*why.sentences)}" for series, why in experiment.explained.items()]
    if causes:
        st.markdown("\n".join(causes))
    plots.grid([charts.step_breakdown(experiment.series), charts.phases(experiment.series)], key)
    for table in usage:
        _table(table)


def _runs(experiment: Experiment) -> None:
    has_script = any(series.spec.script for series in experiment.series)
    metrics = studies.metrics_of(experiment.series)
    rows = [
        {
            "Run": links.url("run", id=run.id),
            "Series": str(series.label),
            "Seed": None if "seed" in run.unstated or run.spec.script else run.spec.seed,
            "Status": run.status.capitalize(),
            **({"Step": units.duration(run.step_s)} if has_script else {}),
            "Steady epoch": units.duration(run.steady_epoch_s),
            **({"Best accuracy": units.percent(run.best_accuracy, 2)} if metrics != ["r2"] else {}),
            **({"Best R²": units.r2(run.best_score if run.metric == "r2" else None, 4)} if "r2" in metrics else {}),
            "Note": run.note,
        }
        for series in experiment.series
        for run in series.runs
    ]
    st.dataframe(rows, hide_index=True, column_config={"Run": st.column_config.LinkColumn(display_text="Open")})
