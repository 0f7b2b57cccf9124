"""Read a column of times as seconds: numbers, durations such as 01:15 or 1m 15s, times of day, and dates."""

import re
import warnings
from itertools import pairwise

from mlhw.datasets.spelling import NO_NUMBER, shown
from mlhw.datasets.tables import Table
from mlhw.errors import InputError
from mlhw.lab.exchange.logs.clocks import EARLIEST_STAMP_S
from mlhw.lab.exchange.logs.columns import Time
from mlhw.lab.exchange.logs.records import Remark

DAY_S = 86_400
_UNIX_DAY = 25_569  # 1 January 1970, as spreadsheets count
_MOMENTS = ("timestamp", "start")
_HOUR_AND_MINUTE = re.compile(r"([01]?\d|2[0-3]):[0-5]\d")
_NUMBER = r"(\d{1,9}(?:[.,]\d+)?)"
_CLOCK = re.compile(rf"(?:(\d{{1,5}}) days?,? )?(?:(\d{{1,5}}):)?(\d{{1,5}}):{_NUMBER}(?: ?([ap])\.? ?m\.?)?", re.I)
_SPELLED = re.compile(rf"(?:{_NUMBER} ?h ?)?(?:{_NUMBER} ?m(?:in)? ?)?(?:{_NUMBER} ?s(?:ecs?)? ?)?(?:{_NUMBER} ?ms)?")
_DATE = re.compile(r".*\d.*[ T]\d{1,2}:\d\d.*|\d{4}-\d\d-\d\d")


def read_seconds(table: Table, time: Time, remarks: list[Remark]) -> list[float | None]:
    """Each cell in seconds, and a date as a Unix time. An empty cell is None."""
    cells = [None if cell.lower() in NO_NUMBER else cell for cell in table.text(time.column)]
    filled = [cell for cell in cells if cell]
    unreadable = table.readings(time.column).unreadable
    if 2 * len(unreadable) <= len(filled):
        numbers = table.numbers(time.column)
        if time.hint in (*_MOMENTS, "elapsed") and not time.unit_s and _are_days(numbers):
            remarks.append(Remark(f"Read {shown(time.column)} as a spreadsheet's dates, which count days."))
            return [None if days is None else round((days - _UNIX_DAY) * DAY_S, 3) for days in numbers]
        return [None if value is None else _in_seconds(value, time) for value in numbers]
    first = cells[unreadable[0]] or ""
    if _DATE.fullmatch(first[:100]) and not _CLOCK.fullmatch(first):
        seconds = _dates(cells)
    else:
        seconds = _clock_times(table, time, cells, remarks)
    for row, (cell, value) in enumerate(zip(cells, seconds, strict=True)):
        if cell and value is None:
            raise InputError(f"{table.where(time.column, row)}, which is not a number or a time. Mend that cell.")
    given = [value for value in seconds if value is not None]
    if time.hint in _MOMENTS and len(given) > 2 and not any(value % 60 for value in given):
        remarks.append(Remark(f"{shown(time.column)} has no seconds, so an epoch may be a minute longer or shorter."))
    return seconds


def is_fastais(table: Table, time: Time) -> bool:
    """Whether these are fastai's times, each an epoch's, written as 01:15."""
    its_columns = (*table.header[1:3], time.column) == ("train_loss", "valid_loss", "time")
    return its_columns and bool(_CLOCK.fullmatch(table.text(time.column)[0]))


def past_midnight(stamps: list[float]) -> list[float]:
    """Times of day as timestamps that go on rising."""
    if max(stamps) >= DAY_S:
        return stamps
    rising = stamps[:1]
    for before, after in pairwise(stamps):
        rising.append(rising[-1] + after - before + (DAY_S if before - after > DAY_S / 2 else 0))
    return rising


def _are_days(numbers: list[float | None]) -> bool:
    """Whether these are dates from 2010 to 2050 that a spreadsheet saved as numbers, less than a day apart."""
    given = [number for number in numbers if number is not None]
    return len(given) > 1 and 40_179 < min(given) < max(given) < min(54_789, min(given) + len(given) - 1)


def _in_seconds(value: float, time: Time) -> float:
    if time.unit_s:
        return value * time.unit_s
    while value > 100 * EARLIEST_STAMP_S:  # a Unix time in milli-, micro- or nanoseconds
        value /= 1000
    return value


def _duration(cell: str) -> float | None:
    if clock := _CLOCK.fullmatch(cell):
        days, hours, minutes, seconds = (float((part or "0").replace(",", ".")) for part in clock.groups()[:4])
        if clock[5] and clock[2] is None:  # 1:15 PM
            hours, minutes, seconds = minutes, seconds, 0
        if clock[5]:
            hours = hours % 12 + (12 if clock[5].lower() == "p" else 0)
        return days * DAY_S + hours * 3600 + minutes * 60 + seconds
    if spelled := _SPELLED.fullmatch(cell.lower()):
        parts = zip(spelled.groups(), (3600, 60, 1, 1e-3), strict=True)
        return sum(float(part.replace(",", ".")) * unit_s for part, unit_s in parts if part)
    return None


def _clock_times(table: Table, time: Time, cells: list[str | None], remarks: list[Remark]) -> list[float | None]:
    """Durations or times of day. Two figures are minutes and seconds in the one, and hours and minutes in the other."""
    seconds = {cell: _duration(cell) for cell in cells if cell}
    if time.hint in _MOMENTS and all(map(_HOUR_AND_MINUTE.fullmatch, seconds)):
        remarks.append(Remark(f"Read {shown(next(iter(seconds)))} as hours and minutes."))
        seconds = {cell: _duration(f"{cell}:00") for cell in seconds}
    elif is_fastais(table, time):
        # A spreadsheet saves 01:15 as 01:15:00, and leaves an epoch of over an hour as it is.
        padded = {cell for cell in seconds if (clock := _CLOCK.fullmatch(cell)) and clock[2] and clock[4] == "00"}
        longest = max((value or 0 for cell, value in seconds.items() if cell not in padded), default=0)
        shifted = {
            cell: value / 60 for cell, value in seconds.items() if cell in padded and value and value > 5 * longest
        }
        if shifted:
            first = shown(next(iter(shifted)))
            remarks.append(
                Remark(f"Read {first} as minutes and seconds, which a spreadsheet took for hours and minutes.")
            )
        seconds.update(shifted)
    return [seconds[cell] if cell else None for cell in cells]


def _dates(cells: list[str | None]) -> list[float | None]:
    """Unix times. Of day first and month first, the one that reads more cells wins, and then the shorter span."""
    import pandas as pd

    texts = pd.Series(cells, dtype="string").str.replace(r"(:\d\d),(\d)", r"\1.\2", regex=True)  # as logging has it
    readings = []
    with warnings.catch_warnings(action="ignore"):  # that the format was inferred
        for options in ({"format": "ISO8601"}, {"dayfirst": False}, {"dayfirst": True}):
            moments = pd.to_datetime(texts, utc=True, errors="coerce", **options)
            readings.append((moments.dt.as_unit("us") - pd.Timestamp(0, tz="UTC", unit="s")).dt.total_seconds())
            if readings[0].count() == texts.count():
                break
    best = min(readings, key=lambda seconds: (-seconds.count(), seconds.max() - seconds.min()))
    return [None if pd.isna(value) else value for value in best.tolist()]
