"""A stand-in for a file function, which the overlay's own calls go past."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import update_wrapper
from typing import Any

_busy = threading.local()


class Redirected:
    """Stands in for a built-in function. Like one, it does not become a method when a class holds it."""

    def __init__(self, original: Callable[..., Any], redirected: Callable[..., Any]) -> None:
        update_wrapper(self, original, updated=())
        self._original, self._redirected = original, redirected

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if getattr(_busy, "now", False):  # the overlay's own calls
            return self._original(*args, **kwargs)
        _busy.now = True
        try:
            return self._redirected(self._original, *args, **kwargs)
        finally:
            _busy.now = False

    def __reduce__(self) -> str:
        return str(self._original.__name__)
