"""Escape users' text, so that Markdown, spreadsheets and terminals show it and do not interpret it."""

import csv
import io
import re
from collections.abc import Iterable

_ASCII_PUNCTUATION = re.compile(r"([!-/:-@\[-`{-~])")
# Streamlit looks for web and mail addresses and for :codes: after it has removed the escapes. An empty span, which
# adds nothing to what is shown or copied, breaks them up.
_SEEN_THROUGH_ESCAPES = re.compile(
    r"(?<=\w)(?=\\:\\/\\/)|(?<=www)(?=\\\.)|(?=\\@)|(?<=\\:)(?=(?:[a-z0-9]|\\[_+-])+\\:)", re.IGNORECASE
)
_EMPTY_SPAN = ":small[]"
_COMMAND = re.compile(r"(?<!`)(`(?:mlhw|pip) [\w .=-]+`)(?!`)")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def for_markdown(text: str) -> str:
    """One line in which Streamlit finds no markup, maths, link or emoji code."""
    return _escaped(" ".join(text.split()))


def message_for_markdown(text: str) -> str:
    """As `for_markdown`, but a command that the message quotes in backticks is shown as code."""
    parts = _COMMAND.split(" ".join(text.split()))  # text and commands alternate
    return "".join(_escaped(part) if index % 2 == 0 else part for index, part in enumerate(parts))


def for_spreadsheet(text: str) -> str:
    """A cell that Excel and Sheets show instead of evaluating."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r")) else text


def as_csv(rows: Iterable[Iterable[object]]) -> str:
    """The rows as CSV, in which no text can act as a formula."""
    text = io.StringIO()
    csv.writer(text).writerows([for_spreadsheet(c) if isinstance(c, str) else c for c in row] for row in rows)
    return text.getvalue()


def shortened(text: str, most: int) -> str:
    """The text on one line. Beyond `most` characters it loses its middle, since names often differ at their ends."""
    line, half = " ".join(text.split()), most // 2
    return line if len(line) <= most else f"{line[:half]}…{line[-half:]}"


def last_line(output: str) -> str:
    """The last line that a program printed, which usually names its error."""
    return output.strip().rpartition("\n")[2]


def for_terminal(text: str) -> str:
    """Text without control characters, which could move the cursor or retitle the window."""
    return _CONTROL.sub("\ufffd", text)


def _escaped(text: str) -> str:
    return _SEEN_THROUGH_ESCAPES.sub(_EMPTY_SPAN, _ASCII_PUNCTUATION.sub(r"\\\1", text))
