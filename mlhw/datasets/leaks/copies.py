"""Find samples that are copies of each other, and keep them from standing on both sides of the split."""

import hashlib
import os
from collections.abc import Iterator
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from mlhw.datasets import splitting
from mlhw.datasets.leaks import lookalikes, repeats
from mlhw.datasets.prepared import MOMENTS, ORIGINALS, SAMPLES, TARGETS, Prepared, cautioned, spread_of
from mlhw.datasets.records import Array, fingerprint
from mlhw.datasets.summary import sample_noun
from mlhw.units import counted

MOST_VERSIONS = 5  # of one picture, on average


def keep_apart(folder: Path, prepared: Prepared) -> Prepared:
    """See that no test sample is a copy of a training sample. Returns the record with true counts and notes."""
    exact = _exact_originals(folder, prepared)
    originals = _with_lookalikes(folder, prepared, exact)
    if not prepared.inspection.has_test_part:
        n_alike = len(repeats.firsts(exact)) - len(repeats.firsts(originals))
        return _split_by_original(folder, prepared, originals, n_alike)
    info = prepared.inspection.info
    if n_alike := int(np.sum((originals < info.n_train) & (exact >= info.n_train))):
        prepared = _cautioned(
            prepared,
            f"Found {counted(n_alike, 'test image')} looking the same as a training image. If they are copies, the "
            "score will be too good: remove them, or give the images without parts, so that mlhw splits them.",
        )
    return _without_copies_in_test(folder, prepared, exact)


def _exact_originals(folder: Path, prepared: Prepared) -> Array:
    """For each sample, the position of the first that equals it."""
    if prepared.inspection.info.kind == "tabular":
        found = repeats.originals_of_rows(_chunks(folder, prepared))
    else:
        digests = (hashlib.sha256(image).digest()[:8] for chunk in _chunks(folder, prepared) for image in chunk)
        found = repeats.originals_of(np.frombuffer(b"".join(digests), np.uint64))
    return np.arange(prepared.inspection.info.n_samples) if found is None else found


def _with_lookalikes(folder: Path, prepared: Prepared, exact: Array) -> Array:
    shape = prepared.sample_shape
    if prepared.dtype != "uint8" or min(shape[1:]) < lookalikes.SMALLEST_PX:
        return exact
    with (folder / SAMPLES).open("rb") as file:

        def image(position: int) -> Array:
            file.seek(position * prod(shape))
            return np.frombuffer(file.read(prod(shape)), np.uint8).reshape(shape)

        originals = lookalikes.originals_of(_chunks(folder, prepared), image, exact)
    # Where most images are alike, as plain shapes or the frames of a slow film are, likeness shows no copy.
    return originals if len(repeats.firsts(originals)) >= len(repeats.firsts(exact)) / MOST_VERSIONS else exact


def _chunks(folder: Path, prepared: Prepared) -> Iterator[Array]:
    """The samples, some at a time. Plain reads, since pages of a mapped file would count as this process's memory."""
    width = prod(prepared.sample_shape)
    step = max(1, repeats.CHUNK_VALUES // width)
    with (folder / SAMPLES).open("rb") as file:
        while len(chunk := np.fromfile(file, prepared.dtype, step * width)):
            yield chunk.reshape(-1, *prepared.sample_shape)


def _split_by_original(folder: Path, prepared: Prepared, originals: Array, n_alike: int = 0) -> Prepared:
    info, noun = prepared.inspection.info, sample_noun(prepared.inspection.info)
    n_copies = len(originals) - len(repeats.firsts(originals))
    if n_copies == 0:
        return prepared
    strata = splitting.strata(np.load(folder / TARGETS))
    found = f"Found {counted(n_copies, f'repeated {noun}')}"
    if n_alike:
        found += f", {n_alike:,} of them alike but not equal"
    train, test = splitting.keeping_together(strata, originals, seed=0)
    n_different = np.bincount(strata[repeats.firsts(originals)], minlength=strata.max() + 1)
    if not len(test) or np.mean(n_different < 2) >= 0.5:
        note = (
            f"{found}, and too few different ones to keep any apart for testing. The score will show only "
            f"what was memorised: add different {noun}s."
        )
        return _cautioned(prepared, note)
    np.save(folder / ORIGINALS, originals)
    note = f"{found}. Copies stay on one side of the split, so that no test {noun} was trained on."
    resplit = fingerprint(info.fingerprint or "", "copies together")
    return _changed(prepared, note, n_train=len(train), n_test=len(test), fingerprint=resplit).but(has_copies=True)


def _without_copies_in_test(folder: Path, prepared: Prepared, originals: Array) -> Prepared:
    info, noun = prepared.inspection.info, sample_noun(prepared.inspection.info)
    kept = (np.arange(info.n_samples) < info.n_train) | (originals >= info.n_train)
    n_kept = int(kept.sum())
    if n_kept == info.n_samples:
        return prepared
    y = np.load(folder / TARGETS)[kept]
    n_test = n_kept - info.n_train
    note = f"Left out {counted(info.n_samples - n_kept, f'test {noun}')} that the training part also holds."
    if n_test == 0:
        n_test = splitting.n_held_out(y)
        if n_test == 0:
            return _cautioned(prepared, f"Every test {noun} is also a training {noun}, so the score means nothing.")
        note = f"Every test {noun} is also a training {noun}, so a quarter of the training part is tested instead."
    _keep_only(folder, prepared, kept)
    counts = () if info.is_regression else np.bincount(y, minlength=len(info.classes)).tolist()
    smaller = _changed(
        prepared,
        note,
        n_train=n_kept - n_test,
        n_test=n_test,
        class_counts=counts,
        fingerprint=fingerprint(info.fingerprint or "", kept),
    )
    if info.is_regression:
        smaller = smaller.but(inspection=smaller.inspection.but(spread=spread_of(y)))
    if n_kept > info.n_train:
        return smaller
    unsplit = smaller.but(inspection=smaller.inspection.but(has_test_part=False))
    return _split_by_original(folder, unsplit, originals[kept])


def _keep_only(folder: Path, prepared: Prepared, kept: Array) -> None:
    """Remove the other samples from the cached arrays, in place."""
    size = prod(prepared.sample_shape) * np.dtype(prepared.dtype).itemsize
    first_gap = int(np.argmin(kept))
    with (folder / SAMPLES).open("r+b") as file:
        for place, position in enumerate(np.flatnonzero(kept)[first_gap:].tolist(), start=first_gap):
            file.seek(position * size)
            sample = file.read(size)
            file.seek(place * size)
            file.write(sample)
    os.truncate(folder / SAMPLES, int(kept.sum()) * size)
    for name in (TARGETS, MOMENTS):
        if (folder / name).exists():
            np.save(folder / name, np.load(folder / name)[kept])


def _changed(prepared: Prepared, note: str, **changes: Any) -> Prepared:
    info = prepared.inspection.info
    info = info.but(warnings=(*info.warnings, note), **changes)
    return prepared.but(inspection=prepared.inspection.but(info=info))


def _cautioned(prepared: Prepared, caution: str) -> Prepared:
    return prepared.but(inspection=cautioned(prepared.inspection, [caution]))
