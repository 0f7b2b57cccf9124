"""Each operator's C form against PyTorch, at widths for which a compiler vectorises in different ways."""

import torch
from torch.utils._pytree import tree_map_only

from mlhw.engine.capture.c_code.operators import writer_for
from mlhw.engine.capture.c_code.program import Function, compiled
from mlhw.engine.capture.tape import Call, Value, aten


def cases(width):
    x, gradient, labels = torch.randn(21, width), torch.randn(21, width), torch.randint(width, (21,))
    odd = x.clone()
    odd[0, 0], odd[1, -1] = torch.nan, -torch.inf
    scores, one = (x * 40).log_softmax(1), torch.tensor(1.5)
    return [
        (aten.relu.default, odd),
        (aten.threshold_backward.default, gradient, odd, 0),
        (aten.leaky_relu_backward.default, gradient, x, 0.2, False),
        (aten.add.Tensor, x.t().contiguous().t(), gradient[0]),
        (aten.sum.dim_IntList, x, [0]),
        (aten.sum.dim_IntList, x, [-1], True),
        (aten._log_softmax.default, odd * 40, 1, False),
        (aten._log_softmax_backward_data.default, gradient, scores, 1, torch.float32),
        (aten.nll_loss_forward.default, scores, labels, None, 1, -100),
        (aten.nll_loss_backward.default, one, scores, labels, None, 1, -100, torch.tensor(21.0)),
    ]


def kept(tensor):
    return Value.like(tensor, constant=True)


def test_each_gives_pytorchs_result(shared_cache, instructions):
    function, checks = Function(), []
    for width in (1, 3, 10, 37):
        for operator, *args in cases(width):
            expected = operator(*args)
            found = tree_map_only(torch.Tensor, torch.empty_like, expected)
            given, results = tree_map_only(torch.Tensor, kept, (tuple(args), found))
            call = Call(operator, given, result=results)
            labels = next((value for value in call.inputs if value.dtype == torch.int64), None)
            writer_for(call, labels)(function, call)
            checks.append((f"{operator} at {width}", found, expected))
    compiled([function])[0].function()
    for name, found, expected in checks:
        torch.testing.assert_close(found, expected, equal_nan=True, atol=1e-5, rtol=1e-5, msg=name)
