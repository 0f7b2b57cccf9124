"""Run one job and log all that happens. It imports torch only for a job that needs it."""

import sys
import traceback
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from mlhw import workloads
from mlhw.engine import memory
from mlhw.engine.clock import PhaseClock
from mlhw.errors import MlhwError
from mlhw.events import Ended, EventWriter
from mlhw.machine import snapshot
from mlhw.spec import RunSpec
from mlhw.workloads.loop_options import check_options

_MAX_ERROR_CHARS = 2_000


def preload() -> None:
    """Do the slow imports while no job is waiting. It starts no device and no thread pool."""
    for module in ("mlhw.engine.training.prepare", "mlhw.engine.training.train", "torchvision"):
        import_module(module)
    snapshot.snapshot()


def execute(spec: RunSpec, log: EventWriter, dispatched_at: float) -> None:
    """Write every event from `Machine` to `Ended`. `dispatched_at` is the `time.monotonic()` at which the run began."""
    clock = PhaseClock(log, dispatched_at)
    try:
        log.write(snapshot.snapshot())
        ended = _perform(spec, log, clock)
    except (Exception, SystemExit) as error:  # a user's model may call sys.exit
        ended = failure(spec, error)
    log.write(with_peaks(spec, ended).but(wall_s=clock.stop()))


def _perform(spec: RunSpec, log: EventWriter, clock: PhaseClock) -> Ended:
    """Run the spec's task. Its module is imported only now, so that a classical model never loads torch."""
    if spec.script:
        from mlhw.engine.script.measure import measure

        return measure(spec, log, clock)
    if spec.task in ("train", "probe") and workloads.is_classical(spec.model):
        from mlhw.engine.training.classical import train_classical

        train_classical(spec, log, clock)
    elif spec.task == "train":
        return _train_network(spec, log, clock)
    else:
        import_module(f"mlhw.engine.benchmarks.{spec.task.replace('-', '_')}").perform(spec, log, clock)
    return Ended(status="succeeded")


def _train_network(spec: RunSpec, log: EventWriter, clock: PhaseClock) -> Ended:
    workloads.model_info(spec.model)  # refuses an unknown model before anything slow
    check_options(spec)
    if spec.nproc > 1:
        from mlhw.engine.training.parallel import train_in_parallel

        return train_in_parallel(spec, log, clock)
    clock.report("Loading PyTorch")
    from mlhw.engine.training.prepare import prepare
    from mlhw.engine.training.train import train

    return train(prepare(spec, log, clock), log, clock)


def failure(spec: RunSpec, error: BaseException) -> Ended:
    """The `Ended` event of a run that raised this error."""
    out_of_memory = memory.is_out_of_memory(error)
    if isinstance(error, MlhwError):
        message = str(error)
    elif out_of_memory:
        message = (
            f"The job ran out of memory on {spec.device}. Try a smaller model or input, "
            f"or a batch size of {max(1, spec.batch_size // 2)} or less."
        )
    else:
        traceback.print_exception(error)
        message = f"{type(error).__name__}: {error}"[:_MAX_ERROR_CHARS] + _line_in_users_file(spec, error)
    return Ended(status="failed", error=message, error_kind="out_of_memory" if out_of_memory else None)


def with_peaks(spec: RunSpec, ended: Ended) -> Ended:
    """Add this process's peak RAM and GPU memory to an ending that lacks them."""
    if ended.peak_ram_mib is not None or spec.script:  # a script has a process of its own
        return ended
    gpu_mib = None
    if devices := sys.modules.get("mlhw.engine.devices"):  # importing it would load torch
        with suppress(RuntimeError):  # a CUDA error stays with the process
            gpu_mib = devices.peak_gpu_mib(spec.device)
    return ended.but(peak_ram_mib=memory.peak_ram_mib(), peak_gpu_mib=gpu_mib)


def _line_in_users_file(spec: RunSpec, error: BaseException) -> str:
    """The last line of the user's own file that the error passed through."""
    if workloads.is_users_code(spec.model):
        name = Path(spec.model.rpartition(":")[0]).name
        for frame in reversed(traceback.extract_tb(error.__traceback__)):
            if Path(frame.filename).name == name:
                return f" ({name}, line {frame.lineno})"
    return ""
