"""Prepare a folder or zip of images: decode each once, straight to disk, so memory does not grow with their number."""

import hashlib
import os
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from math import prod, sqrt
from pathlib import Path
from statistics import median

import numpy as np

from mlhw.datasets import disk, labels, prepared
from mlhw.datasets.images import decoding, layout, masks, nested_copies
from mlhw.datasets.images.decoding import Format, Header
from mlhw.datasets.images.file_trees import TABLE_SUFFIXES, File
from mlhw.datasets.images.layout import Layout, Placed
from mlhw.datasets.labels import Quantity, Target
from mlhw.datasets.prepared import Prepared, TargetError, Wanted
from mlhw.datasets.records import OnProgress
from mlhw.datasets.spelling import shown, some, tidy
from mlhw.errors import InputError
from mlhw.units import counted

KEEP_SIDE = 256  # images of one size up to this stay as they are
DEFAULT_SIDE = 64
THREADS = min(8, os.cpu_count() or 1)


def prepare(name: str, files: list[File], wanted: Wanted, folder: Path, progress: OnProgress) -> Prepared:
    notes: list[str] = []
    images = [file for file in files if file.suffix in decoding.SUFFIXES]
    samples = nested_copies.without_repeated_layouts(images, notes)
    samples = nested_copies.without_equal_folders(masks.without_masks(samples, notes), notes)
    found = layout.arrange(name, samples, files, wanted, folder, notes)
    notes += _other_files(files, images, found.tables)
    placed = found.placed
    _target(name, placed, found)  # refuse before the slow part
    headers = []
    for done, image in enumerate(placed):
        if done % 256 == 0:
            progress("Checking images", done, len(placed))
        headers.append(decoding.header(image.file))
    readable = [image for image, header in zip(placed, headers, strict=True) if header]
    if not readable:
        raise InputError(f"None of the {counted(len(placed), 'image')} in {name} can be read. Copy them again.")
    common = _common_format([header for header in headers if header], wanted.side, notes)
    kept, checksum = _write(readable, common, folder, progress)
    n_own_test = sum(image.is_test for image in kept)
    if n_own_test == len(kept):
        raise InputError(f"None of the training images in {name} can be read. Copy them again.")
    if n_own_test and found.test_note:
        notes.append(found.test_note)
    if len(kept) < len(placed):
        notes += _damaged(placed, kept, found)
    target = _target(name, kept, found)
    np.save(folder / prepared.TARGETS, target.known_y)
    notes += labels.remarks(target)
    inspection = prepared.inspection_of(name, target, common.shape, n_own_test, [str(n_own_test), checksum], notes)
    inspection = inspection.but(target=found.target, targets=found.targets)
    return Prepared(inspection=inspection, dtype="uint8", sample_shape=common.shape)


def _other_files(files: Sequence[File], images: Sequence[File], tables: Sequence[File]) -> list[str]:
    """Notes on the files that are neither images nor labels, and on folders that have only such pictures."""
    # A submission has a note of its own.
    used = {file.parts for file in files if file.suffix in TABLE_SUFFIXES and file.is_submission}
    used |= {file.parts for file in tables}
    others = [file for file in files if file.suffix not in decoding.SUFFIXES and file.parts not in used]
    if not others:
        return []
    notes = [f"Ignored {counted(len(others), 'file')} of other types: {some([file.name for file in others], 3)}."]
    with_images = {file.folder for file in images}
    lost = [file for file in others if file.suffix in decoding.UNREAD_SUFFIXES and file.folder not in with_images]
    if folders := sorted({"/".join(file.folder) for file in lost if file.folder}):
        notes.append(
            f"Nothing in {some(folders)} is used, since {lost[0].suffix} files are not read. If that is a class or a "
            "part, convert its files to PNG or JPEG."
        )
    return notes


def _damaged(placed: Sequence[Placed], kept: Sequence[Placed], found: Layout) -> list[str]:
    good = {image.file.parts for image in kept}
    damaged = [image.file.name for image in placed if image.file.parts not in good]
    notes = [f"Skipped {counted(len(damaged), 'damaged or empty image')}: {some(damaged, 20)}."]
    before, after = ({image.label for image in images if not image.is_test} for images in (placed, kept))
    if before != after and not found.is_quantity:
        notes.append(f"That leaves no training image of {some(sorted(before - after))}.")
    if placed[-1].is_test and not kept[-1].is_test:
        notes.append("That leaves no test image, so a quarter of the training images is tested.")
    return notes


def _target(name: str, placed: Sequence[Placed], found: Layout) -> Target:
    target: Target
    if found.is_quantity:
        target = Quantity(np.array([float(image.label) for image in placed]))
    else:
        numbers = {label: n for n, label in enumerate(dict.fromkeys(image.label for image in placed))}
        positions = np.array([numbers[image.label] for image in placed], dtype=np.int64)
        target = labels.from_words([tidy(label) for label in numbers], positions, no_value=frozenset())
    reason = labels.why_not_target(target)
    if reason and found.target:
        others = [column for column in found.targets if column != found.target]
        way_out = f"Choose another target: {some(others)}." if others else "Give each image one of a few classes."
        raise TargetError(f"The target {shown(found.target)} of {name} {reason}. {way_out}", others)
    if reason:
        raise InputError(f"{name} {reason}. {layout.WAYS_TO_LABEL}")
    return target


def _common_format(headers: Sequence[Header], side: int | None, notes: list[str]) -> Format:
    sizes = Counter(header.size for header in headers)
    (width, height), n_commonest = sizes.most_common(1)[0]
    if side is not None:
        width = height = side
    elif n_commonest <= len(headers) / 2 or max(width, height) > KEEP_SIDE:
        width = height = max(8, min(DEFAULT_SIDE, round(median(sqrt(prod(header.size)) for header in headers))))
    if side is None and sizes[width, height] < len(headers):
        resized = counted(len(headers) - sizes[width, height], "image")
        notes.append(f"Resized {resized} to {width}×{height} pixels. Set the image size for another.")
    n_grey = sum(header.grey for header in headers)
    if 0 < n_grey < len(headers):
        notes.append(f"Gave {counted(n_grey, 'grey image')} three channels, like the others.")
    peak = max(header.deep_peak for header in headers)
    # Cameras and scanners often keep 8 or 12 bits in a 16-bit file.
    white = next((white for white in (255, 4095, 65_535) if peak <= white), peak)
    return Format((1 if n_grey == len(headers) else 3, height, width), white)


def _write(placed: list[Placed], wanted: Format, folder: Path, progress: OnProgress) -> tuple[list[Placed], bytes]:
    """Decode the images into the cache folder. Returns those that could be decoded, and a checksum of their files."""
    channels, height, width = wanted.shape
    disk.need_room(folder, len(placed) * prod(wanted.shape), f"Decoding these images at {width}×{height}")
    kept, moments, checksum = [], [np.empty((0, 2, channels))], hashlib.sha256()
    step = max(THREADS, min(256, disk.CHUNK_BYTES // prod(wanted.shape)))
    # Small files spend their time in Python, where threads only get in each other's way.
    use_threads = median(image.file.n_bytes for image in placed) > 20_000
    with (folder / prepared.SAMPLES).open("wb") as file, ThreadPoolExecutor(THREADS) as pool:
        apply = pool.map if use_threads else map
        for start in range(0, len(placed), step):
            progress("Decoding images", start, len(placed))
            images, batch = placed[start : start + step], []
            results = apply(lambda image: decoding.decode(image.file, wanted), images)
            for image, result in zip(images, results, strict=True):
                if result:
                    pixels, digest = result
                    kept.append(image)
                    batch.append(pixels)
                    checksum.update(digest)
            if batch:
                stacked = np.stack(batch)
                file.write(stacked.tobytes())
                moments.append(prepared.moments(stacked))
    np.save(folder / prepared.MOMENTS, np.concatenate(moments))
    return kept, checksum.digest()
