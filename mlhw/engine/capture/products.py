"""Matrix products through oneDNN, which on some CPUs is twice as fast as the library behind `torch.mm`."""

import torch

from mlhw.engine.capture.tape import aten


def onednn_mm(left: torch.Tensor, right: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    product: torch.Tensor = torch.ops.mkldnn._linear_pointwise.default(left, right.t(), bias, "none", [], "")
    return product


def onednn_addmm(bias: torch.Tensor, left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    return onednn_mm(left, right, bias)


def onednn_mm_transposed(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """oneDNN copies a first factor that is transposed. This way round it copies the other, which may be smaller."""
    return onednn_mm(right.t(), left.t()).t().contiguous()


def mm_as_convolution(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """A linear layer's weight gradient is a 1×1 convolution's, whose kernel reads both factors as they lie."""
    (n_out, n_rows), n_in = left.shape, right.shape[1]
    gradient, source = (
        rows.view(-1, _width(n_rows), 1, rows.shape[1]).permute(0, 3, 1, 2) for rows in (left.t(), right)
    )
    weight = right.new_empty(n_out, 1, 1, n_in).permute(0, 3, 1, 2)
    wanted = [False, True, False]
    gradients = aten.convolution_backward(
        gradient, source, weight, None, [1, 1], [0, 0], [1, 1], False, [0, 0], 1, wanted
    )
    product: torch.Tensor = gradients[1].view(n_out, n_in)
    return product


def _width(n_rows: int) -> int:
    return next(width for width in (64, 32, 16, 8, 4, 2, 1) if n_rows % width == 0)
