"""Matrix products through oneDNN, which on some CPUs is twice as fast as the library behind `torch.mm`."""

from math import gcd

import torch

from mlhw.engine.capture.tape import aten


def onednn_mm(left: torch.Tensor, right: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    product: torch.Tensor = torch.ops.mkldnn._linear_pointwise.default(left, right.t(), bias, "none", [], "")
    return product


def onednn_addmm(bias: torch.Tensor, left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    return onednn_mm(left, right, bias)


def onednn_mm_transposed(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """The product as (BᵀAᵀ)ᵀ. oneDNN copies a transposed first factor; here it copies the other, maybe smaller, one."""
    return onednn_mm(right.t(), left.t()).t().contiguous()


def mm_as_convolution(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """A linear layer's weight gradient, computed as a 1×1 convolution's, whose kernel copies neither factor."""
    (n_out, n_rows), n_in = left.shape, right.shape[1]
    height = gcd(n_rows, 64)  # the rows are cut into images this many pixels high
    gradient = left.t().view(-1, height, 1, n_out).permute(0, 3, 1, 2)
    source = right.view(-1, height, 1, n_in).permute(0, 3, 1, 2)
    weight = right.new_empty(n_out, 1, 1, n_in).permute(0, 3, 1, 2)
    wanted = [False, True, False]
    gradients = aten.convolution_backward(
        gradient, source, weight, None, [1, 1], [0, 0], [1, 1], False, [0, 0], 1, wanted
    )
    product: torch.Tensor = gradients[1].view(n_out, n_in)
    return product
