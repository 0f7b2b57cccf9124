"""A table that has been read: named columns of tidied cells, and the line of the file that each row came from."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlhw.datasets.records import Array
from mlhw.datasets.spelling import name_key, shown
from mlhw.datasets.tables.numbers import Column, Mark, Readings, readings
from mlhw.errors import InputError, unknown


@dataclass(frozen=True)
class Table:
    name: str
    columns: dict[str, Column]
    lines: Array
    notes: tuple[str, ...] = ()  # what was skipped or assumed
    separator: str | None = None  # of a text file

    @property
    def header(self) -> tuple[str, ...]:
        return tuple(self.columns)

    @property
    def n_rows(self) -> int:
        return len(self.lines)

    def line(self, row: int) -> int:
        """The line of the file, or row of the sheet, on which a row starts."""
        return int(self.lines[row])

    def find(self, name: str) -> str | None:
        """The column of that name, whatever its case and spacing."""
        if name in self.columns:
            return name
        return next((column for column in self.columns if name_key(column) == name_key(name)), None)

    def text(self, name: str) -> list[str]:
        """A column's cells; an empty one is ""."""
        return list(self._strings(name).to_pylist())

    def distinct(self, name: str) -> tuple[list[str], Array]:
        """A column's different texts, and each row's position among them."""
        encoded = self._strings(name).combine_chunks().dictionary_encode()
        return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()

    def numbers(self, name: str) -> list[float | None]:
        """A column's values, None where there is none. A cell that is not a finite number is an `InputError`."""
        read = self.readings(name)
        if len(read.unreadable):
            raise InputError(f"{self.where(name, read.unreadable[0])}, which is not a number. Mend or empty that cell.")
        return [None if np.isnan(value) else value for value in self.settle(name, read).tolist()]

    def readings(self, name: str) -> Readings:
        """A column's values under both decimal marks, for `settle` to choose from."""
        return readings(self._column(name))

    def settle(self, name: str, read: Readings) -> Array:
        """The values, with 1.234 read as the rest of its column, or else the rest of the table, writes numbers."""
        if not len(read.ambiguous):
            return read.values(".")
        marks = read.marks or self._marks
        if len(marks) == 1:
            return read.values(next(iter(marks)))
        row = read.ambiguous[0]
        # With nothing else to go by, a mark that is the usual decimal one for this kind of file is taken for that.
        written: Mark = "," if abs(read.with_point[row]) > abs(read.with_comma[row]) else "."
        if not read.marks and written == ("," if self.separator == ";" else "."):
            return read.values(written)
        small, large = sorted((read.with_point[row], read.with_comma[row]), key=abs)
        raise InputError(
            f"{self.where(name, row)}, which could mean {large:g} or {small:g}, and the other cells do not settle it. "
            "Write the numbers without thousands separators or with a fourth decimal, or save them in an .xlsx file."
        )

    def where(self, name: str, row: int) -> str:
        """The start of a message about one cell: its line, its text and its column."""
        cell = str(self._column(name)[int(row)].as_py())
        return f"Line {self.line(row)} of {self.name} has {shown(cell)} in the column {shown(name)}"

    @cached_property
    def _marks(self) -> set[Mark]:
        marks: set[Mark] = set()
        for column in self.columns.values():
            read = readings(column[:2000])
            if len(read.unreadable) <= len(read.blank) / 10:
                marks |= read.marks
        return marks

    def _column(self, name: str) -> Column:
        found = self.find(name)
        if found is None:
            raise unknown("column", name, self.columns)
        return self.columns[found]

    def _strings(self, name: str) -> Column:
        return pc.fill_null(pc.cast(self._column(name), pa.string()), "")
