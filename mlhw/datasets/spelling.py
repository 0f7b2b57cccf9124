"""The text of users' cells, labels and names: normalise it, tell numbers from words, and quote it in messages."""

import re
import unicodedata
from collections.abc import Sequence

_ENGLISH_EXCEL_ERRORS = {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
_SPANISH_EXCEL_ERRORS = {"#n/d", "#¡div/0!", "#¡valor!"}
NO_VALUE = frozenset(("", "?", "na", "n/a", "<na>", "nan", "null", *_ENGLISH_EXCEL_ERRORS, *_SPANISH_EXCEL_ERRORS))
# These say "no value" among numbers, but may be real categories among words.
NO_NUMBER = NO_VALUE | {"none", "n.a.", "n/d", "nd", "nil", "missing", "unknown", ".", "-", "--", "–", "—"}

_INVISIBLE = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0e-\x1b\x7f\u00ad\u200b\u200e\u200f\u2060\ufeff]")
_NUMBER_LIKE = re.compile(r"[-+−(]?[$€£¥]? ?-?[.,]?\d[\d.,' ]*([eE][-+]?\d+)? ?[$€£¥%]?[-)]?")


def tidy(text: str) -> str:
    """The text as one line, with single spaces, composed accents and no invisible characters."""
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).split())


def key(text: str) -> str:
    """A key for comparing texts that ignores case, character width, spacing and a closing full stop."""
    folded = tidy(unicodedata.normalize("NFKC", text)).casefold()
    return folded.rstrip(". ") or folded


def name_key(text: str) -> str:
    """A key for comparing column names, by which "Batch size" also equals "batch_size"."""
    return re.sub(r"[ _-]+", "_", key(text))


def natural_order(text: str) -> tuple[list[tuple[int, str]], str]:
    """A sort key that puts "x2" before "x10"."""
    parts = re.split(r"([0-9]+)", text)
    return [(len(part.lstrip("0")), part.lstrip("0")) if n % 2 else (0, part) for n, part in enumerate(parts)], text


def looks_numeric(text: str) -> bool:
    return len(text) < 64 and _NUMBER_LIKE.fullmatch(unicodedata.normalize("NFKC", text)) is not None


def is_word(text: str) -> bool:
    """Whether the text is neither a number nor a marker for a missing one."""
    return text.casefold() not in NO_NUMBER and not looks_numeric(text)


def shown(text: str) -> str:
    """A user's text in quotes, cut short, and printable even when it is a file name in no known encoding."""
    text = text.encode(errors="replace").decode()
    return f'"{text if len(text) <= 60 else text[:28] + "…" + text[-28:]}"'


def some(names: Sequence[str], most: int = 8) -> str:
    """The first few names in quotes, and how many more there are."""
    first = ", ".join(shown(name) for name in names[:most])
    return f"{first} and {len(names) - most:,} more" if len(names) > most else first
