"""Jobs other than training a network: classical models, the probe and the benchmarks."""

from importlib import import_module

from mlhw.engine.clock import PhaseClock
from mlhw.events import EventWriter
from mlhw.spec import RunSpec
from mlhw.workloads import is_classical


def perform(spec: RunSpec, log: EventWriter, clock: PhaseClock) -> None:
    """Write the job's records, or raise. Its module is imported only now: a classical model never loads torch."""
    module = "classical" if spec.task in ("train", "probe") and is_classical(spec.model) else spec.task
    import_module(f"{__name__}.{module}").perform(spec, log, clock)
