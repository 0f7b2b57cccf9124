"""Bring in runs from elsewhere: bundles, and logs, which are shown as they were read before they are stored."""

from __future__ import annotations  # or these would load the readers with the page

from dataclasses import dataclass
from typing import Any

import streamlit as st

from mlhw import units
from mlhw.errors import MlhwError
from mlhw.lab import exchange, studies
from mlhw.results import Run
from mlhw.safe_text import for_markdown
from ui.common import errors, links
from ui.common.plain_text import caption

MOST_LINKED = 50
MOST_PREVIEWED = 5_000  # epochs
_TIME_KINDS = {
    "epoch": "One epoch's time",
    "total": "A running total",
    "timestamp": "A timestamp",
    "step": "One step's time",
}
_AS_READ = "As read"
_ANSWERS = {
    "time_column": "Choose the **Time column** below.",
    "time_is": "Say below what **The time is**.",
    "accuracy_column": "Choose the **Held-out accuracy** below.",
    "steps_per_epoch": "Give the **Steps in an epoch** below.",
    "epoch_seconds": "Give the **Seconds an epoch** below, or choose a column that holds the time.",
}


@dataclass
class _Waiting:
    """A log that waits for its owner's word. Its last reading is kept, since the page is redrawn every few seconds."""

    key: str
    name: str
    content: bytes
    first: exchange.Preview  # with nothing stated
    stated: dict[str, Any]
    latest: exchange.Preview | str  # or why the log cannot be read so


def uploader(label: str, key: str) -> None:
    """Draw an uploader that imports at once whatever leaves nothing open, and previews the other logs.

    A callback would lose the upload if a redraw cut it short.
    """
    turn = st.session_state.get(f"{key}-turn", 0)
    uploads = st.file_uploader(
        label,  # with no list of types: an event file's name ends in a host's name or a number
        accept_multiple_files=True,
        key=f"{key}-{turn}",
        help="A bundle, a log, or a zip of a run's folder. Runs that are here already are skipped.",
    )
    waiting: list[_Waiting] = st.session_state.setdefault(f"{key}-waiting", [])
    if uploads:
        taken = [(one.name, _take(f"{key}-{turn}-{n}", one.name, one.getvalue())) for n, one in enumerate(uploads)]
        st.session_state[f"{key}-outcomes"] = [(name, one) for name, one in taken if not isinstance(one, _Waiting)]
        waiting += [one for _, one in taken if isinstance(one, _Waiting)]
        st.session_state[f"{key}-turn"] = turn + 1  # a new, empty uploader
        st.rerun()  # so that the page above shows the new runs
    outcomes = st.session_state.setdefault(f"{key}-outcomes", [])
    for file_name, outcome in outcomes:
        if isinstance(outcome, str):
            errors.show(outcome)
        else:
            _report(file_name, outcome)
    if waiting:
        with st.container(border=True):
            _preview(waiting, outcomes)


def explain_own_runs() -> None:
    st.caption(
        "Logs of TensorBoard, MLflow, Lightning, Ultralytics, timm, fastai, Keras and transformers are read as they "
        "are. A table from your own script has a line for each epoch, and some of these columns:"
    )
    st.code(exchange.EXAMPLE_CSV, None, wrap_lines=True)
    st.caption("Or let your own loop write to this History:")
    st.code(exchange.RECORDER_SNIPPET)


def _take(key: str, name: str, content: bytes) -> exchange.Imported | _Waiting | str:
    """What was imported, the log that has to wait, or why the file is refused."""
    try:
        preview = exchange.preview_log(content, name=name)
        if preview is None or preview.is_plain:
            return exchange.import_file(content, name=name)
    except MlhwError as error:
        return str(error)
    return _Waiting(key, name, content, preview, {}, preview)


def _preview(waiting: list[_Waiting], outcomes: list[tuple[str, exchange.Imported | str]]) -> None:
    """Show the first waiting log as it reads, with the fields that change the reading."""
    log = waiting[0]
    more = f" :gray[· {len(waiting) - 1:,} more to come]" if len(waiting) > 1 else ""
    st.markdown(f"**{for_markdown(log.name)}** is not imported yet.{more}")
    reading = st.container()
    stated = {field: value for field, value in _ask(log).items() if value}
    if stated != log.stated:
        log.latest, log.stated = _read(log, stated), stated
    with reading:
        _show(log.latest)
    readable = not isinstance(log.latest, str) and bool(log.latest.runs)
    with st.container(horizontal=True):
        confirmed = st.button("Import as shown", type="primary", disabled=not readable, key=f"{log.key}-import")
        discarded = st.button("Discard", key=f"{log.key}-discard")
    if confirmed and readable:
        try:
            # The notes were just read above.
            outcomes.append((log.name, exchange.import_file(log.content, name=log.name, **stated).but(notes=())))
        except MlhwError as error:
            errors.show(error)
            return
    if confirmed or discarded:
        waiting.pop(0)
        st.rerun()


def _ask(log: _Waiting) -> dict[str, Any]:
    key, columns = log.key, log.first.columns
    stated: dict[str, Any] = {}
    with st.expander("How to read it", expanded=log.first.question is not None), st.grid(3, min_column_width=160):
        stated["time_column"] = st.selectbox("Time column", columns, None, key=f"{key}-time", placeholder=_AS_READ)
        stated["time_is"] = st.selectbox(
            "The time is", list(_TIME_KINDS), None, _TIME_KINDS.__getitem__, key=f"{key}-kind", placeholder=_AS_READ
        )
        stated["accuracy_column"] = st.selectbox(
            "Held-out accuracy", (exchange.NO_COLUMN, *columns), None, key=f"{key}-accuracy", placeholder=_AS_READ
        )
        stated["steps_per_epoch"] = st.number_input(
            "Steps in an epoch", min_value=1, value=None, key=f"{key}-steps", help="1 if the log's steps are epochs."
        )
        stated["epoch_seconds"] = st.number_input(
            "Seconds an epoch",
            min_value=0.0,
            value=None,
            key=f"{key}-seconds",
            help="The mean, if the log has no times.",
        )
    lacking = {field for run in log.first.runs for field in run.unstated}
    if not log.first.runs:
        lacking = {"device", "model", "dataset", "batch_size"}
    with st.grid(4, min_column_width=140):
        for field, example in (("device", "cpu, or Tesla T4"), ("model", "Not stated"), ("dataset", "Not stated")):
            if field in lacking:
                stated[field] = st.text_input(field.capitalize(), key=f"{key}-{field}", placeholder=example).strip()
        if "batch_size" in lacking:
            stated["batch_size"] = st.number_input(
                "Batch size", min_value=1, value=None, key=f"{key}-batch", placeholder="Not stated"
            )
    return stated


def _read(log: _Waiting, stated: dict[str, Any]) -> exchange.Preview | str:
    try:
        return exchange.preview_log(log.content, name=log.name, **stated) or log.first
    except MlhwError as error:
        return str(error)


def _show(preview: exchange.Preview | str) -> None:
    if isinstance(preview, str):
        errors.show(preview)
        return
    if preview.question:
        st.warning(f"{for_markdown(preview.question.text)} {_ANSWERS[preview.question.asks]}", icon=":material/help:")
        return
    several = len(preview.runs) > 1
    for run in preview.runs[:5]:
        st.markdown(
            for_markdown(f"{run.title}: {exchange.headline(run)}." if several else f"{exchange.headline(run)}.")
        )
    if len(preview.runs) > 5:
        st.caption(f"And {units.counted(len(preview.runs) - 5, 'more run')}.")
    if rows := [row for run in preview.runs for row in _rows(run, named=several)][:MOST_PREVIEWED]:
        st.dataframe(rows, hide_index=True, height=min(35 * len(rows) + 38, 250))
    for remark in preview.remarks[:20]:
        caption(remark.text)


def _rows(run: Run, *, named: bool) -> list[dict[str, object]]:
    score, shown = ("R²", units.r2) if run.metric == "r2" else ("Accuracy", units.percent)
    return [
        {
            **({"Run": run.title} if named else {}),
            "Epoch": str(epoch.epoch),
            "Time": units.duration(epoch.train_s),
            "Loss": units.MISSING if epoch.loss is None else f"{epoch.loss:.4g}",
            score: shown(epoch.score),
        }
        for epoch in run.epochs
    ]


def _report(file_name: str, outcome: exchange.Imported) -> None:
    skipped = f"; {len(outcome.skipped):,} already here" if outcome.skipped else ""
    st.success(f"{for_markdown(file_name)}: imported {units.counted(len(outcome.imported), 'run')}{skipped}.")
    for note in outcome.notes:
        caption(note)
    for study in studies.list_studies():
        if study.id in outcome.studies:
            links.link("compare", f"Open {for_markdown(study.name)}", ":material/compare_arrows:", study=study.id)
    if not outcome.studies and 0 < len(outcome.imported) <= MOST_LINKED:
        links.link("compare", "Open in Compare", ":material/compare_arrows:", runs=",".join(outcome.imported))
