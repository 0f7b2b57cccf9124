"""Load a run's dataset, and log the progress of downloading and decoding it. It does not import torch."""

from mlhw import datasets
from mlhw.engine.clock import PhaseClock
from mlhw.spec import RunSpec


def load_data(spec: RunSpec, clock: PhaseClock) -> datasets.Loaded:
    def progress(activity: str, done: int, total: int | None) -> None:
        clock.report(f"{activity}: {done / total:.0%}" if total else activity)

    datasets.fetch(spec.dataset, progress)
    return datasets.load_for(spec, progress)
