"""With this folder on PYTHONPATH, the engine process keeps its real harness but sleeps in place of training.

Tests of the queue then need no torch. The learning rate is the seconds that an epoch sleeps.
"""

import sys
import time
import types


def execute(spec, log, dispatched_at):
    from mlhw.events import Ended
    from mlhw.machine.snapshot import snapshot
    from mlhw.results import Epoch, Setup

    machine = snapshot()
    log.write(machine, Setup(device_name="stand-in", threads=machine.allotted_cores))
    for number in range(1, spec.epochs + 1):
        time.sleep(spec.lr)
        log.write(Epoch(epoch=number, train_s=spec.lr, loss=1 / number, accuracy=0.5))
    log.write(Ended(status="succeeded", wall_s=time.monotonic() - dispatched_at))


if "mlhw.engine" in sys.orig_argv:
    module = sys.modules["mlhw.engine.execute"] = types.ModuleType("mlhw.engine.execute")
    module.execute, module.preload = execute, lambda: None
