"""The fitted constants that scripts/fit_predictor.py writes, and the error summary beside them."""

import json
from functools import cache
from typing import Any

from mlhw.paths import bundled


@cache
def coefficients() -> dict[str, Any]:
    """Sections `time`, `memory` and `scaling`. Callers must not change it."""
    return _read("coefficients.json")


@cache
def accuracy() -> dict[str, Any]:
    """Cross-validated errors by source, and binned counts of predicted against measured."""
    return _read("accuracy.json")


def _read(name: str) -> dict[str, Any]:
    document: dict[str, Any] = json.loads((bundled("data") / "catalog" / name).read_text(encoding="utf-8"))
    return document
