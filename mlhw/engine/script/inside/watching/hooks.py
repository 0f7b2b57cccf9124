"""The hooks into PyTorch that tell the watcher what a script does.

Nothing stays on the script's own objects, so a model that it saves does not depend on mlhw. Where torch.compile traces
through a hook, the hook does nothing, so that the script gets the graphs that it would get without it.
"""

from __future__ import annotations

import atexit
import inspect
import sys
import warnings
from collections import deque
from functools import partial, wraps
from time import perf_counter
from types import CodeType
from typing import Any

import torch
from torch.nn.modules import module as modules
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook
from torch.utils.data import IterableDataset, dataloader, get_worker_info
from torch.utils.data._utils import fetch

from mlhw.engine.script.inside import channel
from mlhw.engine.script.inside.imports import when_imported
from mlhw.engine.script.inside.watching.batches import dataset_key, length_of, samples_in
from mlhw.engine.script.inside.watching.watcher import Watcher

_HOOK = -1  # our key among a module's hooks. PyTorch counts its own up from 0
_TIMED_FETCHES = 100  # by each of a loader's workers
_MOST_BATCHES_AHEAD = 10_000
_watcher = Watcher()
_entered: list[Any] = []  # the model whose forward pass is running
_is_compiling = getattr(torch.compiler, "is_compiling", torch._utils.is_compiling)


def install(settings: dict[str, Any]) -> None:
    if settings["cpu_only"] and torch.backends.mps.is_built():  # an environment variable hides the other GPUs
        torch._C._mps_is_available = lambda: False
    if settings["whole"]:
        _watcher.report_epochs_at_once(settings["steps_per_epoch"])
    modules._global_forward_pre_hooks[_HOOK] = _before_forward
    warnings.filterwarnings("ignore", message=r"Using `torch\.compile\(module\)` when there are global hooks")
    register_optimizer_step_pre_hook(_before_step)
    register_optimizer_step_post_hook(_after_step)
    scaler = getattr(torch.amp, "GradScaler", torch.cuda.amp.GradScaler)
    for holder, name, hook in (
        (torch.autograd, "backward", _backward),
        (torch.autograd, "grad", _gradient),
        (torch.nn.Module, "eval", _eval),
        (torch.autocast, "__enter__", _enter_autocast),
        (scaler, "step", _scaled_step),
        (torch.serialization, "_open_zipfile_writer", _save),
        (dataloader.DataLoader, "__iter__", _start_loader),
        (dataloader._BaseDataLoaderIter, "_next_index", _draw_indices),
        (dataloader._BaseDataLoaderIter, "__next__", _load),
        (fetch._MapDatasetFetcher, "fetch", _fetch),
        (fetch._IterableDatasetFetcher, "fetch", _fetch),
    ):
        setattr(holder, name, _hooked(getattr(holder, name), hook))
    when_imported("torch._dynamo", _keep_from_compiler)
    atexit.register(_watcher.finish)


def _hooked(original: Any, hook: Any) -> Any:
    @wraps(original)
    def hooked(*args: Any, **kwargs: Any) -> Any:
        if _is_compiling():
            return original(*args, **kwargs)
        return hook(original, *args, **kwargs)

    return hooked


def _before_forward(model: Any, args: Any) -> None:
    """Runs for the outermost module alone: it leaves while that one runs, so that the layers inside cost nothing."""
    if _is_compiling():
        return
    # A global hook is not given the keyword arguments, which are all that a transformers model gets.
    inputs = args or sys._getframe(1).f_locals.get("kwargs")
    if _watcher.forward(model, inputs):
        modules._global_forward_pre_hooks.pop(_HOOK, None)
        if not _watcher.ignores_modules:
            model._forward_hooks[_HOOK] = _after_forward
            _entered.append(model)


def _after_forward(*_: Any) -> None:
    if not _is_compiling():
        _listen_for_models()


def _listen_for_models() -> None:
    while _entered:
        _entered.pop()._forward_hooks.pop(_HOOK, None)
    modules._global_forward_pre_hooks[_HOOK] = _before_forward


def _end_pass() -> None:
    """The script goes on to something else. A forward pass that raised an error never told of its end."""
    _watcher.end_pass()
    _listen_for_models()


def _eval(original: Any, module: Any) -> Any:
    if _watcher.knows(module):  # and not a frozen part of a model, which may call this in each forward pass
        _end_pass()
    return original(module)


def _backward(original: Any, tensors: Any, *args: Any, **kwargs: Any) -> Any:
    _end_pass()
    return _watcher.backward(tensors, partial(original, tensors, *args, **kwargs))


def _gradient(original: Any, outputs: Any, *args: Any, **kwargs: Any) -> Any:
    run = partial(original, outputs, *args, **kwargs)
    is_last = len(args) < 4 and not kwargs.get("create_graph")  # nothing more is derived from it
    if not (is_last and _watcher.sees_no_optimizer):
        return _watcher.gradient(run)
    _end_pass()
    return _watcher.backward(outputs, run)


def _before_step(optimizer: Any, args: Any, kwargs: Any) -> None:
    if not _is_compiling():
        _watcher.start_update(sys._getframe(1))


def _after_step(optimizer: Any, args: Any, kwargs: Any) -> None:
    if not _is_compiling():
        _watcher.end_update(sys._getframe(1), optimizer)
        _end_pass()  # in case its gradients came from no backward pass


def _scaled_step(original: Any, scaler: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
    return _watcher.scaled_update(optimizer, partial(original, scaler, optimizer, *args, **kwargs))


def _enter_autocast(original: Any, autocast: Any) -> Any:
    if autocast._enabled and torch.is_grad_enabled():
        _watcher.facts.autocast[autocast.device] = autocast.fast_dtype
    return original(autocast)


def _save(original: Any, *args: Any, **kwargs: Any) -> Any:
    _end_pass()
    _watcher.save()
    return original(*args, **kwargs)


def _start_loader(original: Any, loader: Any) -> Any:
    _end_pass()
    about = _watcher.start_loader(loader)
    if getattr(loader, "_iterator", None) is not None:  # persistent workers, which may have been left in mid-epoch
        _sizes_ahead(loader._iterator).clear()
    iterator = original(loader)
    iterator._mlhw_loader = about
    return iterator


def _sizes_ahead(iterator: Any) -> deque[int]:
    """The sizes of the batches that a loader has drawn the samples of, and has yet to deliver."""
    sizes: deque[int] = vars(iterator).setdefault("_mlhw_sizes", deque(maxlen=_MOST_BATCHES_AHEAD))
    return sizes


def _draw_indices(original: Any, iterator: Any) -> Any:
    indices = original(iterator)
    if iterator._auto_collation and not isinstance(iterator._dataset, IterableDataset):
        _sizes_ahead(iterator).append(length_of(indices) or 0)
    return indices


def _load(original: Any, iterator: Any) -> Any:
    about = getattr(iterator, "_mlhw_loader", None)
    if about is None or get_worker_info():
        return original(iterator)
    batch = _watcher.load(partial(original, iterator))
    sizes = _sizes_ahead(iterator)
    _watcher.count_batch(about["key"], sizes.popleft() if sizes else samples_in(batch, about["batch_size"]))
    return batch


def _fetch(original: Any, fetcher: Any, possibly_batched_index: Any) -> Any:
    """Time a worker's batches. The script waits for none of that while its step is the slower of the two."""
    done = getattr(fetcher, "_mlhw_fetches", 0)
    if done >= _TIMED_FETCHES or not get_worker_info():
        return original(fetcher, possibly_batched_index)
    fetcher._mlhw_fetches = done + 1
    began = perf_counter()
    batch = original(fetcher, possibly_batched_index)
    if done:  # the first opens files and fills caches
        size = length_of(possibly_batched_index)
        channel.send("fetch", dataset=dataset_key(fetcher.dataset), size=size, seconds=perf_counter() - began)
    return batch


def _keep_from_compiler(dynamo: Any) -> None:
    """Where compiled code falls back on Python, torch.compile would compile each function of ours that it meets."""
    ours = [module for name, module in sys.modules.items() if name.startswith("mlhw.engine.script.inside.")]
    holders = [*ours, *(value for module in ours for value in vars(module).values() if inspect.isclass(value))]
    members = [
        value.fget if isinstance(value, property) else value for holder in holders for value in vars(holder).values()
    ]
    functions = [member for member in members if inspect.isfunction(member)]
    for function in [*functions, _hooked(print, print)]:  # all that `_hooked` makes share one code object
        if function.__globals__["__name__"].startswith("mlhw."):
            _skip(dynamo, function.__code__)


def _skip(dynamo: Any, code: CodeType) -> None:
    dynamo.eval_frame.skip_code(code)
    for inner in filter(inspect.iscode, code.co_consts):  # a comprehension is a function of its own
        _skip(dynamo, inner)
