"""The commands that measure or predict a user's own script, and its latest runs. The page itself never runs one."""

import streamlit as st

from mlhw import units
from mlhw.lab import runs
from mlhw.results import RunRow
from mlhw.safe_text import for_markdown
from mlhw.spec import SCRIPT_DATA
from ui.common import badges, errors, links, live, typed_script

LATEST_SHOWN = 6
LATEST_SEARCHED = 200


def show() -> None:
    left, aside = st.columns([6, 5], gap="large")
    with left, errors.shown():
        _commands()
    with aside, st.card("Your scripts' runs", icon=":material/monitoring:", height="content"):
        _latest()


def _commands() -> None:
    script = typed_script.ask(with_whole=True)
    measure = [
        "mlhw",
        "measure",
        *script.interpreter,
        *(["--whole"] if script.whole else []),
        script.path,
        *script.args,
    ]
    st.markdown(
        "**Measure it here.** " + ("It runs to its end." if script.whole else "It takes a few steps and stops.")
    )
    typed_script.show_command(measure)
    st.markdown("**Predict it on a GPU** that you do not have.")
    typed_script.show_command(["mlhw", "advise", "--script", script.path, *script.interpreter, *script.last_words])
    label = "Writing a report? Make a study of it, here, on Slurm or on Colab"
    links.link("studies", label, ":material/science:", plan=typed_script.OPTION)


def _latest() -> None:
    def latest() -> list[RunRow]:
        return [row for row in runs.list_runs(limit=LATEST_SEARCHED) if row.dataset == SCRIPT_DATA][:LATEST_SHOWN]

    rows = latest()
    if not rows:
        st.caption("A run appears here as soon as you start it.")
    with st.container(gap=None):
        for row, shown in zip(rows, runs.captions(rows), strict=True):
            step = f" :gray[· {units.duration(shown.step_s)} a step]" if shown.step_s else ""
            links.link("run", f"{badges.status(row.status)} {for_markdown(shown.job or row.title)}{step}", id=row.id)
    seen = [(row.id, row.status) for row in rows]
    live.redraw_on_change(lambda: [(row.id, row.status) for row in latest()], seen, every_s=3)
