"""Read a file into a `Table`. Cells go into Arrow arrays a batch at a time, so no row stays a Python object."""

import re
import zlib
from array import array
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlhw.datasets import limits
from mlhw.datasets.spelling import is_word, name_key, shown, some, tidy
from mlhw.datasets.tables import arff, text_files, workbooks
from mlhw.datasets.tables.headers import find_layout, has_row_names
from mlhw.datasets.tables.numbers import Column
from mlhw.datasets.tables.table import Table
from mlhw.datasets.tables.text_files import SAMPLE_ROWS, Row
from mlhw.errors import InputError
from mlhw.units import counted

BATCH_CELLS = 200_000
_TOTAL = re.compile(r"((grand |sub)?totale?s?( general)?|sum|suma|summe|gesamt|average|promedio):?", re.IGNORECASE)


def read_table(path: Path | str, expect: Collection[str] = ()) -> Table:
    """Read a CSV, TSV, ARFF, Excel or Parquet file. Names in `expect` help to find the header; none is required."""
    path, expected = Path(path), {name_key(name) for name in expect}
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a file. Give a CSV, TSV, Excel or Parquet file.")
        with path.open("rb") as stream:
            start = stream.read(4)
        text_files.check_size(path, path.stat().st_size)
        if start == b"PAR1":
            return _from_parquet(path)
        if start == b"\xd0\xcf\x11\xe0":
            raise InputError(f"{path.name} is an old or password-protected workbook. Save it as plain .xlsx or CSV.")
        notes: list[str] = []
        if start == b"PK\x03\x04":
            return _from_rows(path, workbooks.rows(path, expected, notes), expected, notes, None)
        encoding = text_files.encoding_of(path, notes)
        if arff.is_arff(path, encoding):
            return _from_arff(path, encoding, notes)
        separator = text_files.separator_of(path, encoding)
        try:
            rows = text_files.rows(path, encoding, separator, strict=True)
            return _from_rows(path, rows, expected, list(notes), separator)
        except text_files.LooseQuotesError:
            rows = text_files.rows(path, encoding, separator, strict=False)
            return _from_rows(path, rows, expected, notes, separator)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None


def _from_rows(
    path: Path, rows: Iterator[Row], expect: Collection[str], notes: list[str], separator: str | None
) -> Table:
    filled = (row for row in rows if any(map(str.strip, row.cells)))
    head: list[Row] = []
    for row in islice(filled, SAMPLE_ROWS):
        _check_shape(path, 1, len(row.cells))
        cells = [tidy(cell) for cell in row.cells]
        if any(cells):
            head.append(Row(row.line, cells))
        if len(head) >= 10 and len(head) * len(cells) > BATCH_CELLS / 4:
            break
    if not head:
        raise InputError(f"{path.name} is empty. Export it again.")
    width = max(len(row.cells) for row in head)
    header, first = find_layout([_padded(row.cells, width) for row in head], expect)
    if header is None:
        names, above, below = [], head[:first], []
        notes.append("The table has no header, so its columns are called column 1, column 2 and so on.")
    else:
        names, above, below = head[header].cells, head[:header], head[header + 1 : first]
        if separator and has_row_names(names, [row.cells for row in head[first:]]):
            names = ["row", *names]
            notes.append('The header is one cell short, so the first column was read as the rows\' names, "row".')
        width = len(names) if separator else width
    for place, skipped in (("above", above), ("below", below)):
        if skipped:
            start = next(cell for cell in skipped[0].cells if cell)
            notes.append(f"Skipped {counted(len(skipped), 'line')} {place} the header, starting with {shown(start)}.")
    columns, lines = _pack(path, chain(head[first:], filled), names, width, notes, separator)
    n_rows = len(lines) - _count_footer(columns, lines, notes)
    named = _named(_padded(names, width), [column[:n_rows] for column in columns], notes)
    return Table(path.name, named, np.array(lines[:n_rows], dtype=np.int64), tuple(notes), separator)


def _from_arff(path: Path, encoding: str, notes: list[str]) -> Table:
    names, rows = arff.read(path, encoding)
    names = [tidy(name) for name in names]
    _check_shape(path, 1, len(names))
    columns, lines = _pack(path, rows, names, len(names), notes, ",")
    return Table(path.name, _named(names, columns, notes), np.array(lines, dtype=np.int64), tuple(notes), ",")


def _padded(cells: list[str], width: int) -> list[str]:
    return cells + [""] * (width - len(cells))


def _pack(
    path: Path, rows: Iterable[Row], names: list[str], width: int, notes: list[str], separator: str | None
) -> tuple[list[Column], Sequence[int]]:
    """The rows as Arrow columns of tidied text, and each row's line."""
    chunks: list[list[Column]] = [[] for _ in range(width)]
    lines, short = array("q"), array("q")
    batch: list[str] = []
    n_repeats = 0

    def flush() -> None:
        _check_shape(path, len(lines), width)
        n_rows = len(batch) // width
        column_order = np.arange(len(batch)).reshape(-1, width).T.ravel()
        by_column = _tidied(pa.array(batch, pa.string())).take(column_order)
        for n, column in enumerate(chunks):
            column.append(by_column.slice(n * n_rows, n_rows))
        batch.clear()

    for line, cells in rows:
        if cells == names:
            n_repeats += 1
            continue
        if len(cells) > width:
            if any(map(str.strip, cells[width:])):
                fault = f"Line {line} of {path.name} has {len(cells)} cells, but the header has {width}."
                way_out = f"Put quotes round any cell that holds {separator!r}." if separator else "Name or clear them."
                raise InputError(f"{fault} {way_out}")
            cells = cells[:width]
        elif len(cells) < width:
            if separator and any(names[len(cells) :]) and len(cells) > 1:
                short.append(line)
            cells = _padded(cells, width)
        batch += cells
        lines.append(line)
        if len(batch) >= max(BATCH_CELLS, 100 * width):
            flush()
    flush()
    if short:
        notes.append(f"Filled up {counted(len(short), 'short line')} with empty cells, first line {short[0]}.")
    if n_repeats:
        notes.append(f"Skipped {counted(n_repeats, 'repeat')} of the header.")
    return [pa.chunked_array(column, pa.string()) for column in chunks], lines


def _tidied(cells: Column) -> Column:
    cells = pc.utf8_trim_whitespace(cells)
    odd = pc.match_substring_regex(cells, r"[^ -~]|  ")  # only these need `tidy`, which is slow
    if not pc.any(odd).as_py():
        return cells
    encoded = cells.filter(odd).dictionary_encode()
    mended = pa.array([tidy(cell) for cell in encoded.dictionary.to_pylist()], pa.string())
    return pc.replace_with_mask(cells, odd, mended.take(encoded.indices))


def _count_footer(columns: Sequence[Column], lines: Sequence[int], notes: list[str]) -> int:
    """How many of the last rows are totals or footnotes."""
    n_footer = 0
    while n_footer < min(10, len(lines) - 2):
        row = len(lines) - 1 - n_footer
        filled = [column for column in columns if column[row].as_py()]
        if filled:
            cell, above = filled[0][row].as_py(), filled[0][:row]
            alone = len(filled) == 1 and len(columns) > 2 and is_word(cell) and (" " in cell or ":" in cell)
            if not (alone or _TOTAL.fullmatch(cell)) or pc.any(pc.equal(above, cell)).as_py():
                break
            notes.append(f"Skipped line {lines[row]}, {shown(cell)}, as a total or a footnote.")
        n_footer += 1
    return n_footer


def _named(names: Sequence[str], columns: Sequence[Column], notes: list[str]) -> dict[str, Column]:
    """Give each column a unique name, and drop those that have neither a name nor a value."""
    named: dict[str, Column] = {}
    seen: Counter[str] = Counter()
    for n, (given, column) in enumerate(zip(names, columns, strict=True), start=1):
        if given or not pa.types.is_string(column.type) or pc.any(pc.not_equal(column, "")).as_py():
            name = given or f"column {n}"
            seen[name] += 1
            while name in named:
                name = f"{name} (column {n})"
            named[name] = column
    if repeated := [name for name, n in seen.items() if n > 1]:
        notes.append(f"More than one column is called {some(repeated)}; the later ones carry their number.")
    return named


def _from_parquet(path: Path) -> Table:
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path) as file:
            about = file.metadata
            _check_shape(path, about.num_rows, about.num_columns)
            text_files.check_size(path, sum(about.row_group(n).total_byte_size for n in range(about.num_row_groups)))
            stored = file.read()
        stored.validate(full=True)
    except (pa.ArrowException, UnicodeError) as error:
        raise InputError(f"{path.name} is not a readable Parquet file ({error}). Export it again.") from None
    names, columns, nested = [], [], []
    for name, column in zip(stored.column_names, stored.columns, strict=True):
        try:
            if pa.types.is_decimal(column.type):  # as text, 1.500 could pass for fifteen hundred
                column = pc.cast(pc.cast(column, pa.string()), pa.float64())
            elif not pa.types.is_integer(column.type) and not pa.types.is_floating(column.type):
                text = pc.fill_null(pc.cast(column, pa.string()), "")
                column = pa.chunked_array([_tidied(chunk) for chunk in text.chunks], pa.string())
        except pa.ArrowException:
            nested.append(name)
        else:
            names.append(tidy(name))
            columns.append(column)
    notes = [f"Left out {some(nested)}: lists, records or bytes."] if nested else []
    return Table(path.name, _named(names, columns, notes), np.arange(1, stored.num_rows + 1), tuple(notes))


def _check_shape(path: Path, n_rows: int, n_columns: int) -> None:
    if n_columns > limits.MAX_COLUMNS:
        raise InputError(f"{path.name} has {n_columns:,} columns, and the limit is {limits.MAX_COLUMNS:,}.")
    if n_rows * n_columns > limits.MAX_CELLS:
        raise InputError(f"{path.name} has over {limits.MAX_CELLS:,} cells, the limit. Use a sample of its rows.")
