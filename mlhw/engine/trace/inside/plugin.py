"""Put the tracer into a script's process, as soon as it has imported torch."""

from __future__ import annotations

import atexit
import sys
import threading
import traceback
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
import torch.utils.checkpoint
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from mlhw.engine.script.inside import channel
from mlhw.engine.script.inside.imports import when_imported
from mlhw.engine.trace.inside import cuda
from mlhw.engine.trace.inside.calls import Calls
from mlhw.engine.trace.inside.device import StandIn
from mlhw.engine.trace.inside.downloads import skip_weights
from mlhw.engine.trace.inside.ledger import Ledger
from mlhw.engine.trace.inside.steps import Steps
from mlhw.engine.trace.inside.values import is_machinery, is_scripts_own
from mlhw.engine.trace.pretrained import from_configs
from mlhw.engine.trace.shapes import META

OLDEST_TORCH = (2, 4)
patched: Any = torch
_for_good = ExitStack()  # the modes are never left


def install(settings: dict[str, Any]) -> None:
    if tuple(int(part) for part in torch.__version__.split(".")[:2]) < OLDEST_TORCH:
        channel.send("too old", version=str(torch.__version__), oldest=".".join(map(str, OLDEST_TORCH)))
        raise SystemExit
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork
    steps = Steps(Ledger(), settings)
    device = StandIn(steps)
    cuda.pretend()
    skip_weights()
    _for_good.enter_context(from_configs(steps.notes))
    when_imported("bitsandbytes.optim.optimizer", _stand_in_for_bitsandbytes)
    steps.loaders.install()
    Calls(steps).install()
    _make_weights_weightless(steps.ledger, device)
    _follow_backward(steps, device)
    _follow_optimizers(steps)
    _run_eagerly(steps)
    _reach_threads(device)
    _follow_checkpointing(steps)
    _follow_autocast(steps, device)
    sys.excepthook = _print_own_frames
    atexit.register(_at_exit, steps)
    _for_good.enter_context(steps.ledger)
    _for_good.enter_context(device)


def _print_own_frames(kind: Any, error: BaseException, trace: Any) -> None:
    """Only the end of the output is shown, and the script's own lines must be in it."""
    frames = [frame for frame in traceback.extract_tb(trace) if not is_machinery(frame.filename)]
    lines = "".join(traceback.format_exception_only(kind, error)).splitlines()[:4]
    print("Traceback:\n", *traceback.format_list(frames), "\n".join(lines), sep="", file=sys.stderr)


def _at_exit(steps: Steps) -> None:
    with torch._C.DisableTorchFunction():
        steps.at_exit()


def _make_weights_weightless(ledger: Ledger, device: StandIn) -> None:
    new = nn.Parameter.__new__

    def make(cls: Any, data: Any = None, requires_grad: bool = True) -> Any:
        with torch._C.DisableTorchFunction():
            weight = new(cls, device.weightless(torch.empty(0) if data is None else data), requires_grad)
            ledger.add_weight(weight)
        return weight

    def make_lazy(cls: Any, requires_grad: bool | None = None, *_: Any, dtype: Any = None, **__: Any) -> Any:
        is_weight = issubclass(cls, nn.Parameter)
        with torch._C.DisableTorchFunction():
            empty = torch.empty(0, dtype=dtype, device=META)
            lazy = torch.Tensor._make_subclass(cls, empty, is_weight if requires_grad is None else requires_grad)
        if is_weight:
            ledger.add_weight(lazy)
        return lazy

    def register(_module: nn.Module, _name: str, weight: Any) -> None:
        """A library's own kind of weight, such as a 4-bit one, is made without `Parameter.__new__`."""
        if weight is not None and id(weight) not in ledger.weights:
            ledger.add_weight(weight)

    nn.modules.module.register_module_parameter_registration_hook(register)
    patched.nn.Parameter.__new__ = make
    patched.nn.UninitializedParameter.__new__ = patched.nn.UninitializedBuffer.__new__ = make_lazy


def _follow_backward(steps: Steps, device: StandIn) -> None:
    run, ledger = patched.autograd._engine_run_backward, steps.ledger

    def run_backward(*args: Any, **kwargs: Any) -> Any:
        # torch.autograd.grad, as for a gradient penalty, ends no pass.
        ends_a_pass = not ledger.in_backward and not ledger.muted and kwargs.get("accumulate_grad")
        if ends_a_pass:
            device.drop_cast_weights()
            with torch._C.DisableTorchFunction():
                steps.before_backward()
        ledger.in_backward += 1
        try:
            with device:  # it stepped aside to make this call, and checkpointing runs the model again within it
                return run(*args, **kwargs)
        finally:
            ledger.in_backward -= 1
            if ends_a_pass:
                device.drop_cast_weights()
                with torch._C.DisableTorchFunction():
                    steps.after_backward()

    patched.autograd._engine_run_backward = run_backward


def _follow_checkpointing(steps: Steps) -> None:
    def describe(tensor: torch.Tensor) -> dict[str, Any]:
        steps.step.checkpointing = True
        return {"shape": tensor.shape, "dtype": tensor.dtype}  # and not the device, which has two names here

    def checkpoint_as_model(function: Any, *args: Any, **kwargs: Any) -> Any:
        """Outside a model, it must get an enlarged batch before it saves its inputs."""
        if not steps.is_inside and torch.is_grad_enabled():
            with torch._C.DisableTorchFunction():
                args, _ = steps.model_call(None, args, {})
        steps.depth += 1
        try:
            return checkpoint(function, *args, **kwargs)
        finally:
            steps.depth -= 1

    checkpoint, patched.utils.checkpoint.checkpoint = torch.utils.checkpoint.checkpoint, checkpoint_as_model
    patched.utils.checkpoint._allowed_determinism_checks_to_fns["default"] = describe


def _follow_autocast(steps: Steps, device: StandIn) -> None:
    def block_ended() -> None:
        if not steps.experiment.autocast:  # or else ours goes on, round the script's disabled one
            device.drop_cast_weights()

    patched.clear_autocast_cache = block_ended


def _follow_optimizers(steps: Steps) -> None:
    """Leave an optimizer's own operators out, since the predictor works them out from its kind."""
    start, ledger = torch.optim.Optimizer.__init__, steps.ledger

    def register(optimizer: Any, *args: Any, **kwargs: Any) -> None:
        start(optimizer, *args, **kwargs)
        steps.add_optimizer(optimizer)

    def enter(change: int) -> None:
        steps.updating += change
        ledger.muted += change

    def unmuted(closure: Any) -> Any:
        def run() -> Any:
            levels = steps.updating
            enter(-levels)
            try:
                return closure()
            finally:
                enter(levels)

        return run

    def before(_optimizer: Any, args: Any, kwargs: Any) -> Any:
        enter(1)
        if callable(kwargs.get("closure")):  # Lightning runs the whole step in it
            return args, {**kwargs, "closure": unmuted(kwargs["closure"])}
        return ((args[0], unmuted(args[1]), *args[2:]), kwargs) if len(args) > 1 and callable(args[1]) else None

    def after(optimizer: Any, *_: Any) -> None:
        enter(-1)
        if not steps.updating:
            with torch._C.DisableTorchFunction():
                steps.after_update(optimizer)

    patched.optim.Optimizer.__init__ = register
    register_optimizer_step_pre_hook(before)
    register_optimizer_step_post_hook(after)


def _stand_in_for_bitsandbytes(module: Any) -> None:
    """Have its optimizers make their state as usual, but call no CUDA kernel and page nothing."""
    module.Optimizer8bit.get_state_buffer = lambda _, weight, dtype=torch.float32: torch.zeros_like(weight, dtype=dtype)
    module.Optimizer1State.update_step = module.Optimizer2State.update_step = lambda *_: None


def _run_eagerly(steps: Steps) -> None:
    """Have torch.compile change nothing, and record what it was asked to compile."""

    def leave_as_it_is(model: Any = None, **options: Any) -> Any:
        if model is None:
            return partial(leave_as_it_is, **options)
        if options.get("disable") or options.get("backend") in ("eager", "aot_eager"):
            return model
        if isinstance(model, nn.Module):
            steps.compiled = True
            steps.cuda_graphs |= options.get("mode") in ("reduce-overhead", "max-autotune")
            steps.cuda_graphs |= bool((options.get("options") or {}).get("triton.cudagraphs"))
        elif is_scripts_own(sys._getframe(1).f_code.co_filename):  # libraries compile helpers that may never run
            steps.compiled_functions.add(getattr(model, "__name__", type(model).__name__))
        return model

    def compile_in_place(module: nn.Module, *_: Any, **options: Any) -> None:
        leave_as_it_is(module, **options)

    patched.compile, patched.nn.Module.compile = leave_as_it_is, compile_in_place

    # Under inference mode, operators would arrive whole that are otherwise taken apart first.
    def enter(block: Any) -> None:
        block.previous = torch.is_grad_enabled()
        torch.set_grad_enabled(not block.mode)

    patched.inference_mode.__enter__ = enter
    patched.inference_mode.__exit__ = lambda block, *_: torch._C._set_grad_enabled(block.previous)


def _reach_threads(device: StandIn) -> None:
    """A mode holds for one thread, and a script may move its batches in another."""
    start = threading.Thread.start

    def start_with_device(thread: Any) -> None:
        run = thread.run

        def run_with_device() -> None:
            with device:
                run()

        thread.run = run_with_device
        start(thread)

    threading.Thread.start = start_with_device  # type: ignore[method-assign,assignment]
