"""Choose a dataset, or bring one, and see what was understood of it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import streamlit as st

from mlhw import datasets
from mlhw.datasets import Inspection, OnProgress, TargetError
from mlhw.datasets.summary import headline
from mlhw.errors import MlhwError
from mlhw.lab import data
from mlhw.safe_text import for_markdown
from mlhw.spec import help_for
from mlhw.workloads.dataset_info import DatasetInfo
from ui.auth import access
from ui.common import errors
from ui.data import details

DEFAULT = "digits"
BY_PATH = "/by-path/"
OWN_DATA_HELP = (
    "A table (CSV, TSV, Excel or Parquet) with a column to predict, a NumPy .npz file, "
    "or a zip with a folder of pictures for each class."
)


@dataclass
class _Memory:
    """What a picker keeps between runs of its page, and while another page is open."""

    choice: str = DEFAULT
    path: str = ""
    targets: dict[str, str | None] = field(default_factory=dict)
    turn: int = 0  # part of each widget's key
    selecting: bool = False
    problem: str = ""


def choose_dataset(key: str) -> tuple[str, str | None, DatasetInfo] | None:
    """The dataset, its target and what it holds; None while the choice is unfinished or cannot be used."""
    chosen = pick(key)
    if chosen is None:
        return None
    dataset, found = chosen
    st.caption(for_markdown(headline(found.info)))
    if not datasets.is_ready(dataset):
        size_mb = datasets.BUILT_IN[dataset].download_mb
        st.caption(f"Not on this machine yet: launching downloads it ({size_mb} MB). The Data page also takes a copy.")
    if dataset in datasets.BUILT_IN:
        for warning in found.info.warnings:
            st.caption(for_markdown(warning))
    else:
        with st.expander("What was understood", expanded=True):
            details.show_briefly(dataset, found)
    return dataset, found.target, found.info


def pick(key: str) -> tuple[str, Inspection] | None:
    """The widgets that choose a dataset and its target. The choice is kept in the page's address."""
    titles = data.dataset_titles() | {BY_PATH: "A file or folder by its path…"}
    memory = _memory(key)
    if not memory.selecting and f"{key}-dataset-{memory.turn}" not in st.session_state:
        _follow_address(key, titles)
    if memory.choice not in titles:
        select(key, DEFAULT)
    choice = memory.choice = st.selectbox(
        "Dataset",
        titles,
        list(titles).index(memory.choice),
        format_func=lambda name: titles[name],
        key=f"{key}-dataset-{memory.turn}",
    )
    memory.selecting = False
    if choice == BY_PATH:
        memory.path = st.text_input(
            "Path",
            memory.path,
            key=f"{key}-path-{memory.turn}",
            placeholder="~/data/photos",
            help="On the machine that runs this dashboard.",
        )
    uploader = f"{key}-upload-{memory.turn}"
    st.file_uploader(
        "Or upload your own: a table, an .npz file or a zip of pictures",
        key=uploader,
        help=OWN_DATA_HELP,
        on_change=_keep_upload,
        args=(key, uploader),
    )
    if memory.problem:
        errors.show(memory.problem)
        memory.problem = ""
    if choice == BY_PATH and not memory.path.strip():
        return None
    try:
        dataset = str(access.allowed_path(memory.path)) if choice == BY_PATH else choice
        found = _inspect(key, dataset)
    except MlhwError as error:
        errors.show(error)
        return None
    return None if found is None else (dataset, found)


def select(key: str, dataset: str) -> None:
    """Make a picker show a dataset the next time that it is drawn."""
    memory = _memory(key)
    # New widgets, since the browser would undo a value set on the old ones if it reran the page in the meantime.
    memory.choice, memory.turn, memory.selecting = dataset, memory.turn + 1, True


@contextmanager
def progress_bar() -> Iterator[OnProgress]:
    """A bar that appears with the first report, and goes when the work ends."""
    place = st.empty()
    last: tuple[str, int] | None = None

    def report(activity: str, done: int, total: int | None) -> None:
        nonlocal last
        percent = min(100, 100 * done // total) if total else 0
        if last != (last := (activity, percent)):
            place.progress(percent, text=for_markdown(activity))

    try:
        yield report
    finally:
        place.empty()


def _memory(key: str) -> _Memory:
    memory: _Memory = st.session_state.setdefault(f"{key}-memory", _Memory())
    return memory


def _inspect(key: str, dataset: str) -> Inspection | None:
    """For a table, also ask for the target, even when the first guess at it was refused."""
    memory = _memory(key)
    widget = f"{key}-target-{memory.turn}-{dataset}"
    target = st.session_state.get(widget) or memory.targets.get(dataset)
    found, refusal = None, None
    try:
        with progress_bar() as progress:
            found = data.inspect_dataset(dataset, target=target, progress=progress)
        memory.targets[dataset] = target
        targets, target = found.targets, found.target
    except TargetError as error:
        if target and not error.targets:  # from an old link, with no widget to undo it
            memory.targets.pop(dataset, None)
            select(key, memory.choice)
            st.rerun()
        targets, refusal = error.targets, error
    if targets:
        index = targets.index(target) if target in targets else None
        st.selectbox("Column to predict", targets, index, key=widget, help=help_for("target"))
    if refusal:
        errors.show(refusal)
    for name, value in (("dataset", None if dataset == DEFAULT else dataset), ("target", found and found.target)):
        if not value:
            st.query_params.pop(name, None)
        elif st.query_params.get(name) != value:
            st.query_params[name] = str(value)
    return found


def _keep_upload(key: str, uploader: str) -> None:
    if upload := st.session_state.get(uploader):
        try:
            select(key, data.upload_dataset(upload.name, upload.getvalue()))
        except MlhwError as error:
            _memory(key).problem = str(error)


def _follow_address(key: str, titles: dict[str, str]) -> None:
    if dataset := st.query_params.get("dataset"):
        select(key, dataset if dataset in titles else BY_PATH)
        memory = _memory(key)
        memory.targets[dataset] = st.query_params.get("target")
        if dataset not in titles:
            memory.path = dataset
