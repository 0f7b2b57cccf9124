"""Read the rows of an Excel workbook, as text that reads back as the same values."""

import re
import warnings
import zipfile
from collections.abc import Collection, Iterator
from datetime import datetime, time
from itertools import islice
from pathlib import Path
from typing import Any

from mlhw.datasets.spelling import name_key, shown, some
from mlhw.datasets.tables.text_files import SAMPLE_ROWS, Row, check_size
from mlhw.errors import InputError

EXCEL_ROWS = 1_048_576


def rows(path: Path, expect: Collection[str], notes: list[str]) -> Iterator[Row]:
    """The rows of the visible sheet that has the expected columns, or else of the fullest."""
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            check_size(path, sum(member.file_size for member in archive.infolist()))
        # Given a stream, openpyxl does not judge the file by its extension.
        with path.open("rb") as stream:
            with warnings.catch_warnings(action="ignore"):  # about styles, which do not matter here
                workbook = openpyxl.load_workbook(stream, read_only=True, data_only=True, keep_links=False)
            sheets = [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
            scores = {sheet: _score(sheet, expect) for sheet in sheets}
            chosen = max(sheets, key=lambda sheet: scores[sheet])
            if others := [sheet.title for sheet in sheets if sheet is not chosen and scores[sheet] > (0, 0)]:
                notes.append(f"Read the sheet {shown(chosen.title)}, and not {some(others)}.")
            yield from _sheet_rows(chosen)
    except InputError:
        raise
    except Exception as error:  # openpyxl lets through whatever its zip and XML parsers raise
        raise InputError(
            f"{path.name} is not a readable Excel workbook ({error}). Save it again as .xlsx or CSV."
        ) from None


def _score(sheet: Any, expect: Collection[str]) -> tuple[int, int]:
    """How many expected names, and how many filled cells, the first rows have."""
    cells = [cell for row in islice(_sheet_rows(sheet), SAMPLE_ROWS) for cell in row.cells if cell]
    n_expected = len({name_key(cell) for cell in cells}.intersection(expect)) if expect else 0
    return n_expected, len(cells)


def _sheet_rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # some writers state them wrongly
    for line, values in enumerate(islice(sheet.iter_rows(values_only=True), EXCEL_ROWS), start=1):
        cells = [_text(value) for value in values]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield Row(line, cells)


def _text(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    if isinstance(value, float):
        # A fourth decimal keeps the number 1.234 from being taken for a text with a thousands point.
        return re.sub(r"^-?[1-9]\d{0,2}\.\d{3}$", r"\g<0>0", repr(value)).removesuffix(".0")
    return str(value)
