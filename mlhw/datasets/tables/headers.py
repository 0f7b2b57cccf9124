"""Find the header among the first rows, under any title or comment and above any row of units."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import pairwise

from mlhw.datasets.spelling import is_word, key, looks_numeric, name_key

Cells = Sequence[str]
_COMMENT = re.compile(r"[#%](?! ?of )")  # "# of rooms" is a column's name


def find_layout(head: Sequence[Cells], expect: Collection[str]) -> tuple[int | None, int]:
    """The positions of any header and of the first data in `head`: the first non-empty rows, tidied and padded."""
    n_comments = next((n for n, row in enumerate(head) if not _COMMENT.match(row[0])), 0)
    start = n_comments
    header, first = _layout(head[start:], expect)
    if n_comments and _could_name(head[start - 1], head[start]) and not _names_numbers(head[start:], header):
        start -= 1  # NumPy writes its header as a comment, and a first column may be called "#"
        header, first = _layout(head[start:], expect)
    return None if header is None else start + header, start + first


def has_row_names(names: Cells, rows: Sequence[Cells]) -> bool:
    """Whether each row begins with a name of its own that the header has no cell for, as R's write.table has it."""
    if len(rows) < 3 or any(len(row) != len(names) + 1 for row in rows) or not any(row[-1] for row in rows):
        return False
    firsts = [row[0] for row in rows]
    if all(map(is_word, firsts)):
        return len(set(firsts)) == len(firsts)
    # A few whole numbers in no order may be the halves of numbers that an unquoted decimal comma cut in two.
    numbers = [int(cell) for cell in firsts if cell.isdecimal() and len(cell) < 20]
    return len(set(numbers)) == len(firsts) and (numbers == sorted(numbers) or len(numbers) >= 50)


def _could_name(comment: Cells, row: Cells) -> bool:
    """Whether a comment has a cell over each cell of the row below it."""
    return all(name for name, cell in zip(comment, row, strict=True) if cell)


def _names_numbers(head: Sequence[Cells], header: int | None) -> bool:
    """Whether this row is a header beyond doubt: it has a word over a column of numbers."""
    return header is not None and any(is_word(head[header][n]) for n in _numeric_columns(head[header + 1 :]))


def _layout(head: Sequence[Cells], expect: Collection[str]) -> tuple[int | None, int]:
    filled = [len(row) - row.count("") for row in head]
    full = [n for n in range(len(head)) if filled[n] > 0.6 * max(filled)]
    numeric = _numeric_columns([head[n] for n in full[len(full) // 2 :]])
    header = _expected_header(head, expect)
    if header is None:
        header = _wordy_header(head, full, numeric)
    if header is None and _is_header_anyway([head[n] for n in full], numeric):
        header = full[0]
    if header is None and full[0] > 0 and filled[full[0] - 1] > 1:
        above = head[full[0] - 1]
        if all(is_word(cell) for cell in above if cell) and any(above[column] for column in numeric):
            header = full[0] - 1  # narrower than its rows, which the reader then reports
    if header is None:
        return None, next(n for n in range(len(head)) if filled[n] > 1 or n == full[0])
    first = header + 1
    while first < min(header + 3, len(head) - 1) and _is_units(head[first], head[first + 2 :], numeric):
        first += 1
    return header, first


def _numeric_columns(rows: Sequence[Cells]) -> list[int]:
    return [
        column
        for column, cells in enumerate(zip(*rows[-20:], strict=True))
        if sum(map(looks_numeric, cells)) > sum(map(is_word, cells))
    ]


def _expected_header(head: Sequence[Cells], expect: Collection[str]) -> int | None:
    if not expect:
        return None
    matches = [len({name_key(cell) for cell in row}.intersection(expect)) for row in head]
    return matches.index(max(matches)) if max(matches) else None


def _wordy_header(head: Sequence[Cells], full: Sequence[int], numeric: Sequence[int]) -> int | None:
    """The row with most different words, among those with words in numeric columns: groups and units repeat."""
    candidates, n_data_rows = [], 0
    for n in full:
        n_words = sum(is_word(head[n][column]) for column in numeric)
        n_numbers = sum(looks_numeric(head[n][column]) for column in numeric)
        if n_words > n_numbers or (n_words and n == full[0]):
            candidates.append(n)
        else:
            n_data_rows += 1
        if n_data_rows == 3:
            break
    return max(candidates, key=lambda n: len({cell for cell in head[n] if is_word(cell)}), default=None)


def _is_header_anyway(rows: Sequence[Cells], numeric: Sequence[int]) -> bool:
    """Whether a first row with no word above a number still names the columns, as "0, 1, 2, label" does."""
    first, body = rows[0], rows[1:]
    numbers = [first[column] for column in numeric if first[column]]
    if len(numbers) >= 3 and all(cell.isascii() and cell.isdigit() and len(cell) < 10 for cell in numbers):
        consecutive = all(int(after) == int(before) + 1 for before, after in pairwise(numbers))
        counts_on = len(body) > 0 and looks_numeric(body[0][numeric[0]]) and body[0][numeric[0]] == numbers[1]
        if consecutive and (numbers[0] == "0" or len(numbers) > 3) and not counts_on:
            return True
    recurs = []
    for column in set(range(len(first))).difference(numeric):
        values = Counter(key(row[column]) for row in body)
        if first[column] and len(values) <= len(body) / 2:
            recurs.append(key(first[column]) in values)
    if not numbers:
        return sum(recurs) <= len(first) / 2
    return bool(recurs) and not any(recurs) and len(set(numbers)) == len(numbers) and _in_order(numbers)


def _in_order(numbers: Sequence[str]) -> bool:
    """Whether the numbers are sorted, as years and wavelengths are when they name columns."""
    try:
        values = [float(cell.replace(",", ".")) for cell in numbers]
    except ValueError:
        return False
    descending = len(values) > 5 and values == sorted(values, reverse=True)
    return descending or (len(values) > 1 and values == sorted(values))


def _is_units(row: Cells, below: Sequence[Cells], numeric: Sequence[int]) -> bool:
    """Whether a row gives units: it has words in the numeric columns, and no category of the rows below."""
    cells = [row[column] for column in numeric]
    if not any(map(is_word, cells)) or any(map(looks_numeric, cells)):
        return False
    others = [column for column in set(range(len(row))).difference(numeric) if is_word(row[column])]
    return not any(row[column] == other[column] for column in others for other in below)
