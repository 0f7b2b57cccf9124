"""Benchmark and probe runs on a page: the answer, the charts, then the figures."""

from collections.abc import Sequence

import streamlit as st

from mlhw.lab import benchmarks
from mlhw.report import charts
from mlhw.results import Run
from mlhw.safe_text import for_markdown
from mlhw.workloads import bench_options
from ui.common import badges, links, plots
from ui.common.plain_text import caption, heading


def show(runs: Sequence[Run]) -> None:
    """Show the runs of each benchmark side by side, one benchmark after another."""
    groups: dict[str, list[Run]] = {}
    for run in runs:
        benchmark = bench_options.benchmark_of(run.spec)
        if benchmark and benchmarks.readings_of(run):
            groups.setdefault(benchmark, []).append(run)
        else:
            for notice in run.notices:
                caption(notice.text)
    for benchmark, group in groups.items():
        _show_group(benchmark, group)


def _show_group(benchmark: str, runs: list[Run]) -> None:
    key = f"readings-{benchmark}"
    finished = [run for run in runs if run.status == "succeeded"]
    comparisons = benchmarks.compare_with_first(finished)
    for comparison in comparisons:
        heading(comparison.verdict)
    for run, name in zip(runs, benchmarks.names_of(runs), strict=True):
        if run.status == "succeeded" and (answer := benchmarks.headline(run)):
            kind = "predicted" if benchmark == "probe" else run.provenance
            st.markdown(f"{badges.provenance(kind)} **{for_markdown(name)}.** {for_markdown(answer)}")
    warnings = [warning for comparison in comparisons for warning in comparison.warnings]
    for warning in dict.fromkeys(warnings or benchmarks.notes_of(runs, warnings=True)):
        st.warning(for_markdown(warning), icon=":material/warning:")

    sources = benchmarks.sources_of(runs)
    plots.grid(charts.charts_for(benchmark, sources), key)
    if benchmark == "matmul":
        st.caption("A bar is the median call, and its whisker runs from the fastest to the slowest.")
    for note in benchmarks.notes_of(runs, warnings=False):
        caption(note)
    with st.expander("All figures"):
        header, rows = benchmarks.table_of(sources)
        st.dataframe([dict(zip(header, row, strict=True)) for row in rows], hide_index=True, height="content")
    name = f"mlhw-{benchmark}.csv"
    links.download("Download CSV", lambda: benchmarks.readings_csv(runs).encode("utf-8-sig"), name, key=f"{key}-csv")
