"""The fitted constants that scripts/fit_predictor.py writes, and the error summary beside them."""

import json
from collections.abc import Mapping
from functools import cache
from math import exp
from typing import Any

from mlhw.paths import bundled


@cache
def coefficients() -> dict[str, Any]:
    """The constants, by the section of the fit that they come from. Callers must not change them."""
    return _read("coefficients.json")


@cache
def accuracy() -> dict[str, Any]:
    """Cross-validated errors by source, and binned counts of predicted against measured."""
    return _read("accuracy.json")


def with_factors(
    ideal_s: Mapping[str, float], traits: Mapping[str, float], log_factors: Mapping[str, Mapping[str, float]]
) -> dict[str, float]:
    """Each term's seconds times its fitted factors, each as strongly as its trait applies."""
    applying = [(strength, log_factors[trait]) for trait, strength in traits.items() if trait in log_factors]
    return {
        term: seconds * exp(sum(strength * factors.get(term, 0) for strength, factors in applying))
        for term, seconds in ideal_s.items()
    }


def _read(name: str) -> dict[str, Any]:
    document: dict[str, Any] = json.loads((bundled("data") / "catalog" / name).read_text(encoding="utf-8"))
    return document
