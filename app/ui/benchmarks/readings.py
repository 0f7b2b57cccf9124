"""Benchmark and probe runs on a page: the answer, the charts, then the figures."""

from collections.abc import Sequence

import streamlit as st

from mlhw.lab.benchmarks import reading_comparisons, readings
from mlhw.report.charts.benchmark_charts import charts_for
from mlhw.results import Run
from mlhw.safe_text import for_markdown
from mlhw.workloads import bench_options
from ui.common import badges, verdict_charts


def show(runs: Sequence[Run], *, key: str = "readings") -> None:
    """Runs of one benchmark stand side by side, and different benchmarks follow one another."""
    groups: dict[str, list[Run]] = {}
    for run in runs:
        if (benchmark := bench_options.benchmark_of(run.spec)) and readings.readings_of(run):
            groups.setdefault(benchmark, []).append(run)
        else:
            for notice in run.notices:
                st.caption(for_markdown(notice.text))
    for benchmark, group in groups.items():
        _show_group(benchmark, group, f"{key}-{benchmark}")


def _show_group(benchmark: str, runs: list[Run], key: str) -> None:
    finished = [run for run in runs if run.status == "succeeded"]
    comparisons = reading_comparisons.compare_with_first(finished)
    for comparison in comparisons:
        st.markdown(f"**{for_markdown(comparison.verdict)}**")
    for run, name in zip(runs, readings.names_of(runs), strict=True):
        if run.status == "succeeded" and (answer := readings.headline(run)):
            kind = "predicted" if benchmark == "probe" else run.provenance
            st.markdown(f"{badges.provenance(kind)} **{for_markdown(name)}.** {for_markdown(answer)}")
    warnings = [warning for comparison in comparisons for warning in comparison.warnings]
    for warning in dict.fromkeys(warnings or readings.notes_of(runs, warnings=True)):
        st.warning(for_markdown(warning), icon=":material/warning:")

    sources = readings.sources_of(runs)
    verdict_charts.grid(charts_for(benchmark, sources), key)
    if benchmark == "matmul":
        st.caption("A bar is the median call, and its whisker runs from the fastest to the slowest.")
    for note in readings.notes_of(runs, warnings=False):
        st.caption(for_markdown(note))
    with st.expander("All figures"):
        header, rows = readings.table_of(sources)
        st.dataframe([dict(zip(header, row, strict=True)) for row in rows], hide_index=True, height="content")
    st.download_button(
        "Download CSV",
        lambda: readings.readings_csv(runs).encode("utf-8-sig"),
        f"mlhw-{benchmark}.csv",
        "text/csv",
        icon=":material/download:",
        on_click="ignore",
        key=f"{key}-csv",
    )
