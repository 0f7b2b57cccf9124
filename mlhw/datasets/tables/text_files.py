"""Read the rows of a delimited text file, plain or gzipped, and detect its separator."""

import codecs
import csv
import gzip
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple, cast

from mlhw import text
from mlhw.datasets import limits
from mlhw.datasets.spelling import looks_numeric
from mlhw.errors import InputError

SEPARATORS = "\t;|,"  # on a tie the comma loses, since it may be a decimal mark
SAMPLE_ROWS = 100


class Row(NamedTuple):
    line: int
    cells: list[str]


class LooseQuotesError(Exception):
    """The file breaks CSV's rules for quotes, and may still be readable with `strict=False`."""


def encoding_of(path: Path, notes: list[str]) -> str:
    """The file's encoding. The whole file is in memory for this call only; its rows are streamed afterwards."""
    with _open(path) as stream:  # seeking measures a gzipped file without keeping any of it
        stream.seek(limits.MAX_TABLE_BYTES)
        if stream.read(1):
            check_size(path, stream.tell())
    with _open(path) as stream:
        raw = stream.read()
    encoding = text.detect_encoding(raw)
    if encoding in (None, text.UTF_8, text.WINDOWS_1252):
        _refuse_other_formats(path, raw[:4096])
    if encoding is None or (encoding == text.WINDOWS_1252 and _is_another_script(raw)):
        raise InputError(text.UNKNOWN_ENCODING.format(name=path.name))
    if encoding == text.WINDOWS_1252:
        notes.append("The file is not UTF-8, and was read as Windows-1252. If letters look wrong, save it as UTF-8.")
    return encoding


def _is_another_script(raw: bytes) -> bool:
    """Whether bytes that are not UTF-8 form whole words, as in Shift JIS or Cyrillic, and are not the odd accent."""
    runs = [run for run in re.findall(rb"[\x80-\xff]+", raw[: 2**20]) if "\ufffd" in run.decode(errors="replace")]
    return sum(len(run) for run in runs if len(set(run)) >= 4) > sum(map(len, runs)) / 2


def _refuse_other_formats(path: Path, start: bytes) -> None:
    if len(re.findall(rb"[\x01-\x08\x0e-\x1a]", start)) > len(start) / 50 or start.count(0) > len(start) / 2:
        raise InputError(f"{path.name} is not a table. Use CSV, TSV, Excel (.xlsx), Parquet, .npz or images.")
    if re.match(rb'\s*(<(!doctype|html|\?xml|table)|\[?\s*\{\s*"|%PDF)', start, re.IGNORECASE):
        raise InputError(f"{path.name} holds HTML, XML, JSON or PDF, not a table. Save it as CSV or .xlsx.")


def check_size(path: Path, n_bytes: int) -> None:
    if n_bytes > limits.MAX_TABLE_BYTES:
        raise InputError(
            f"{path.name} holds more than {limits.MAX_TABLE_BYTES / 2**30:g} GiB, the limit for a table. "
            "Use a sample of its rows."
        )


def separator_of(path: Path, encoding: str) -> str:
    sample, n_chars = [], 0
    for line in islice((line for line in lines_of(path, encoding) if line.strip()), SAMPLE_ROWS):
        sample.append(line)
        n_chars += len(line)
        if n_chars > 2**19 and len(sample) > 5:
            break
    if sample and (told := _told_separator(sample[0])):
        return told
    best = max(SEPARATORS, key=lambda separator: _separator_score(sample, separator))
    body = [line.strip() for line in sample[1:] or sample]  # R's header is a cell short
    if _separator_score(sample, best) < 0.5 and _separator_score(body, " ") > 1.4:
        return " "
    return best


def rows(path: Path, encoding: str, separator: str, *, strict: bool) -> Iterator[Row]:
    lines = lines_of(path, encoding)
    if separator == " ":
        lines = (line.strip() for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for cells in reader:
            if not strict and reader.line_num > line:
                raise csv.Error
            instruction = line == 1 and _told_separator(separator.join(cells))
            if cells and not instruction and not cells[0].startswith("```"):
                yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error:
        if strict:
            raise LooseQuotesError from None
        raise InputError(
            f'Line {line} of {path.name} opens a quote (") that it never closes, or has a cell of over '
            f"{csv.field_size_limit():,} characters. Mend that line."
        ) from None


def _told_separator(first_line: str) -> str | None:
    """The separator that Excel's `sep=;` line declares, if this is such a line."""
    told = re.fullmatch(r'"?sep=([^\w"\r\n])"?[,;\s]*', first_line, re.IGNORECASE)
    return told[1] if told else None


def _separator_score(sample: list[str], separator: str) -> float:
    """A score from 0 to 1.5, which is high when rows have one width and their cells hold no other separator."""
    try:
        parsed = list(csv.reader(sample, delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return 0
    widths = Counter(len(cells) for cells in parsed if len(cells) > 1)
    if not widths:
        return 0
    width, n_rows = widths.most_common(1)[0]
    cells = [cell.strip() for row in parsed if len(row) == width for cell in row[:50]]
    clean = sum(looks_numeric(cell) or not any(other in cell for other in SEPARATORS + '"') for cell in cells)
    return n_rows / len(parsed) * (1 + clean / len(cells) / 2)


def _open(path: Path) -> IO[bytes]:
    """The file's unpacked content, from after any UTF-8 byte order mark."""
    with path.open("rb") as file:
        packed = file.read(2) == b"\x1f\x8b"
    stream = cast(IO[bytes], gzip.open(path)) if packed else path.open("rb")  # noqa: SIM115
    if stream.read(3) != codecs.BOM_UTF8:
        stream.seek(0)
    return stream


def lines_of(path: Path, encoding: str) -> Iterator[str]:
    with text.open_text(_open(path), encoding) as file:
        while line := file.readline(limits.MAX_LINE_CHARS):
            if len(line) == limits.MAX_LINE_CHARS:
                raise InputError(f"{path.name} has a line of over {len(line):,} characters, so it is not a table.")
            yield line
