"""Read the tables that lie beside images, and match their rows to the images that they name."""

import re
import tempfile
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mlhw.datasets import limits
from mlhw.datasets.images import decoding, label_columns, parts
from mlhw.datasets.images.file_trees import TABLE_SUFFIXES, File
from mlhw.datasets.images.label_columns import Choice
from mlhw.datasets.images.parts import Located, Part
from mlhw.datasets.labels import Labels
from mlhw.datasets.prepared import Wanted
from mlhw.datasets.spelling import name_key, shown, some, tidy
from mlhw.datasets.tables import Table, read_table
from mlhw.errors import InputError
from mlhw.units import counted

_AMBIGUOUS = -1
_DEPTH = 3  # of the end of a path that is compared
_ORDER: tuple[Part | None, ...] = ("train", None, "validation", "test", "unlabelled")


class Listing(NamedTuple):
    """What one table says of the images, each known by its position."""

    file: File
    part: Part | None
    header: tuple[str, ...]
    targets: tuple[str, ...]
    choice: Choice | None
    labels: dict[int, str]
    parts: dict[int, Part]
    notes: list[str]  # that matter if it is used

    @property
    def is_of_labels(self) -> bool:
        """Whether its name or its columns say that it holds labels, rather than other facts about the images."""
        return self.choice is not None and (self.choice.evident or "label" in self.file.stem.lower())


class _Index:
    """Finds the image that a cell names: with or without its suffix, its folders or leading zeros."""

    def __init__(self, images: Sequence[Located]) -> None:
        self._by_part: dict[Part | None, dict[str, int]] = defaultdict(dict)
        for position, image in enumerate(images):
            known = self._by_part[image.part]
            for name in _keys(image.file.name):
                known[name] = _AMBIGUOUS if name in known else position
        self._order = [part for part in _ORDER if part in self._by_part]
        first = self._by_part[self._order[0]]
        # Where train/ and test/ both count from 1, a bare number means the first of them.
        self._clashing = {part for part in self._order[1:] if not first.keys().isdisjoint(self._by_part[part])}

    def find(self, cell: str, part: Part | None) -> int | None:
        own = part is not None and part in self._by_part
        order = [other for other in (part, None) if other in self._by_part] if own else self._order
        if own and part == "train":  # train.csv may also list what was moved to val/ later
            order, own = self._order, False
        for name in _keys(cell):
            for other in order:
                if other in self._clashing and not own and "/" not in name:
                    continue
                if (position := self._by_part[other].get(name)) is not None:
                    return None if position == _AMBIGUOUS else position
        return None


def _keys(path: str) -> list[str]:
    """The ends of a path by which it may be known, the most exact first."""
    *folders, name = path.casefold().replace("\\", "/").split("/")
    stem, dot, suffix = name.rpartition(".")
    names = [name, stem] if dot + suffix in decoding.SUFFIXES else [name]
    if (number := re.fullmatch(r"0*(\d+)(\.0)?", names[-1])) and number[1] != names[-1]:
        names.append(number[1])  # a spreadsheet drops leading zeros
    starts = range(max(0, len(folders) + 1 - _DEPTH), len(folders) + 1)
    return ["/".join([*folders[start:], name]) for start in starts for name in names]


def read(
    files: Sequence[File], images: Sequence[Located], wanted: Wanted, folder: Path, notes: list[str]
) -> list[Listing]:
    """The tables among `files` that name some of the images. `folder` takes a copy of each while it is read."""
    tables = _candidates(files, images, notes)
    if not tables:
        return []
    index, listings = _Index(images), []
    n_wrappers = parts.count_wrappers({image.file.folder for image in images} | {file.folder for file in tables})
    for file in tables:
        try:
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                table = read_table(file.copy_into(Path(scratch)))
            listing = _listing(file, table, parts.part_of_table(file, n_wrappers), index, wanted)
        except InputError as error:
            if file.suffix != ".txt":  # which is usually prose
                notes.append(f"Could not read {shown(file.name)} for labels: {error}")
        else:
            if listing:
                listings.append(listing)
            elif file.suffix != ".txt":
                notes.append(f"No column of {shown(file.name)} names the images' files.")
    return listings


def advice(table: Table) -> str | None:
    """What to tell someone who gave a table of labels in the place of the folder that it lies in."""
    for name, column in table.columns.items():
        if table.n_rows and str(column[0].as_py()).lower().endswith(tuple(decoding.SUFFIXES)):
            return (
                f"{shown(name)} names image files. To learn from those, give the folder that has them and {table.name}."
            )
    return None


def _candidates(files: Sequence[File], images: Sequence[Located], notes: list[str]) -> list[File]:
    tables = [file for file in files if file.suffix in TABLE_SUFFIXES]
    stems = {image.file.stem for image in images} if tables else set()
    tables = [file for file in tables if file.suffix != ".txt" or file.stem not in stems]  # not one image's boxes
    if sheets := [file.name for file in tables if file.is_submission]:
        notes.append(f"Took no labels from {some(sheets, 3)}: a submission holds placeholders or predictions.")
    tables = [file for file in tables if not file.is_submission]
    if large := [file.name for file in tables if file.n_bytes > limits.MAX_LABEL_TABLE_BYTES]:
        limit = f"{limits.MAX_LABEL_TABLE_BYTES // 2**20} MiB"
        notes.append(f"Did not read {some(large, 3)}: the limit for a table of labels is {limit}.")
    tables = [file for file in tables if file.n_bytes <= limits.MAX_LABEL_TABLE_BYTES]
    if len(tables) > limits.MAX_LABEL_TABLES:
        notes.append(f"Looked for labels in {limits.MAX_LABEL_TABLES} of {len(tables):,} tables, the outermost.")
    return sorted(tables, key=lambda file: (len(file.parts), file.suffix == ".txt"))[: limits.MAX_LABEL_TABLES]


def _listing(file: File, table: Table, part: Part | None, index: _Index, wanted: Wanted) -> Listing | None:
    id_column = _id_column(table, index, part)
    if id_column is None:
        return None
    if index.find(id_column, part) is not None and not id_column.isdecimal():
        id_column = f"column {table.header.index(id_column) + 1}"
        table = _with_header_as_row(table)
    ignored = {table.find(name) for name in wanted.ignore}
    names = [name for name in table.header if name != id_column and name not in ignored]
    asked = table.find(wanted.target) if wanted.target else None
    row_parts = [part] * table.n_rows
    if found := label_columns.part_column(table, [name for name in names if name != asked]):
        names.remove(found[0])
        row_parts = found[1]
    cells = table.text(id_column)
    positions = [index.find(cell, row_part) for cell, row_part in zip(cells, row_parts, strict=True)]
    targets = label_columns.possible_targets(table, names)
    choice = label_columns.choose(table, names, targets, wanted)
    notes = [f"{file.parts[-1]}: {note}" for note in table.notes]
    if missing := [cell for cell, position in zip(cells, positions, strict=True) if position is None]:
        rows = counted(len(missing), "row")
        notes.append(f"Found no single image for {rows} of {shown(file.name)}: {some(missing, 3)}.")
    labels = _labels(positions, choice, file, notes) if choice else {}
    in_parts = {at: said for at, said in zip(positions, row_parts, strict=True) if at is not None and said}
    return Listing(file, part, table.header, tuple(targets), choice, labels, in_parts, notes)


def _id_column(table: Table, index: _Index, part: Part | None) -> str | None:
    """The column that names the most images, judged by a sample of the rows."""
    rows = np.unique(np.linspace(0, table.n_rows - 1, min(table.n_rows, 500)).astype(np.int64))
    matches, with_suffix = Counter[str](), set()
    for name in table.header[:100]:
        cells = [str(cell) for cell in table.columns[name].take(rows).to_pylist()]
        found = {index.find(cell, part) for cell in cells} - {None}
        # Labels 0 and 1 name 0.jpg and 1.jpg by chance.
        if found and (len(set(cells)) > len(cells) / 2 or not all(cell.isdecimal() for cell in cells)):
            matches[name] = len(found)
        if any(cell.lower().endswith(tuple(decoding.SUFFIXES)) for cell in cells):
            with_suffix.add(name)

    def rank(name: str) -> tuple[bool, bool, bool, int]:
        """A column of row numbers matches numbered files as well as the true one does."""
        words = name_key(name)
        of_files = re.search("file|image|img|path|photo", words) is not None
        return name in with_suffix, of_files, re.search("id$|name$", words) is not None, matches[name]

    most = max(matches.values(), default=0)
    return max((name for name, n in matches.items() if n >= most / 2), key=rank, default=None)


def _with_header_as_row(table: Table) -> Table:
    """The table without a header, where its first row of words was taken for one."""
    columns = {
        f"column {n}": pa.chunked_array([[re.sub(r" \(column \d+\)$", "", name), *table.text(name)]], pa.string())
        for n, name in enumerate(table.header, start=1)
    }
    return replace(table, columns=columns, lines=np.concatenate([table.lines[:1] - 1, table.lines]))


def _labels(positions: Sequence[int | None], choice: Choice, file: File, notes: list[str]) -> dict[int, str]:
    """Each image's label as text. One whose rows disagree has none."""
    values = choice.values
    labels: dict[int, str] = {}
    disputed = set()
    for position, y, known in zip(positions, values.y.tolist(), values.known.tolist(), strict=True):
        if position is not None and known:
            label = tidy(values.classes[y]) if isinstance(values, Labels) else f"{y + 0:.15g}"
            if labels.setdefault(position, label) != label:
                disputed.add(position)
    if disputed:
        notes.append(
            f"{shown(file.name)} gives {counted(len(disputed), 'image')} several labels, which counts as none."
        )
    notes += choice.notes
    if isinstance(values, Labels) and values.merged:
        notes.append(f"Took the labels {some(values.merged)} for other spellings of their classes.")
    return {position: label for position, label in labels.items() if position not in disputed}
