"""The operators that a small step spends its time calling, each as a few lines of C."""

import re
from collections.abc import Callable
from dataclasses import replace
from math import prod
from typing import Any

import torch

from mlhw.engine.capture import block_products
from mlhw.engine.capture.c_program import VALUES_FOR_THREADS, Function
from mlhw.engine.capture.kernels import WORTH_TIMING
from mlhw.engine.capture.tape import Call, Value, aten

Writer = Callable[[Function, Call], None]
OPTIMIZERS = (aten._fused_adam_.default, aten._fused_adamw_.default, aten._fused_sgd_.default)
_MEAN = 1  # a loss's `reduction`

# By the arguments' names in PyTorch. Each serves the operator's in-place form too.
_ELEMENTWISE = {
    "relu": "self < 0 ? 0 : self",
    "threshold_backward": "self <= threshold ? 0 : grad_output",
    "leaky_relu": "self * (self > 0 ? 1 : negative_slope)",
    "leaky_relu_backward": "grad_output * (self > 0 ? 1 : negative_slope)",
    "sigmoid_backward": "grad_output * (1 - output) * output",
    "tanh_backward": "grad_output * (1 - output * output)",
    "add": "self + alpha * other",
    "sub": "self - alpha * other",
    "mul": "self * other",
    "div": "self / other",
    "neg": "-self",
    "clone": "self",
}
_ADAM = """
{first} += {gain1} * ({gradient} - {first});
{second} = {beta2} * {second} + {gain2} * {gradient} * {gradient};
{weight} = {kept} * {weight} - size * {first} / (__builtin_sqrtf({second}) * unbias + {eps});"""
_SGD = "{weight} -= {lr} * {gradient};"
_SGD_WITH_MOMENTUM = "{first} = {momentum} * {first} + {gradient}; {weight} -= {lr} * {first};"


def writer_for(call: Call, labels: Value) -> Writer | None:
    """What writes the call as C, if it is small and of a known kind. Its results must be made constants first."""
    function, values = call.function, call.inputs + call.outputs
    if not all(prod(value.shape) and (value.dtype == torch.float32 or value is labels) for value in values):
        return None
    if function in OPTIMIZERS:
        return write_update if is_plain_update(call) else None
    if function in (block_products.own_mm, block_products.own_addmm) or _is_small_product(call):
        has_plain_bias = len(call.args) == 2 or call.args[0].strides == (1,)
        return _product if has_plain_bias else None
    is_small = all(prod(value.shape) <= VALUES_FOR_THREADS for value in values)
    if not (is_small and values and getattr(function, "namespace", None) == "aten"):
        return None
    given = call.arguments
    if function in (aten.nll_loss_forward.default, aten.nll_loss_backward.default):
        is_usual = given["target"] is labels and given["weight"] is None and given["reduction"] == _MEAN
        is_usual = is_usual and given["ignore_index"] < 0 and len(given["self"].shape) == 2
        return (_loss if function is aten.nll_loss_forward.default else _loss_backward) if is_usual else None
    if any(value.dtype != torch.float32 for value in values):
        return None
    if function in (aten._log_softmax.default, aten._log_softmax_backward_data.default):
        is_usual = len(call.result.shape) == 2 and given["dim"] in (1, -1)
        return (_log_softmax if function is aten._log_softmax.default else _log_softmax_backward) if is_usual else None
    if function is aten.sum.dim_IntList:
        return _sum if given["dim"] and given["self"].shape else None
    if _formula(call) and given.get("rounding_mode") is None and "out" not in given:
        return _elementwise if call.result or call.args[0].constant is not None else None
    return None


def _is_small_product(call: Call) -> bool:
    if call.function not in (aten.mm.default, aten.addmm.default, aten.bmm.default) or call.kwargs:
        return False
    left, right = call.args[-2:]
    has_row_bias = len(call.args) == 2 or call.args[0].shape == right.shape[1:]
    return has_row_bias and call.result.strides[-1] == 1 and prod(left.shape) * right.shape[-1] < WORTH_TIMING


def _product(function: Function, call: Call) -> None:
    *bias, left, right = call.args
    function.product(left, right, bias[0] if bias else None, call.result)


def _formula(call: Call) -> str | None:
    operator: Any = call.function
    return _ELEMENTWISE.get(operator.overloadpacket.__name__.removesuffix("_"))


def _elementwise(function: Function, call: Call) -> None:
    """The operands are read first. gcc 12 vectorises a read within a choice wrongly for some sizes."""
    result, formula, given = call.result or call.args[0], _formula(call) or "", call.arguments
    reads = "".join(f"const float {name} = {{{name}}}; " for name in given if name in re.findall(r"\w+", formula))
    function.loop(result, f"{reads}{{result}} = {formula};", {**given, "result": result})


def _sum(function: Function, call: Call) -> None:
    given, result = call.arguments, call.result
    source = given["self"]
    summed = sorted(dim % len(source.shape) for dim in given["dim"])
    shape, strides = list(result.shape), list(result.strides)
    for dim in [] if given["keepdim"] else summed:
        shape.insert(dim, 1)
        strides.insert(dim, 0)
    sums = replace(result, shape=tuple(shape), strides=tuple(strides))
    function.loop(sums, "{sums} = 0;", {"sums": sums})
    function.loop(source, "{sums} += {source};", {"sums": sums, "source": source}, adds_up=True)


def _log_softmax(function: Function, call: Call) -> None:
    """The exponentials get a loop of their own, over all rows at once, since one row may not fill a vector."""
    score, result = (function.element(value, "i", "j") for value in (call.args[0], call.result))
    (rows, columns), flat = call.result.shape, function.tensor(call.result)
    function.statements.append(f"""{{
float most[{rows}];
EACH(i, {rows}) {{
    most[i] = -__builtin_inff();
    EACH(j, {columns}) most[i] = {score} > most[i] ? {score} : most[i];
    EACH(j, {columns}) {result} = {score} - most[i];
}}
EACH(i, {rows * columns}) {flat}[i] = exp_below_1({flat}[i]);
EACH(i, {rows}) {{
    float sum = 0;
    EACH(j, {columns}) sum += {result};
    sum = __builtin_logf(sum);
    EACH(j, {columns}) {result} = {score} - most[i] - sum;
}}
}}""")


def _log_softmax_backward(function: Function, call: Call) -> None:
    gradient, output, result = (function.element(value, "i", "j") for value in (*call.args[:2], call.result))
    (rows, columns), flat = call.result.shape, function.tensor(call.result)
    function.statements.append(f"""EACH(i, {rows}) EACH(j, {columns}) {result} = {output};
EACH(i, {rows * columns}) {flat}[i] = exp_below_1({flat}[i]);
EACH(i, {rows}) {{
    float sum = 0;
    EACH(j, {columns}) sum += {gradient};
    EACH(j, {columns}) {result} = {gradient} - {result} * sum;
}}""")


def _loss(function: Function, call: Call) -> None:
    scores, labels = call.args[:2]
    (rows, columns), (loss, count) = scores.shape, map(function.element, call.result)
    score, label = function.element(scores, "i", "j"), function.element(labels, "i")
    function.statements.append(f"""{{
    double sum = 0;
    EACH(i, {rows}) EACH(j, {columns}) {{
        const float score = {score};
        sum -= j == {label} ? score : 0;
    }}
    {loss} = sum / {rows}, {count} = {rows};
}}""")


def _loss_backward(function: Function, call: Call) -> None:
    gradient, _, labels = call.args[:3]
    share = f"-{function.element(gradient)} / {labels.shape[0]}"
    body = f"const float share = {share}; {{result}} = i1 == {function.element(labels, 'i0')} ? share : 0;"
    function.loop(call.result, body, {"result": call.result})


def is_plain_update(call: Call) -> bool:
    """Whether an optimizer's call has only the settings that mlhw's own loop gives it."""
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
