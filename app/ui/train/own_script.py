"""The commands that measure or predict a user's own script, and its latest runs. The page itself never runs one."""

import shlex
from collections.abc import Sequence

import streamlit as st

from mlhw import units
from mlhw.errors import InputError
from mlhw.lab import runs
from mlhw.results import RunRow
from mlhw.safe_text import for_markdown
from mlhw.spec import SCRIPT_DATA
from ui.common import badges, errors, fields, links, live

USUAL_SCRIPT = "train.py"
LATEST_SHOWN = 6
LATEST_SEARCHED = 200


def show() -> None:
    left, aside = st.columns([6, 5], gap="large")
    with left, errors.shown():
        _commands()
    with aside, st.card("Your scripts' runs", icon=":material/monitoring:", height="content"):
        _latest()


def _commands() -> None:
    st.markdown("Any PyTorch training script, unmodified. The dashboard never runs one, so copy a command below.")
    with st.container(horizontal=True):
        script = st.text_input("Script", placeholder=USUAL_SCRIPT, width=220, **fields.kept("script", "path"))
        about = "As you would type them after the script. Variables such as $HOME are not expanded."
        typed = st.text_input("Its arguments", placeholder="None", help=about, **fields.kept("script", "args"))
    with st.expander("Advanced", icon=":material/tune:", key="script-advanced"):
        about = "The interpreter of the script's own environment, which need not have mlhw."
        python = st.text_input("Python", placeholder="mlhw's own", help=about, **fields.kept("script", "python"))
        whole = st.checkbox("Let it run to its end, and write its files as usual", **fields.kept("script", "whole"))
    path, args = _path(script or ""), _words(typed or "")
    interpreter = ["--python", python.strip()] if python and python.strip() else []
    measure = ["mlhw", "measure", *interpreter, *(["--whole"] if whole else []), path, *args]
    advise = ["mlhw", "advise", "--script", path, *interpreter, *(["--", *args] if args else [])]

    st.markdown("**Measure it here.** " + ("It runs to its end." if whole else "It takes a few steps and stops."))
    st.code(_command(measure), "bash", wrap_lines=True)
    st.markdown("**Predict it on a GPU** that you do not have.")
    st.code(_command(advise), "bash", wrap_lines=True)


def _path(typed: str) -> str:
    path = typed.strip().strip('"') or USUAL_SCRIPT
    if path.startswith(("-", "python ", "python3 ")) or ".py " in path:
        raise InputError(f"Under Script, type only its file, such as {USUAL_SCRIPT}. The rest goes in Its arguments.")
    return path


def _words(typed: str) -> list[str]:
    try:
        return shlex.split(typed)
    except ValueError:
        raise InputError("The arguments end inside a quotation, or in a backslash. Close or remove it.") from None


def _command(words: Sequence[str]) -> str:
    """The words quoted for a shell, which may still expand the ~/ at the start of one."""
    return " ".join(f"~/{shlex.quote(word[2:])}" if word.startswith("~/") else shlex.quote(word) for word in words)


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
