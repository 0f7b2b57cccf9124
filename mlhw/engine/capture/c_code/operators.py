"""The operators that a small step spends its time calling, each as a few lines of C."""

import re
from collections.abc import Callable
from dataclasses import replace
from math import prod
from typing import Any

import torch

from mlhw.engine.capture.c_code import block_products
from mlhw.engine.capture.c_code.program import VALUES_FOR_THREADS, Function
from mlhw.engine.capture.c_code.updates import is_plain_update, write_update
from mlhw.engine.capture.products import WORTH_TIMING
from mlhw.engine.capture.tape import Call, Value, aten

Writer = Callable[[Function, Call], None]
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


def writer_for(call: Call, labels: Value) -> Writer | None:
    """What writes the call as C, if it is small and of a known kind. Its results must be made constants first."""
    values = call.inputs + call.outputs
    sizes = [prod(value.shape) for value in values]
    if not sizes or min(sizes) == 0 or any(value.dtype != torch.float32 and value is not labels for value in values):
        return None
    if is_plain_update(call):
        return write_update
    if _is_plain_product(call):
        return _product
    if max(sizes) > VALUES_FOR_THREADS or getattr(call.function, "namespace", None) != "aten":
        return None
    if labels in values and labels.dtype != torch.float32:
        return _LOSSES.get(call.function) if _is_plain_loss(call) else None
    given = call.arguments
    if call.function in _SOFTMAXES:
        return _SOFTMAXES[call.function] if len(call.result.shape) == 2 and given["dim"] in (1, -1) else None
    if call.function is aten.sum.dim_IntList:
        return _sum if given["dim"] and given["self"].shape else None
    if _formula(call) and given.get("rounding_mode") is None and "out" not in given:
        return _elementwise if call.result or call.args[0].constant is not None else None
    return None


def _is_plain_product(call: Call) -> bool:
    """Whether it is a matrix product with at most a row of biases, and small unless it has the C kernel already."""
    is_own = call.function in (block_products.own_mm, block_products.own_addmm)
    if call.kwargs or not (is_own or call.function in (aten.mm.default, aten.addmm.default, aten.bmm.default)):
        return False
    *biases, left, right = call.args
    return (
        all((bias.shape, bias.strides) == (right.shape[1:], (1,)) for bias in biases)
        and call.result.strides[-1] == 1
        and (is_own or prod(left.shape) * right.shape[-1] < WORTH_TIMING)
    )


def _is_plain_loss(call: Call) -> bool:
    """Whether it is the mean over a batch, with every class counted alike."""
    if call.function not in _LOSSES:
        return False
    given = call.arguments
    is_mean = given["weight"] is None and given["reduction"] == _MEAN and given["ignore_index"] < 0
    return is_mean and len(given["self"].shape) == 2


def _product(function: Function, call: Call) -> None:
    *bias, left, right = call.args
    function.product(left, right, bias[0] if bias else None, call.result)


def _formula(call: Call) -> str | None:
    operator: Any = call.function
    return _ELEMENTWISE.get(operator.overloadpacket.__name__.removesuffix("_"))


def _elementwise(function: Function, call: Call) -> None:
    """The operands are read first. gcc 12 vectorises a read within a choice wrongly for some sizes."""
    result, formula, given = call.result or call.args[0], _formula(call) or "", call.arguments
    operands = {name: given[name] for name in re.findall(r"[a-z_]+", formula)}
    reads = "".join(f"const float {name} = ${name}; " for name in operands)
    function.loop(result, f"{reads}$result = {formula};", {**operands, "result": result})


def _sum(function: Function, call: Call) -> None:
    given, result = call.arguments, call.result
    source = given["self"]
    summed = sorted(dim % len(source.shape) for dim in given["dim"])
    shape, strides = list(result.shape), list(result.strides)
    for dim in [] if given["keepdim"] else summed:
        shape.insert(dim, 1)
        strides.insert(dim, 0)
    sums = replace(result, shape=tuple(shape), strides=tuple(strides))
    function.loop(sums, "$sums = 0;", {"sums": sums})
    function.loop(source, "$sums += $source;", {"sums": sums, "source": source}, adds_up=True)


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
EACH(i, {rows * columns}) {flat}[i] = exp_of_nonpositive({flat}[i]);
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
EACH(i, {rows * columns}) {flat}[i] = exp_of_nonpositive({flat}[i]);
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
    body = f"const float share = {share}; $result = i1 == {function.element(labels, 'i0')} ? share : 0;"
    function.loop(call.result, body, {"result": call.result})


_SOFTMAXES: dict[Any, Writer] = {
    aten._log_softmax.default: _log_softmax,
    aten._log_softmax_backward_data.default: _log_softmax_backward,
}
_LOSSES: dict[Any, Writer] = {aten.nll_loss_forward.default: _loss, aten.nll_loss_backward.default: _loss_backward}
