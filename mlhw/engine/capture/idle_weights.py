"""Leave out of a step the weights that only ever meet padding.

Deep in a network that was given small images, a 3×3 filter may see a single pixel. Its other taps get a gradient of
exactly zero, so the optimizer's state for them stays zero, and an update changes them only by its weight decay.
"""

from dataclasses import replace
from functools import partial
from math import prod

from torch import Tensor

from mlhw.engine.capture import taps
from mlhw.engine.capture.c_code import block_products
from mlhw.engine.capture.c_code.native import dense
from mlhw.engine.capture.c_code.program import Function, compiled
from mlhw.engine.capture.c_code.updates import is_plain_update, write_update
from mlhw.engine.capture.kernels import examples, fastest, sizes_of
from mlhw.engine.capture.tape import Call, Convolution, Tape, Value, aten
from mlhw.engine.devices import Backend
from mlhw.engine.measuring import Memo

_FEWEST_IDLE = 100_000  # weights in one layer; fewer are updated from the cache in no time


def skip_idle_weights(tape: Tape, backend: Backend) -> int:
    """Do so wherever it measures faster, and return in how many layers. Raises `NoCompilerError`."""
    update = tape.kernel_calls()[-1]
    if not is_plain_update(update):
        return 0
    read_by, made_by = tape.readers(), tape.makers()
    weights, gradients = update.args[:2]
    layers = {}
    for index, gradient in enumerate(gradients):
        plans = _plans_if_idle(made_by.get(gradient), weights[index]) if read_by[gradient] == [update] else None
        if plans and _is_faster(made_by[gradient], backend):
            layers[index] = plans
    if not layers:
        return 0

    kept = {index: gradients[index].empty().zero_() for index in layers}  # a gradient's zeros are never written again
    function = Function()
    for index, plans in layers.items():
        write_update(function, _update_of_live(update, index, kept[index], plans))
    updates = compiled([function])

    decays = []
    for index, plans in layers.items():
        _compute_into(tape, made_by[gradients[index]], kept[index], plans)
        if decay := update.kwargs["lr"] * update.kwargs["weight_decay"]:
            decays.append(Call(aten.mul_.Scalar, (weights[index], 1 - decay)))
    if len(layers) < len(weights):
        others = tuple([value for index, value in enumerate(each) if index not in layers] for each in update.args)
        updates.append(replace(update, args=others))
    tape.replace(update, *decays, *updates)
    return len(layers)


def _is_faster(backward: Call, backend: Backend) -> bool:
    """Whether the weight's gradient takes less time by taps. The shorter update is a gain on top of that."""

    def time_both() -> bool:
        args = examples([*backward.args[:-1], [False, True, False]])
        return fastest(backward.function, {"taps": taps.gradients_by_taps}, args, backend) == "taps"

    sizes = sizes_of(backward.args)
    return bool(Memo(backend, "idle weights", block_products.SOURCE.read_text()).recall(sizes, time_both))


def _update_of_live(update: Call, index: int, gradient: Tensor, plans: taps.Plans) -> Call:
    """The optimizer's call for the live part of one weight, without its decay."""
    weights, _, *states = update.args
    live_states = [[_live(state[index].constant, plans)] if state else [] for state in states]
    args = [_live(weights[index].constant, plans)], [_live(gradient, plans)], *live_states
    return replace(update, args=args, kwargs={**update.kwargs, "weight_decay": 0.0})


def _plans_if_idle(maker: Call | None, weight: Value) -> taps.Plans | None:
    if maker is None or maker.function is not aten.convolution_backward.default:
        return None
    convolution = Convolution.of(maker)
    if convolution.weight is not weight or not taps.suits(convolution):
        return None
    if not all(value.strides[1] == 1 for value in (weight, maker.result[1])):  # channels-last, since they are dense
        return None
    plans = taps.plans_for(convolution.source.shape, weight.shape, convolution.stride, convolution.padding)
    return plans if plans.idle_share * prod(weight.shape) >= _FEWEST_IDLE else None


def _live(tensor: Tensor, plans: taps.Plans) -> Value:
    """The part of a filter, or of its state, that meets pixels. A count of steps stays whole."""
    return Value.like(tensor.detach()[:, :, plans.rows, plans.columns] if tensor.dim() else tensor, constant=True)


def _compute_into(tape: Tape, backward: Call, kept: Tensor, plans: taps.Plans) -> None:
    """Take the weight's gradient out of a convolution's backward call, and have it written into `kept`."""
    of_input, of_weight, of_bias = backward.result
    of_weight.constant = kept
    calls = [Call(partial(_weight_gradient, plans), (*backward.args[:2], of_weight))]
    for_input, _, for_bias = backward.args[-1]
    if for_input or for_bias:
        args = (*backward.args[:-1], [for_input, False, for_bias])
        calls.append(replace(backward, args=args, result=[of_input, None, of_bias]))
    tape.replace(backward, *calls)


def _weight_gradient(plans: taps.Plans, gradient: Tensor, source: Tensor, result: Tensor) -> None:
    plans.of_weight(dense(gradient), dense(source), result)
