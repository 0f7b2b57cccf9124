"""A configuration's values, each checked as it is read."""

from typing import Any

from mlhw.errors import InputError
from mlhw.workloads.config_files import Config

_LARGEST = 10**9


class Settings:
    def __init__(self, values: Config, called: str) -> None:
        self.values, self.called = values, called

    def count(self, key: str, default: int | None = None, *, most: int = _LARGEST) -> int:
        """A positive whole number. With a `default`, the key may also be absent, null or 0."""
        value = self.values.get(key)
        if default is not None and value in (None, 0):
            return default
        if isinstance(value, bool) or not isinstance(value, int) or not 1 <= value <= most:
            raise self.wrong(key, f"a whole number from 1 to {most:,}")
        return value

    def number(self, key: str, default: float = 0, *, most: float = _LARGEST) -> float:
        value = self.values.get(key)
        if value is None:
            return default
        if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= most:
            raise self.wrong(key, f"a number from 0 to {most:,}")
        return value

    def flag(self, key: str) -> bool:
        value = self.values.get(key)
        if value not in (None, True, False):
            raise self.wrong(key, "true or false")
        return bool(value)

    def word(self, key: str) -> str:
        value = self.values.get(key) or ""
        if not isinstance(value, str):
            raise self.wrong(key, "a text")
        return value

    def items(self, key: str) -> list[Any]:
        value = self.values.get(key) or []
        if not isinstance(value, list):
            raise self.wrong(key, "a list")
        return value

    def part(self, key: str) -> "Settings":
        value = self.values.get(key) or {}
        if not isinstance(value, dict):
            raise self.wrong(key, "an object with keys of its own")
        return Settings(value, self.called)

    def with_defaults(self, defaults: Config) -> "Settings":
        return Settings(defaults | self.values, self.called)

    def wrong(self, key: str, expected: str) -> InputError:
        found = f"is {self.values[key]!r:.40}" if key in self.values else "is missing"
        return InputError(f'In {self.called}, "{key}" {found}. It must be {expected}.')
