"""Data: bring your own, see what was understood of it, and get the built-in datasets."""

import streamlit as st

from mlhw.lab import data
from mlhw.safe_text import for_markdown
from ui.auth import access
from ui.common import dataset_details, dataset_picker, errors, links
from ui.common.plain_text import paragraph
from ui.common.progress import progress_bar

st.title("Data")
entries = {entry.name: entry for entry in data.list_datasets()}
with st.container(width=640):
    chosen = dataset_picker.pick("data")

if chosen:
    dataset, found = chosen
    entry = entries.get(dataset)
    st.subheader(for_markdown(entry.title if entry else found.info.name), anchor=False)
    paragraph(data.headline(found.info))
    with st.container(horizontal=True):
        if st.button("Train on this", type="primary", icon=":material/play_arrow:"):
            links.go("train", dataset=dataset, **({"target": found.target} if found.target else {}))
        if entry is None:
            with st.popover("Keep in the list"), st.form("keep", border=False):
                name = st.text_input("Name", placeholder="my-photos", help="The files stay where they are.")
                if st.form_submit_button("Keep"):
                    with errors.shown():
                        kept = data.add_dataset(name.strip(), dataset, target=found.target)
                        dataset_picker.select("data", kept.name)
                        st.rerun()
    dataset_details.show(dataset, found)

if own := [entry for entry in entries.values() if entry.origin != "built-in"]:
    st.subheader("Your datasets", anchor=False)
    for entry in own:
        with st.container(border=True, horizontal=True, vertical_alignment="center"):
            st.markdown(f"**{for_markdown(entry.title)}**  \n{for_markdown(entry.about)}", width="stretch")
            if not entry.ready:
                st.badge("Missing", color="orange")
            with st.popover("Remove", key=f"remove-{entry.name}"):
                effect = "The uploaded copy is deleted." if entry.origin == "uploaded" else "Its files are left alone."
                st.write(f"{effect} Runs keep their results, but cannot be run again.")
                if st.button("Remove it", key=f"confirm-{entry.name}"):
                    data.remove_dataset(entry.name)
                    st.rerun()

st.subheader("Built-in datasets", anchor=False)
for entry in entries.values():
    if entry.origin != "built-in":
        continue
    with st.container(border=True):
        with st.container(horizontal=True, vertical_alignment="center"):
            st.markdown(f"**{entry.title}**  \n{entry.about}", width="stretch")
            if entry.ready:
                st.badge("Ready", icon=":material/check:", color="green")
                continue
            download = st.button(f"Download ({entry.download_mb} MB)", key=f"fetch-{entry.name}")
            with st.popover("Add a copy", key=f"copy-{entry.name}"), st.form(f"add-{entry.name}", border=False):
                typed = st.text_input(f"File or folder with {entry.title}", help="The published files, packed or not.")
                add = st.form_submit_button("Add")
        if download or (add and typed.strip()):
            with errors.shown(), progress_bar() as progress:
                if download:
                    data.fetch_dataset(entry.name, progress=progress)
                else:
                    data.add_dataset(entry.name, access.allowed_path(typed))
                dataset_picker.select("data", entry.name)
                st.rerun()
