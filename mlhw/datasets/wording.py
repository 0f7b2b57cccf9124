"""Phrases that the readers' notes and errors share."""

from collections.abc import Sequence


def shown(text: str) -> str:
    """A user's text in quotes, cut short, and printable even when it is a file name in no known encoding."""
    text = text.encode(errors="replace").decode()
    return f'"{text if len(text) <= 60 else text[:28] + "…" + text[-28:]}"'


def some(names: Sequence[str], most: int = 8) -> str:
    """The first few names in quotes, and how many more there are."""
    first = ", ".join(shown(name) for name in names[:most])
    return f"{first} and {len(names) - most:,} more" if len(names) > most else first
