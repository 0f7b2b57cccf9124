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
from mlhw.engine.capture.tape import Call, Convolution, Tape, Value, aten

_FEWEST_IDLE = 100_000  # weights in one layer; fewer are updated from the cache in no time


def skip_idle_weights(tape: Tape) -> int:
    """Returns in how many layers. Raises `NoCompilerError`, and then leaves the tape as it was."""
    update = tape.kernel_calls()[-1]
    if not is_plain_update(update):
        return 0
    read_by, made_by = tape.readers(), tape.makers()
    weights, gradients = update.args[:2]
    layers = {}
    for index, gradient in enumerate(gradients):
        if read_by[gradient] == [update] and (plans := _plans_if_idle(made_by.get(gradient), weights[index])):
            layers[index] = plans
    if not layers:
        return 0

    block_products.kernel()
    # The gradient keeps its memory, and so its zeros.
    kept = {index: gradients[index].empty().zero_() for index in layers}
    function = Function()
    for index, plans in layers.items():
        tensors = [[_live(each[index].constant, plans)] if each else [] for each in (weights, *update.args[2:])]
        tensors.insert(1, [_live(kept[index], plans)])
        write_update(function, replace(update, args=tuple(tensors), kwargs={**update.kwargs, "weight_decay": 0.0}))
    added = compiled([function])

    for index, plans in layers.items():
        _compute_into(tape, made_by[gradients[index]], kept[index], plans)
        if decay := update.kwargs["lr"] * update.kwargs["weight_decay"]:
            added.insert(0, Call(aten.mul_.Scalar, (weights[index], 1 - decay)))
    others = tuple([value for index, value in enumerate(each) if index not in layers] for each in update.args)
    tape.replace(update, *added, *([replace(update, args=others)] if others[0] else []))
    return len(layers)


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
