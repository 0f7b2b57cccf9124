"""One data-parallel process, as torchrun starts it."""

import os
import shutil
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path

import psutil

from mlhw import paths
from mlhw.engine.clock import PhaseClock
from mlhw.engine.execute import failure, with_peaks
from mlhw.engine.training.parallel import Job, device_of
from mlhw.events import Ended, EventWriter
from mlhw.spec import RunSpec


def _exit_with_engine(pipe: int, folder: Path) -> None:
    while os.read(pipe, 1):
        pass
    with suppress(psutil.Error):  # another rank was quicker
        parent = psutil.Process(os.getppid())
        if "torch.distributed.run" in parent.cmdline():
            parent.kill()  # it would wait minutes for the rendezvous file
    shutil.rmtree(folder, ignore_errors=True)  # the engine died, and cannot
    if os.getpgrp() == os.getpid():
        os.killpg(os.getpid(), signal.SIGKILL)  # with this rank's loader workers
    os.kill(os.getpid(), signal.SIGKILL)


def _train(spec: RunSpec, log: EventWriter, clock: PhaseClock, folder: Path, rank: int) -> Ended:
    import torch
    from torch import distributed

    from mlhw.engine.training.prepare import prepare
    from mlhw.engine.training.train import train

    clock.enter("device")
    if spec.device_kind == "cuda":
        torch.cuda.set_device(spec.device)
    backend = "nccl" if spec.device_kind == "cuda" else "gloo"
    distributed.init_process_group(backend, f"file://{folder / 'group'}", rank=rank, world_size=spec.nproc)
    ended = train(prepare(spec, log, clock, rank=rank, world=spec.nproc), log, clock)
    distributed.barrier()  # so that none leaves while another still reads from it
    return ended


def main() -> None:
    folder, rank = Path(sys.argv[1]), int(os.environ["RANK"])
    threading.Thread(target=_exit_with_engine, args=(os.dup(0), folder), daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    job = Job.model_validate_json((folder / "job.json").read_bytes())
    spec = job.spec.but(device=device_of(job.spec, rank))
    with EventWriter(job.log if rank == 0 else folder / f"log-{rank}.jsonl") as log:
        clock = PhaseClock(log, job.since)
        try:
            ended = _train(spec, log, clock, folder, rank)
        except (Exception, SystemExit) as error:
            ended = failure(spec, error)
        clock.stop()
    paths.write_atomically(folder / f"ended-{rank:02}.json", with_peaks(spec, ended).model_dump_json())
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(1 if ended.status == "failed" else 0)  # a failure makes torchrun stop the other ranks


if __name__ == "__main__":
    main()
