"""Sentences that can be said in English or Spanish. The wording is in data/phrases, the two side by side."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from string import Formatter
from typing import Any, Literal, get_args

from mlhw import money, units
from mlhw.errors import InputError
from mlhw.paths import bundled, shipped_toml

Language = Literal["en", "es"]
LANGUAGES: tuple[Language, ...] = get_args(Language)


@dataclass(frozen=True)
class Phrase:
    """A key of the phrase book with its values. A `str` among them is a name, and is never translated."""

    key: str
    values: Mapping[str, Any]

    def __str__(self) -> str:
        return say(self)


Text = Phrase | str


def phrase(key: str, /, **values: Any) -> Phrase:
    return Phrase(key, values)


def translated(key: str, english: str) -> Text:
    """Wording that another module owns, as a phrase if the phrase book has its Spanish."""
    return phrase(key, english=english) if key in phrase_book() else english


def quantity(value: float | None, unit: str) -> Text:
    """A number alone, in one of the formats that phrases use, such as "duration"."""
    return units.MISSING if value is None else phrase(f"number.{unit}", value=value)


def joined(parts: Iterable[Text], how: Literal["comma", "and", "against", "semicolon"] = "comma") -> Text:
    """Several texts as one list."""
    return phrase(f"join.{how}", parts=tuple(parts))


def spaced(parts: Iterable[Text]) -> Text:
    """Several texts with spaces between them, such as the sentences of a paragraph."""
    return phrase("join.space", parts=tuple(parts))


def sentence(claim: Text) -> Text:
    """The text with a full stop."""
    return phrase("verdict.sentence", claim=claim)


def language(name: str) -> Language:
    """A user's choice of language, checked."""
    for known in LANGUAGES:
        if name.strip().lower() == known:
            return known
    raise InputError(f"Unknown language {name!r}. Use en (English) or es (Spanish).")


def say(text: Text, lang: Language = "en") -> str:
    """The text in one language. It is plain text, which whoever shows it must escape."""
    if isinstance(text, str):
        return text
    return _PhraseFormatter(lang).vformat(phrase_book()[text.key][lang], (), text.values)


def digits(number: str, lang: Language) -> str:
    """An English-formatted number in the language's own style: Spanish has "1 234,5" and "92,9 %"."""
    if lang == "en":
        return number
    return number.translate({ord(","): "\u202f", ord("."): ",", ord("%"): "\u00a0%"}).replace("days", "días")


@cache
def phrase_book() -> dict[str, dict[str, str]]:
    book = {}
    for path in sorted((bundled("data") / "phrases").glob("*.toml")):
        for topic, phrases in shipped_toml(f"phrases/{path.name}").items():
            book.update({f"{topic}.{name}": wording for name, wording in phrases.items()})
    return book


def _scaled(value: float, steps: tuple[tuple[float, str], ...]) -> str:
    size, unit = next((step for step in steps if abs(value) >= step[0]), steps[-1])
    return f"{units.figure(value / size)} {unit}"


_FORMATS: dict[str, Callable[[Any], str]] = {
    "duration": units.duration,
    "times": units.times,
    "percent": units.percent,
    "fine_percent": lambda fraction: units.percent(fraction, 2),
    "r2": units.r2,
    "fine_r2": lambda value: units.r2(value, 4),
    "share": lambda fraction: units.percent(fraction, 1 if 0 < fraction < 0.095 else 0),
    "memory": units.memory,
    "figure": units.figure,
    "count": lambda count: f"{count:,.0f}",
    "exact": lambda value: f"{value:g}",
    "points": lambda fraction: f"{100 * fraction:.2f}",
    "flops": lambda rate: _scaled(rate, ((1e12, "TFLOP/s"), (1e9, "GFLOP/s"), (1e6, "MFLOP/s"))),
    "energy": lambda joules: _scaled(joules, ((3.6e6, "kWh"), (3600, "Wh"), (1, "J"))),
    "price": money.small_price,
}


class _PhraseFormatter(Formatter):
    """Fills in a phrase. A format is a name in `_FORMATS`, a counted noun ("run|runs") or a list ("list:, : and ")."""

    def __init__(self, lang: Language) -> None:
        self.lang = lang

    def format_field(self, value: Any, format_spec: str) -> str:
        if format_spec.startswith("list:"):
            _, between, before_last = format_spec.split(":")
            *first, last = [say(part, self.lang) for part in value] or [""]
            return between.join(first) + before_last + last if first else last
        if "|" in format_spec:
            one, many = format_spec.split("|")
            return f"{digits(f'{value:,}', self.lang)} {one if value == 1 else many}"
        if format_spec:
            return digits(_FORMATS[format_spec](value), self.lang)
        return say(value, self.lang) if isinstance(value, Phrase) else str(value)
