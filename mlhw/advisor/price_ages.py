"""How old a price is, and how far it may have moved since."""

from datetime import date

from mlhw.money import today
from mlhw.units import counted

# These are judgements, and docs/advisor.md states each. All are shares of the price.
LEAST_CHANGE, CHANGE_A_YEAR, MOST_CHANGE = 0.1, 0.2, 0.5
DAYS_IN_A_YEAR = 365.25


def age_days(as_of: str) -> int | None:
    """The days since a date, or since the middle of a bare year. None if it is neither."""
    try:
        day = date(int(as_of), 7, 1) if as_of.isdecimal() and len(as_of) == 4 else date.fromisoformat(as_of)
    except ValueError:
        return None
    return max(0, (today() - day).days)


def age_text(as_of: str) -> str:
    """Such as "from today", "3 days old" or "7 weeks old"."""
    days = age_days(as_of)
    if days is None:
        return "undated"
    if as_of.isdecimal():  # a bare year does not tell the months
        years = today().year - int(as_of)
        return f"about {counted(years, 'year')} old" if years > 0 else "from this year"
    if days == 0:
        return "from today"
    for unit, unit_days in (("year", DAYS_IN_A_YEAR), ("month", DAYS_IN_A_YEAR / 12), ("week", 7)):
        if days >= 2 * unit_days:
            return f"{counted(round(days / unit_days), unit)} old"
    return f"{counted(days, 'day')} old"


def likely_change(as_of: str) -> float:
    """The share by which a price of that date could well differ from what is asked today."""
    days = age_days(as_of)
    return MOST_CHANGE if days is None else min(MOST_CHANGE, LEAST_CHANGE + CHANGE_A_YEAR * days / DAYS_IN_A_YEAR)
