"""After a run has run out of memory, find a batch size that fits by trying it."""

import gc

import torch

from mlhw.engine import memory
from mlhw.engine.loop.epochs import Loop
from mlhw.engine.loop.step import EagerStep
from mlhw.machine.allotment import available_ram_mib


def explain_shortage(loop: Loop) -> str:
    """The run's error message. The loop cannot be used afterwards."""
    spec = loop.spec.but(batch_size=min(loop.spec.batch_size, loop.schedule.n_rows))
    loop.step = loop.eager  # a CUDA graph holds its memory for as long as it lives
    _release(loop)
    estimate = memory.samples_that_fit(
        spec, loop.need, loop.backend.total_gpu_bytes() or available_ram_mib() * 2**20 + loop.need.fixed
    )
    message = f"The {loop.backend.name} ran out of memory at a batch size of {spec.batch_size}."
    if loop.schedule.world > 1 or not estimate:  # the other ranks would wait for this one's trials
        return f"{message} {memory.way_out(spec, estimate)}"
    sizes = (estimate >> halvings for halvings in range(estimate.bit_length()))
    if fitting := next((size for size in sizes if _fits(loop, size)), None):
        return f"{message} {memory.way_out(spec, fitting)}"
    return f"{message} {memory.way_out(spec, estimate)} Smaller trial steps ran out too, so see what else holds memory."


def _fits(loop: Loop, n_samples: int) -> bool:
    step = EagerStep(loop.model, loop.eager.optimizer, loop.backend)
    try:
        for x, y in loop.train_feed.batches(torch.arange(n_samples).repeat(2), [n_samples] * 2):
            step(x, y)  # twice, since the optimizer's state may not exist before the first
        loop.backend.synchronize()
    except Exception:  # such as batch norm on one sample: that size is no way out either
        pass
    else:
        return True
    _release(loop)
    return False


def _release(loop: Loop) -> None:
    loop.model.train().zero_grad()
    gc.collect()
    if loop.backend.kind != "cpu":
        getattr(torch, loop.backend.kind).empty_cache()
