"""Add to the list of datasets: give a path a name, or get a built-in dataset's files."""

import streamlit as st

from mlhw.errors import InputError, MlhwError
from mlhw.lab import data
from ui.auth import access
from ui.common import dataset_picker, errors
from ui.common.progress import progress_bar


def keep_in_list(dataset: str, target: str | None, ignore: tuple[str, ...]) -> None:
    """Offer to name a path. A name that is in use is taken from its dataset only on request."""
    with st.popover("Keep in the list"), st.form("keep", border=False), errors.shown():
        name = st.text_input("Name", placeholder="my-photos", help="The files stay where they are.").strip()
        message = st.container()
        with st.container(horizontal=True):
            keep = st.form_submit_button("Keep")
            earlier = data.replaced_by_adding(name, dataset, target=target)
            # A click sends the name as it is then, which need not be the one that the warning was about.
            replace = earlier and st.form_submit_button("Replace it", key=f"replace-{name}")
        if replace or (keep and not earlier):
            dataset_picker.select("data", data.add_dataset(name, dataset, target=target, ignore=ignore).name)
            st.rerun()
        if earlier:
            with message:
                errors.show(f"{name} already names {earlier}. Choose another name, or replace it.")


def offer_files(entry: data.DatasetEntry, *, unfolded: bool = False) -> None:
    """Offer to download a built-in dataset or to take a copy of it."""
    with st.container(horizontal=True):
        download = st.button(f"Download ({entry.download_mb} MB)", key=f"fetch-{entry.name}")
        folded = None if unfolded else st.popover("Add a copy", key=f"copy-{entry.name}")
    place = folded or st.card("Add a copy", height="content", width=640)
    with place, st.form(f"add-{entry.name}", border=False):
        typed = st.text_input(f"File or folder with {entry.title}", help="The published files, packed or not.")
        add = st.form_submit_button("Add")
    if not (download or add):
        return
    try:
        with progress_bar() as progress:
            if download:
                data.fetch_dataset(entry.name, progress=progress)
            elif typed.strip():
                data.add_dataset(entry.name, access.allowed_path(typed))
            else:
                raise InputError(f"Type the path of the file or folder with {entry.title}.")
    except MlhwError as error:
        errors.show(str(error))  # as text, so with no link to this very page
    else:
        dataset_picker.select("data", entry.name)
        st.rerun()
