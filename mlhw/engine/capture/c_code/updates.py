"""The fused optimizers' updates as C, which unlike PyTorch's can also work on part of a tensor."""

from typing import Any

from mlhw.engine.capture.c_code.program import Function
from mlhw.engine.capture.tape import Call, aten

_OPTIMIZERS = (aten._fused_adam_.default, aten._fused_adamw_.default, aten._fused_sgd_.default)
_ADAM = """
$first += $gain1 * ($gradient - $first);
$second = $beta2 * $second + $gain2 * $gradient * $gradient;
$weight = $kept * $weight - size * $first / (__builtin_sqrtf($second) * unbias + $eps);"""
_SGD = "$weight -= $lr * $gradient;"
_SGD_WITH_MOMENTUM = "$first = $momentum * $first + $gradient; $weight -= $lr * $first;"


def is_plain_update(call: Call) -> bool:
    """Whether the call is an optimizer's, with only the settings that mlhw's own loop gives it."""
    if call.function not in _OPTIMIZERS:
        return False
    given = call.arguments
    unusual = ("amsgrad", "maximize", "nesterov", "dampening", "is_first_step", "grad_scale", "found_inf")
    decays_apart = call.function is aten._fused_adamw_.default
    return not any(map(given.get, unusual)) and (decays_apart or not given["weight_decay"])


def write_update(function: Function, call: Call) -> None:
    given = call.arguments
    for index, weight in enumerate(given["self"]):
        operands = {**given, "weight": weight, "gradient": given["grads"][index]}
        if call.function is not aten._fused_sgd_.default:
            _adam(function, operands, index)
        elif given["momentum"]:
            function.loop(weight, _SGD_WITH_MOMENTUM, {**operands, "first": given["momentum_buffer_list"][index]})
        else:
            function.loop(weight, _SGD, operands)


def _adam(function: Function, given: dict[str, Any], index: int) -> None:
    lr, beta1, beta2 = (function.number(given[name], "double") for name in ("lr", "beta1", "beta2"))
    steps = function.element(given["state_steps"][index])
    function.statements.append(f"""{{
const float size = {lr} / (1 - __builtin_pow({beta1}, {steps}));
const float unbias = 1 / __builtin_sqrt(1 - __builtin_pow({beta2}, {steps}));""")
    state = {"first": given["exp_avgs"][index], "second": given["exp_avg_sqs"][index]}
    gains = {"gain1": 1 - given["beta1"], "gain2": 1 - given["beta2"], "kept": 1 - given["lr"] * given["weight_decay"]}
    function.loop(given["weight"], _ADAM, given | state | gains)
    function.statements.append("}")
