"""What was understood of a dataset: its pictures, classes and features, and what was dropped."""

from math import ceil
from typing import Any

import streamlit as st
from numpy.typing import NDArray

from mlhw.lab import data
from mlhw.safe_text import for_markdown
from mlhw.workloads.dataset_info import DatasetInfo

PICTURE_PX = 72
MOST_NAMED = 12
ROW_PX = 32


def show_briefly(dataset: str, found: data.Inspection) -> None:
    _pictures(dataset, found.info, most=5)
    info = found.info
    classes = [f"{name} ({n:,})" for name, n in zip(info.classes, info.class_counts, strict=True)]
    for label, names in (("Classes", classes), ("Features", [feature.name for feature in found.features])):
        if names:
            more = f" and {len(names) - MOST_NAMED:,} more" if len(names) > MOST_NAMED else ""
            st.markdown(f"**{label}:** {for_markdown(', '.join(names[:MOST_NAMED]))}{more}")
    _notes(info)


def show(dataset: str, found: data.Inspection) -> None:
    info = found.info
    _notes(info)
    _pictures(dataset, info, most=10)
    left, right = st.columns(2)
    bar = st.column_config.ProgressColumn(format="localized", min_value=0, max_value=max(info.class_counts))
    left.dataframe(
        {"Class": info.classes, "Samples": info.class_counts},
        column_config={"Samples": bar},
        hide_index=True,
        row_height=ROW_PX,
        alt="Each class, with its number of samples",
    )
    if found.features:
        right.dataframe(
            {
                "Feature": [feature.name for feature in found.features],
                "Read as": [f"{f.categories} categories" if f.categories else "Number" for f in found.features],
                "Empty cells": [feature.gaps for feature in found.features],
            },
            hide_index=True,
            row_height=ROW_PX,
            alt="Each column that the model sees, and how it was read",
        )
    split = (
        "It has a test part of its own." if found.has_test_part else "The seed picks a quarter of each class to test."
    )
    st.caption(f"{split} Fingerprint `{info.fingerprint}`: it is the same wherever the content is the same.")


def _notes(info: DatasetInfo) -> None:
    notes = list(info.warnings)
    if info.streamed:
        notes.append("It is too large to hold in memory, and streams from disk.")
    if notes:
        st.info("\n\n".join(map(for_markdown, notes)), icon=":material/info:")


def _pictures(dataset: str, info: DatasetInfo, most: int) -> None:
    if info.kind == "image" and data.is_ready(dataset):
        with st.container(horizontal=True):
            for label, pixels in _samples(dataset, info.fingerprint, most):
                st.image(
                    pixels, caption=for_markdown(label), width=PICTURE_PX, output_format="PNG", alt=f"Sample of {label}"
                )


@st.cache_data(max_entries=20, show_spinner=False)
def _samples(dataset: str, fingerprint: str | None, most: int) -> list[tuple[str, NDArray[Any]]]:
    """Labelled pictures, enlarged by whole pixels, since a browser would blur an 8×8 digit."""
    samples = []
    for label, pixels in data.sample_images(dataset, most):
        factor = ceil(PICTURE_PX / max(pixels.shape[:2]))
        samples.append((label, pixels.repeat(factor, axis=0).repeat(factor, axis=1)))
    return samples
