"""Normalise the text of cells, labels and names, and tell numbers, words and missing values apart."""

import re
import unicodedata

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
