"""Read the rows of an ARFF file, the format of Weka and OpenML.

SciPy's reader takes neither text attributes nor letters outside ASCII. Below its declarations the format is CSV.
"""

import csv
import re
from collections.abc import Iterator
from pathlib import Path

from mlhw.datasets.tables import text_files
from mlhw.datasets.tables.text_files import Row
from mlhw.errors import InputError

_ATTRIBUTE = re.compile(r"""@attribute\s+(?:'(.+?)'|"(.+?)"|([^\s{]+))""", re.IGNORECASE)


def is_arff(path: Path, encoding: str) -> bool:
    _, first = next(_statements(path, encoding), (0, ""))
    return first.lower().startswith("@relation")


def read(path: Path, encoding: str) -> tuple[list[str], Iterator[Row]]:
    """The attributes' names, and the rows."""
    statements, names = _statements(path, encoding), []
    for _, statement in statements:
        if declared := _ATTRIBUTE.match(statement):
            names.append(declared[1] or declared[2] or declared[3])
        elif names and statement.lower().startswith("@data"):
            return names, (_row(path, line, text) for line, text in statements)
    raise InputError(f"{path.name} is an ARFF file without @attribute lines or without @data. Export it again.")


def _statements(path: Path, encoding: str) -> Iterator[tuple[int, str]]:
    """Each line that is neither empty nor a comment, with its number."""
    for number, line in enumerate(text_files.lines_of(path, encoding), start=1):
        if (text := line.strip()) and not text.startswith("%"):
            yield number, text


def _row(path: Path, line: int, text: str) -> Row:
    if text.startswith("{"):
        raise InputError(f"{path.name} is a sparse ARFF file (line {line}). Save it as a dense one, or as CSV.")
    quote = next((character for character in text if character in "'\""), "'")
    separator = "," if "," in text else "\t"
    try:
        cells = next(csv.reader([text], delimiter=separator, quotechar=quote, escapechar="\\", skipinitialspace=True))
    except csv.Error as error:
        raise InputError(f"Line {line} of {path.name} cannot be read: {error}. Mend that line.") from None
    return Row(line, cells)
