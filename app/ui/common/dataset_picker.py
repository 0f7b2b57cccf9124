"""Choose a dataset, or bring one, and see what was understood of it."""

from dataclasses import dataclass, field
from pathlib import Path

import streamlit as st

from mlhw.errors import MlhwError
from mlhw.lab import data
from mlhw.spec import help_for
from ui.auth import access
from ui.common import dataset_details, errors, links
from ui.common.plain_text import caption
from ui.common.progress import progress_bar

DEFAULT = "digits"
BY_PATH = "/by-path/"
OWN_DATA_HELP = (
    "A table (CSV, TSV, ARFF, Excel or Parquet) with a column to predict, a NumPy .npz file, "
    "or a zip with a folder of pictures for each class."
)


@dataclass
class _State:
    """What a picker keeps between runs of its page, and while another page is open."""

    choice: str = DEFAULT
    path: str = ""
    targets: dict[str, str | None] = field(default_factory=dict)
    ignored: dict[str, list[str]] = field(default_factory=dict)
    turn: int = 0  # part of each widget's key
    selecting: bool = False
    upload_turn: int = 0  # part of the uploader's key, since only a new uploader is empty
    refusal: str = ""  # why the last upload was not kept
    renaming: str = ""  # why the last upload was kept under another name


def choose_dataset(key: str, *, with_ignore: bool = False) -> tuple[str, data.Inspection] | None:
    """`pick`, with a summary of the dataset under it, for a form."""
    chosen = pick(key, with_ignore=with_ignore)
    if chosen is None:
        return None
    dataset, found = chosen
    caption(data.headline(found.info))
    if not data.is_ready(dataset):
        size_mb = data.BUILT_IN[dataset].download_mb
        st.caption(f"Not on this machine yet: launching downloads it ({size_mb} MB). The Data page also takes a copy.")
    if dataset in data.BUILT_IN:
        for warning in found.info.warnings:
            caption(warning)
    else:
        dataset_details.show_cautions(found)
        with st.expander("What was understood", expanded=True):
            dataset_details.show_briefly(dataset, found, ignored(key, dataset))
    return chosen


def pick(key: str, *, with_ignore: bool = False) -> tuple[str, data.Inspection] | None:
    """Draw the widgets that choose a dataset and its target, and keep the choice in the page's address.

    Returns the dataset and what it holds, or None while the choice is unfinished or cannot be used. `with_ignore`
    also asks for columns to leave out, which `ignored` then gives.
    """
    _keep_upload(key)
    titles = data.dataset_titles() | {BY_PATH: "A file or folder by its path…"}
    state = _state(key)
    if not state.selecting and f"{key}-dataset-{state.turn}" not in st.session_state:
        _follow_address(key, titles)
    if state.choice not in titles:
        select(key, DEFAULT)
    choice = st.selectbox(
        "Dataset",
        titles,
        list(titles).index(state.choice),
        format_func=titles.__getitem__,
        key=f"{key}-dataset-{state.turn}",
    )
    if choice != state.choice:
        state.refusal = state.renaming = ""
    state.choice, state.selecting = choice, False
    if choice == BY_PATH:
        state.path = st.text_input(
            "Path",
            state.path,
            key=f"{key}-path-{state.turn}",
            placeholder="~/data/photos",
            help="On the machine that runs this dashboard.",
        )
    st.file_uploader(
        "Or upload your own: a table, an .npz file or a zip of pictures",
        key=f"{key}-upload-{state.upload_turn}",
        help=OWN_DATA_HELP,
    )
    if state.refusal:
        errors.show(state.refusal)
    if state.renaming:
        caption(state.renaming)
    if choice == BY_PATH and not state.path.strip():
        return None
    try:
        dataset = str(access.allowed_path(state.path)) if choice == BY_PATH else choice
        found = _inspect(key, dataset)
        if found and with_ignore:
            found = _without_ignored(key, dataset, found)
    except MlhwError as error:
        errors.show(error)
        return None
    return None if found is None else (dataset, found)


def ignored(key: str, dataset: str) -> tuple[str, ...]:
    """The columns that a picker leaves out of a dataset."""
    return tuple(_state(key).ignored.get(dataset, ()))


def select(key: str, dataset: str) -> None:
    """Make a picker show a dataset the next time that it is drawn."""
    state = _state(key)
    # New widgets, since the browser would undo a value set on the old ones if it reran the page in the meantime.
    state.choice, state.turn, state.selecting = dataset, state.turn + 1, True
    state.refusal = state.renaming = ""


def _state(key: str) -> _State:
    state: _State = st.session_state.setdefault(f"{key}-memory", _State())
    return state


def _inspect(key: str, dataset: str) -> data.Inspection | None:
    """Read the dataset. For a table, also ask for the target, even when the first guess at it was refused."""
    state = _state(key)
    widget = f"{key}-target-{state.turn}-{dataset}"
    target = st.session_state.get(widget) or state.targets.get(dataset)
    found, refusal = None, None
    try:
        with progress_bar() as progress:
            found = data.inspect_dataset(dataset, target=target, progress=progress)
        state.targets[dataset] = target
        targets, target = found.targets, found.target
    except data.TargetError as error:
        if target and not error.targets:  # from an old link, with no widget to undo it
            state.targets.pop(dataset, None)
            select(key, state.choice)
            st.rerun()
        targets, refusal = error.targets, error
    if targets:
        index = targets.index(target) if target in targets else None
        st.selectbox("Column to predict", targets, index, key=widget, help=help_for("target"))
    if refusal:
        errors.show(refusal)
    links.keep_in_address("dataset", None if dataset == DEFAULT else dataset)
    links.keep_in_address("target", found.target if found else None)
    return found


def _without_ignored(key: str, dataset: str, whole: data.Inspection) -> data.Inspection:
    """Ask for the columns to leave out, and read the dataset without them."""
    state = _state(key)
    chosen: list[str] = []
    if len(whole.columns) > 1:
        chosen = st.multiselect(
            "Columns to leave out",
            list(dict.fromkeys([*whole.suspects, *whole.columns])),
            [column for column in dict.fromkeys(state.ignored.get(dataset, ())) if column in whole.columns],
            placeholder="None",
            select_all=False,
            key=f"{key}-ignore-{state.turn}-{dataset}-{whole.target}",
            help="The same as `--ignore`. Leave out whatever would not be known when a prediction is needed.",
        )
    state.ignored[dataset] = chosen
    if not chosen:
        st.query_params.pop("ignore", None)
        return whole
    if st.query_params.get_all("ignore") != chosen:
        st.query_params["ignore"] = chosen
    with progress_bar() as progress:
        return data.inspect_dataset(dataset, target=whole.target, ignore=chosen, progress=progress)


def _keep_upload(key: str) -> None:
    """Store a new upload and select it, or note why not. As a callback, it would be lost if a redraw cut it short."""
    state = _state(key)
    upload = st.session_state.get(f"{key}-upload-{state.upload_turn}")
    if not upload:
        return
    try:
        with progress_bar() as progress:
            path = Path(data.upload_dataset(upload.name, upload.getvalue(), progress=progress))
    except MlhwError as error:
        state.refusal, state.renaming = f"{error} The upload was not kept.", ""
    else:
        select(key, str(path))
        if path.name != upload.name:
            state.renaming = f"{upload.name} is kept as {path.name}."
    state.upload_turn += 1


def _follow_address(key: str, titles: dict[str, str]) -> None:
    if dataset := st.query_params.get("dataset"):
        select(key, dataset if dataset in titles else BY_PATH)
        state = _state(key)
        state.targets[dataset] = st.query_params.get("target")
        state.ignored[dataset] = st.query_params.get_all("ignore")
        if dataset not in titles:
            state.path = dataset
