"""What was understood of a dataset: its pictures, classes and features, and what was dropped."""

from itertools import pairwise
from math import ceil, floor, log10
from typing import Any

import numpy as np
import streamlit as st
from numpy.typing import NDArray

from mlhw.lab import data
from mlhw.safe_text import for_markdown

PICTURE_PX = 72
MOST_NAMED = 12
ROW_PX = 32


def show_cautions(found: data.Inspection) -> None:
    """Show what may make the score too good."""
    if found.cautions:
        st.warning("\n\n".join(map(for_markdown, found.cautions)), icon=":material/warning:")


def show_briefly(dataset: str, found: data.Inspection, ignore: tuple[str, ...]) -> None:
    _pictures(dataset, found, ignore, most=5)
    if found.spread:
        st.markdown(f"**Values:** {data.value_range(found.spread)}")
    info = found.info
    classes = [f"{name} ({n:,})" for name, n in zip(info.classes, info.class_counts, strict=True)]
    for label, names in (("Classes", classes), ("Features", [feature.name for feature in found.features])):
        if names:
            more = f" and {len(names) - MOST_NAMED:,} more" if len(names) > MOST_NAMED else ""
            st.markdown(f"**{label}:** {for_markdown(', '.join(names[:MOST_NAMED]))}{more}")
    _notes(found)


def show(dataset: str, found: data.Inspection, ignore: tuple[str, ...]) -> None:
    info = found.info
    show_cautions(found)
    _notes(found)
    _pictures(dataset, found, ignore, most=10)
    left, right = st.columns(2)
    with left:
        _target(found)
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
    split = f"The seed picks a quarter of {'the samples' if info.is_regression else 'each class'} to test."
    if found.has_test_part:
        split = "It has a test part of its own."
    st.caption(f"{split} Fingerprint `{info.fingerprint}`: it is the same wherever the content is the same.")


def _target(found: data.Inspection) -> None:
    """Show how many samples there are of each class, or in each range of a quantity."""
    title, names, counts = "Class", list(found.info.classes), found.info.class_counts
    if spread := found.spread:
        edges = np.linspace(spread.least, spread.most, len(spread.counts) + 1)
        decimals = max(0, 1 - floor(log10(edges[1] - edges[0] or 1)))
        names = [f"{low:,.{decimals}f} to {high:,.{decimals}f}" for low, high in pairwise(edges)]
        title, counts = "Value", spread.counts
    bar = st.column_config.ProgressColumn(format="localized", min_value=0, max_value=max(counts))
    st.dataframe(
        {title: names, "Samples": counts},
        column_config={"Samples": bar},
        hide_index=True,
        row_height=ROW_PX,
        alt=f"Each {'range of the target' if spread else 'class'}, with its number of samples",
    )


def _notes(found: data.Inspection) -> None:
    info = found.info
    notes = [note for note in info.warnings if note not in found.cautions]
    if info.streamed:
        notes.append("It is too large to hold in memory, and streams from disk.")
    if notes:
        st.info("\n\n".join(map(for_markdown, notes)), icon=":material/info:")


def _pictures(dataset: str, found: data.Inspection, ignore: tuple[str, ...], most: int) -> None:
    info = found.info
    if info.kind == "image" and data.is_ready(dataset):
        with st.container(horizontal=True):
            for label, pixels in _samples(dataset, found.target, ignore, info.fingerprint, most):
                st.image(
                    pixels, caption=for_markdown(label), width=PICTURE_PX, output_format="PNG", alt=f"Sample of {label}"
                )


@st.cache_data(max_entries=20, show_spinner=False)
def _samples(
    dataset: str, target: str | None, ignore: tuple[str, ...], fingerprint: str | None, most: int
) -> list[tuple[str, NDArray[Any]]]:
    """Labelled pictures, enlarged by whole pixels, since a browser would blur an 8×8 digit."""
    samples = []
    for label, pixels in data.sample_images(dataset, most, target=target, ignore=ignore):
        factor = ceil(PICTURE_PX / max(pixels.shape[:2]))
        samples.append((label, pixels.repeat(factor, axis=0).repeat(factor, axis=1)))
    return samples
