"""Keep a fitted scikit-learn model. It does not import torch."""

from typing import Any

from mlhw.datasets import Loaded
from mlhw.events import EventWriter
from mlhw.spec import RunSpec


def keep_classical(model: Any, spec: RunSpec, data: Loaded, log: EventWriter) -> None:
    """Save the fitted model, or log why it was not saved."""
