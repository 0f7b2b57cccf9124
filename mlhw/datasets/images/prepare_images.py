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
from mlhw.datasets.images import class_folders, decoding
from mlhw.datasets.images.class_folders import Placed
from mlhw.datasets.images.decoding import Format, Header
from mlhw.datasets.images.file_trees import File
from mlhw.datasets.labels import Labels
from mlhw.datasets.prepared import Prepared
from mlhw.datasets.records import OnProgress
from mlhw.datasets.spelling import key, some, tidy
from mlhw.errors import InputError
from mlhw.units import counted

KEEP_SIDE = 256  # images of one size up to this stay as they are
DEFAULT_SIDE = 64
THREADS = min(8, os.cpu_count() or 1)


def prepare(name: str, files: list[File], side: int | None, folder: Path, progress: OnProgress) -> Prepared:
    notes: list[str] = []
    if others := [file.name for file in files if file.suffix not in decoding.SUFFIXES]:
        notes.append(f"Ignored {counted(len(others), 'file')} of other types: {some(others, 3)}.")
    placed = class_folders.place(name, [file for file in files if file.suffix in decoding.SUFFIXES], notes)
    placed = _without_untrained(placed, notes)
    _classes(name, placed)  # refuse before the slow part
    headers = []
    for done, image in enumerate(placed):
        if done % 256 == 0:
            progress("Checking images", done, len(placed))
        headers.append(decoding.header(image.file))
    readable = [image for image, header in zip(placed, headers, strict=True) if header]
    if not readable:
        raise InputError(f"None of the {counted(len(placed), 'image')} in {name} can be read. Copy them again.")
    wanted = _common_format([header for header in headers if header], side, notes)
    kept, checksum = _write(readable, wanted, folder, progress)
    if len(kept) < len(placed):
        good = {image.file.parts for image in kept}
        damaged = [image.file.name for image in placed if image.file.parts not in good]
        notes.append(f"Skipped {counted(len(damaged), 'damaged or empty image')}: {some(damaged, 20)}.")
    classes, n_own_test = _classes(name, kept), sum(image.is_test for image in kept)
    if n_own_test == len(kept):
        raise InputError(f"None of the training images in {name} can be read. Copy them again.")
    np.save(folder / prepared.TARGETS, classes.y)
    notes += labels.remarks(classes)
    inspection = prepared.inspection_of(name, classes, wanted.shape, n_own_test, [str(n_own_test), checksum], notes)
    return Prepared(inspection=inspection, dtype="uint8", sample_shape=wanted.shape)


def _without_untrained(placed: list[Placed], notes: list[str]) -> list[Placed]:
    trained = {key(label) for label in {image.label for image in placed if not image.is_test}}
    strangers = {label for label in {image.label for image in placed} if key(label) not in trained}
    if strangers:
        notes.append(f"Left out test classes that have no training images: {some(sorted(strangers))}.")
    return [image for image in placed if image.label not in strangers]


def _classes(name: str, placed: Sequence[Placed]) -> Labels:
    numbers = {label: n for n, label in enumerate(dict.fromkeys(image.label for image in placed))}
    positions = np.array([numbers[image.label] for image in placed], dtype=np.int64)
    classes = labels.from_words([tidy(label) for label in numbers], positions, no_value=frozenset())
    if reason := labels.why_not_classes(classes):
        raise InputError(f"{name} {reason}. Give each class a folder of images, as in cats/1.jpg and dogs/2.jpg.")
    return classes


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
