"""Data: bring your own, see what was understood of it, and get the built-in datasets."""

from typing import Any

import streamlit as st

from mlhw.lab import data
from mlhw.safe_text import for_markdown
from ui.common import dataset_details, dataset_picker, links
from ui.common.plain_text import paragraph
from ui.data import adding

st.title("Data")
entries = {entry.name: entry for entry in data.list_datasets()}
with st.container(width=640):
    chosen = dataset_picker.pick("data", with_ignore=True)

if chosen:
    dataset, found = chosen
    entry, ignore = entries.get(dataset), dataset_picker.ignored("data", dataset)
    st.subheader(for_markdown(entry.title if entry else found.info.name), anchor=False)
    paragraph(data.headline(found.info))
    with st.container(horizontal=True):
        if st.button("Train on this", type="primary", icon=":material/play_arrow:"):
            query: dict[str, Any] = {"dataset": dataset, "target": found.target, "ignore": list(ignore)}
            links.go("train", **{name: value for name, value in query.items() if value})
        if entry is None:
            adding.keep_in_list(dataset, found.target, ignore)
    if entry and entry.origin == "built-in" and not entry.ready:
        adding.offer_files(entry, unfolded=True)
    dataset_details.show(dataset, found, ignore)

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
        if not entry.ready and not (chosen and chosen[0] == entry.name):
            adding.offer_files(entry)
