"""Recognise images in a table, with a column for each pixel or all pixels in one cell, and take them out of it."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from math import isqrt
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlhw.datasets import disk, limits
from mlhw.datasets.records import Array
from mlhw.datasets.spelling import name_key, shown
from mlhw.datasets.tables import Table
from mlhw.datasets.tables.numbers import Column
from mlhw.errors import InputError

LEAST_NAMED, LEAST_UNNAMED = 16, 64  # pixels, with and without a name that says so
SAMPLE_ROWS = 500
_NUMBERED = re.compile(r"(\D*?)_?(\d{1,9})(?:[x_.,](\d{1,9}))?")
_PIXEL = re.compile(r"(^|[_.])(p[ií]xel(s|es)?|pix|px|pxl)\.?$")
_IMAGE = re.compile(r"p[ií]xel|^(image|img|picture)s?(_data)?$")
_NO_NAME = ("", "column")
_BETWEEN = r"[\s,;\[\]()]+"
_NUMBERS = r"^(-?\d+(\.\d*)?([eE][-+]?\d+)?( |$))+$"


class Pixels(NamedTuple):
    images: Array  # NCHW, as bytes where they fit and as float32 otherwise
    rows: Array  # of the table that they came from
    columns: Sequence[str]
    note: str


def find(table: Table, spared: Collection[str | None], notes: list[str]) -> Pixels | None:
    """The table's images, or None if it is an ordinary one. The `spared` columns are never pixels."""
    if table.n_rows == 0:
        return None
    names = [name for name in table.header if name not in spared]
    return _in_columns(table, names, notes) or _in_one_cell(table, names)


def _in_columns(table: Table, names: Sequence[str], notes: list[str]) -> Pixels | None:
    series: dict[tuple[str, bool], dict[str, tuple[int, ...]]] = defaultdict(dict)
    for name in names:
        if match := _NUMBERED.fullmatch(name_key(name)):
            series[match[1], match[3] is not None][name] = tuple(int(n) for n in match.groups()[1:] if n)
    if not series:
        return None
    (prefix, is_grid), places = max(series.items(), key=lambda item: len(item[1]))
    named = bool(_PIXEL.search(prefix)) or (prefix == "" and all("x" in name.lower() for name in places))
    if len(places) < (LEAST_NAMED if named else LEAST_UNNAMED):
        return None
    columns = sorted(places, key=places.__getitem__)
    if prefix == "column":
        columns = _without_label(table, columns)
    span = f"the columns {shown(columns[0])} to {shown(columns[-1])}"
    shape = _grid_shape(list(places.values())) if is_grid else _square_shape(len(columns))
    if shape is None:
        if named:
            notes.append(f"Read {span} as a table: {len(columns):,} pixels make no square image, grey or colour.")
        return None
    if not named:
        sample, _ = _values(table, columns, SAMPLE_ROWS)
        if len(columns) == len(table.header) or not _look_like_pixels(sample, shape, nameless=prefix in _NO_NAME):
            return None
    values, rows = _values(table, columns, table.n_rows)
    if len(rows) < 0.9 * table.n_rows:
        notes.append(f"Read {span} as a table and not as images, since many rows have a cell with no number.")
        return None
    images, how = _shaped(values, shape)
    return Pixels(images, rows, columns, f"Read {span} as {how}.")


def _without_label(table: Table, columns: list[str]) -> list[str]:
    """Of a table with no header, all but the first or the last column, if that leaves a square of pixels."""
    if _square_shape(len(columns)) or not _square_shape(len(columns) - 1):
        return columns

    def likeness(name: str) -> tuple[bool, float]:
        """Labels are words, or numbers that all recur. A corner's pixel is constant or has rare values."""
        counts = np.bincount(table.distinct(name)[1])
        return len(table.readings(name).unreadable) > 0, float(np.median(counts)) if len(counts) > 1 else 0

    return columns[1:] if likeness(columns[0]) > likeness(columns[-1]) else columns[:-1]


def _square_shape(n_values: int) -> tuple[int, int, int] | None:
    for channels in (1, 3):
        side = isqrt(n_values // channels)
        if channels * side * side == n_values:
            return channels, side, side
    return None


def _grid_shape(places: Sequence[tuple[int, ...]]) -> tuple[int, int, int] | None:
    height, width = (len(set(axis)) for axis in zip(*places, strict=True))
    return (1, height, width) if height * width == len(set(places)) == len(places) and min(height, width) > 3 else None


def _values(table: Table, columns: Sequence[str], most_rows: int) -> tuple[Array, Array]:
    """These columns in those of up to `most_rows` evenly spaced rows that have all their numbers, and which rows."""
    if table.n_rows > most_rows:
        rows = np.linspace(0, table.n_rows - 1, most_rows).astype(np.int64)
        sample = {name: table.columns[name].take(rows) for name in columns}
        table = Table(table.name, sample, table.lines[rows], separator=table.separator)
    found, whole = [], np.ones(table.n_rows, dtype=bool)
    for name in columns:
        try:
            values = table.settle(name, table.readings(name))
        except InputError:  # an ambiguous number, which the reader of ordinary tables explains
            values = np.full(table.n_rows, np.nan)
        usable = np.abs(values) <= np.finfo(np.float32).max
        whole &= usable
        found.append(_narrowed(np.where(usable, values, 0)))
    return np.column_stack(found)[whole], np.flatnonzero(whole)


def _narrowed(values: Array) -> Array:
    fits_bytes = not np.any(values % 1) and values.min(initial=0) >= 0 and values.max(initial=0) <= 255
    return values.astype(np.uint8 if fits_bytes else np.float32)


def _look_like_pixels(values: Array, shape: tuple[int, int, int], *, nameless: bool) -> bool:
    """Whether numbers that nothing calls pixels are in a pixel's range, and behave as an image's do."""
    if not len(values) or not (values.dtype == np.uint8 or np.abs(values).max() <= 1):
        return False
    if nameless and values.dtype == np.uint8 and np.median(values.max(axis=0)) >= 0.75 * 255:
        return True  # measurements do not all run up to the brightest byte and stop there
    planes = _shaped(values, shape)[0].mean(axis=1)
    planes -= planes.mean(axis=0)
    # A pixel resembles the one below it more than one half a row away. In a spectrum or a series it is the reverse.
    half = shape[2] // 2
    below = _correlation(planes[:, 1:], planes[:, :-1])
    beside = _correlation(planes[:, :, 1:], planes[:, :, :-1])
    return min(below, beside) > max(0, _correlation(planes[:, :, half:], planes[:, :, :-half])) + 0.2


def _correlation(a: Array, b: Array) -> float:
    return float((a * b).sum() / (np.sqrt((a * a).sum() * (b * b).sum()) or 1))


def _shaped(values: Array, shape: tuple[int, int, int]) -> tuple[Array, str]:
    """Rows of values as NCHW images, with a phrase for how. Of two orders of colours, the smoother is the true one."""
    channels, height, width = shape
    planar = values.reshape(-1, *shape)
    if channels == 1:
        return planar, f"grey images of {width}×{height} pixels, row by row"
    interleaved = values.reshape(-1, height, width, channels).transpose(0, 3, 1, 2)

    def roughness(images: Array) -> float:
        sample = images[:50].astype(np.float32)
        return float(sum(np.abs(np.diff(sample, axis=axis)).mean() for axis in (2, 3)))

    size = f"colour images of {width}×{height} pixels"
    if roughness(planar) < roughness(interleaved):
        return planar, f"{size}, one colour after another"
    return interleaved, f"{size}, with each pixel's three colours together"


def _in_one_cell(table: Table, names: Sequence[str]) -> Pixels | None:
    for name in names:
        column = table.columns[name]
        if not pa.types.is_string(column.type):
            continue
        if max(len(cell) for cell in column[:5].to_pylist()) < 2 * LEAST_NAMED - 1:
            continue
        named = bool(_IMAGE.search(name_key(name)))
        lengths = pc.list_value_length(_lists(column[:20])).fill_null(0).to_numpy()
        n_values = int(np.bincount(lengths).argmax())
        shape = _square_shape(n_values)
        if shape is None or n_values < (LEAST_NAMED if named else LEAST_UNNAMED):
            continue
        sample, _ = _unpacked(column[: max(20, min(SAMPLE_ROWS, disk.CHUNK_BYTES // 8 // n_values))], n_values)
        if not len(sample) or not (named or _look_like_pixels(sample, shape, nameless=True)):
            continue
        if table.n_rows * n_values > limits.MAX_PIXEL_VALUES:
            raise InputError(
                f"{table.name} holds {table.n_rows * n_values:,} pixel values, and the limit is "
                f"{limits.MAX_PIXEL_VALUES:,}. Use a sample of its rows, or a folder of images."
            )
        values, rows = _unpacked(column, n_values)
        images, how = _shaped(values, shape)
        return Pixels(images, rows, [name], f"Read the column {shown(name)} as {how}.")
    return None


def _lists(cells: Column) -> Column:
    """Each cell's numbers as a list of texts, or null where it holds anything else."""
    cells = cells.combine_chunks()
    if pc.any(pc.match_substring_regex(cells, r"[,;\[\]()]")).as_py():
        cells = pc.utf8_trim_whitespace(pc.replace_substring_regex(cells, _BETWEEN, " "))
    return pc.split_pattern(pc.if_else(pc.match_substring_regex(cells, _NUMBERS), cells, None), " ")


def _unpacked(column: Column, n_values: int) -> tuple[Array, Array]:
    """The cells that hold this many numbers, as the rows of an array, and their positions."""
    step = max(1, disk.CHUNK_BYTES // 8 // n_values)
    values, rows = [], []
    for start in range(0, len(column), step):
        lists = _lists(column[start : start + step])
        whole = np.flatnonzero(pc.list_value_length(lists).fill_null(0).to_numpy() == n_values)
        numbers = pc.cast(pc.list_flatten(lists.take(whole)), pa.float32()).to_numpy().reshape(-1, n_values)
        finite = np.isfinite(numbers).all(axis=1)
        values.append(_narrowed(numbers[finite]))
        rows.append(start + whole[finite])
    return np.concatenate(values), np.concatenate(rows)
