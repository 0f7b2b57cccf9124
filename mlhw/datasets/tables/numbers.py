"""Parse a column of text as numbers, under both conventions: 1,234.5 and 1.234,5."""

import unicodedata
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlhw.datasets.records import Array
from mlhw.datasets.spelling import NO_NUMBER

Column = Any  # a pyarrow array, for which there are no types
Mark = Literal[".", ","]

_RESPELLINGS = (
    (r"[−–]", "-"),
    (r" ?[$€£¥] ?", ""),
    (r"^\((.+)\)$", r"-\1"),
    (r"^([^-]+)-$", r"-\1"),
    (r"^\+", ""),
    (r"(\d)[ '’](\d{3})", r"\1\2"),
    (r"(\d)[ '’](\d{3})", r"\1\2"),  # matches cannot overlap, so 1 234 567 takes two passes
    (r" ?%$", "e-2"),
)
_EXPONENT = r"([eE][-+]?\d+)?$"
_GROUPED = r"[1-9]\d{0,2}(,\d{3})+|[1-9]\d?(,\d\d)+,\d{3}"  # 1,234,567 or, as in India, 12,34,567
_WITH_POINT = rf"^-?((\d+|{_GROUPED})(\.\d*)?|\.\d+)" + _EXPONENT
_WITH_COMMA = r"^-?((\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?|,\d+)" + _EXPONENT
_NO_DECIMAL_POINT = r"^[-+]?(\d+|[1-9]\d{0,2}\.\d{3})$"


class Readings(NamedTuple):
    """Each cell's value with a decimal point and with a decimal comma; NaN where it has none."""

    with_point: Array
    with_comma: Array
    blank: Array

    @property
    def marks(self) -> set[Mark]:
        """The decimal marks that some cell can only be read with."""
        point, comma = ~np.isnan(self.with_point), ~np.isnan(self.with_comma)
        evidence: dict[Mark, Array] = {".": point & ~comma, ",": comma & ~point}
        return {mark for mark, cells in evidence.items() if cells.any()}

    @property
    def ambiguous(self) -> Array:
        return np.flatnonzero(np.abs(self.with_point - self.with_comma) > 0)

    @property
    def unreadable(self) -> Array:
        return np.flatnonzero(np.isnan(self.with_point) & np.isnan(self.with_comma) & ~self.blank)

    def values(self, mark: Mark) -> Array:
        first, second = (self.with_point, self.with_comma) if mark == "." else (self.with_comma, self.with_point)
        return np.where(np.isnan(first), second, first)


def readings(column: Column) -> Readings:
    if not pa.types.is_string(column.type):
        values = _floats(column)
        return Readings(_finite(values), _finite(values), np.isnan(values))
    if plain := _plain(column):
        return plain
    encoded = column.combine_chunks().dictionary_encode()
    text, positions = encoded.dictionary, encoded.indices.to_numpy()
    blank = pc.is_in(pc.utf8_lower(text), pa.array(sorted(NO_NUMBER))).to_numpy(zero_copy_only=False)
    if _any_match(text, "[０-９]"):
        text = pa.array([unicodedata.normalize("NFKC", cell) for cell in text.to_pylist()])
    for pattern, replacement in _RESPELLINGS:
        if _any_match(text, pattern):
            text = pc.replace_substring_regex(text, pattern, replacement)
    with_point = pc.replace_substring(_matching(text, _WITH_POINT), ",", "")
    with_comma = pc.replace_substring(pc.replace_substring(_matching(text, _WITH_COMMA), ".", ""), ",", ".")
    return Readings(_finite(_floats(with_point))[positions], _finite(_floats(with_comma))[positions], blank[positions])


def _plain(column: Column) -> Readings | None:
    """Parse a column that holds only plain numbers, as programs write them, by one fast cast. None for any other."""
    try:
        _floats(column[:20])  # a failed cast still walks all its input
        values = _floats(column)
    except pa.ArrowInvalid:
        return None
    finite = _finite(values)
    if not pc.any(pc.match_substring(column, ".")).as_py():
        return Readings(finite, finite, np.isnan(values))
    if all(pc.all(pc.match_substring_regex(part, _NO_DECIMAL_POINT)).as_py() for part in (column[:20], column)):
        return None
    return Readings(finite, np.full(len(values), np.nan), np.isnan(values))


def _any_match(text: Column, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(text, pattern)).as_py())


def _matching(text: Column, pattern: str) -> Column:
    return pc.if_else(pc.match_substring_regex(text, pattern), text, pa.scalar(None, pa.string()))


def _floats(column: Column) -> Array:
    return np.asarray(pc.cast(column, pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def _finite(values: Array) -> Array:
    return np.where(np.isinf(values), np.nan, values)
