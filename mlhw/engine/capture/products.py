"""Matrix products through oneDNN, which on some CPUs is twice as fast as the library behind `torch.mm`.

They also serve for convolutions over a few pixels. Deep in a network that was given small images, the weights outnumber
the pixels, and a convolution kernel spends its time rearranging weights, many of which only ever meet padding.
"""

from collections.abc import Sequence
from functools import cache
from math import gcd
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from mlhw.engine.capture.tape import aten

WORTH_TIMING = 2_000_000  # multiplications; below this, oneDNN's set-up costs more than it can save


def onednn_mm(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    product: Tensor = torch.ops.mkldnn._linear_pointwise.default(left, right.t(), bias, "none", [], "")
    return product


def onednn_addmm(bias: Tensor, left: Tensor, right: Tensor) -> Tensor:
    return onednn_mm(left, right, bias)


def onednn_mm_transposed(left: Tensor, right: Tensor) -> Tensor:
    """The product as (BᵀAᵀ)ᵀ. oneDNN copies a transposed first factor; here it copies the other, maybe smaller, one."""
    return onednn_mm(right.t(), left.t()).t().contiguous()


def mm_as_convolution(left: Tensor, right: Tensor) -> Tensor:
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
    product: Tensor = gradients[1].view(n_out, n_in)
    return product


def live_part(image: Sequence[int], kernel: Sequence[int], stride: Sequence[int], pad: Sequence[int]) -> list[slice]:
    """The rows and the columns of a filter that ever meet a pixel. The others only meet padding."""
    parts = []
    for side in (0, -1):
        starts = range(-pad[side], image[side] + pad[side] - kernel[side] + 1, stride[side])
        live = [tap for tap in range(kernel[side]) if any(0 <= start + tap < image[side] for start in starts)]
        parts.append(slice(live[0], live[-1] + 1))
    return parts


class _Geometry(NamedTuple):
    height: int  # of the output
    width: int
    rows: slice  # the part of the kernel that ever meets the image
    columns: slice
    pixels: Tensor  # the pixel under each of those taps, for each place; one past the last stands for padding


@cache
def _geometry(
    image: tuple[int, ...], kernel: tuple[int, ...], stride: tuple[int, ...], pad: tuple[int, ...]
) -> _Geometry:
    n_pixels = image[0] * image[1]
    numbered = functional.pad(torch.arange(n_pixels).view(image), (pad[-1], pad[-1], pad[0], pad[0]), value=n_pixels)
    under = numbered.unfold(0, kernel[0], stride[0]).unfold(1, kernel[1], stride[-1])
    rows, columns = live_part(image, kernel, stride, pad)
    return _Geometry(under.shape[0], under.shape[1], rows, columns, under[:, :, rows, columns].flatten())


def _as_matrices(
    source: Tensor, weight: Tensor, stride: Sequence[int], padding: Sequence[int]
) -> tuple[_Geometry, Tensor, Tensor]:
    """A row of pixels for each place of each image, and a row of weights for each output channel."""
    geometry = _geometry(tuple(source.shape[2:]), tuple(weight.shape[2:]), tuple(stride), tuple(padding))
    filters = weight[:, :, geometry.rows, geometry.columns].permute(0, 2, 3, 1).reshape(len(weight), -1).contiguous()
    pixels = functional.pad(source.permute(0, 2, 3, 1).flatten(1, 2), (0, 0, 0, 1))
    return geometry, pixels.index_select(1, geometry.pixels).view(-1, filters.shape[1]), filters


def convolution_by_matrices(
    source: Tensor, weight: Tensor, bias: Tensor | None, stride: list[int], pad: list[int], *_: Any
) -> Tensor:
    geometry, patches, filters = _as_matrices(source, weight, stride, pad)
    by_place = onednn_mm(patches, filters.t(), bias)
    return by_place.view(len(source), geometry.height, geometry.width, -1).permute(0, 3, 1, 2)


def gradients_by_matrices(
    gradient: Tensor, source: Tensor, weight: Tensor, _: Any, stride: list[int], pad: list[int], *rest: Any
) -> tuple[Tensor | None, ...]:
    for_input, for_weight, for_bias = rest[-1]
    geometry, patches, filters = _as_matrices(source, weight, stride, pad)
    (n_images, channels, height, width), n_out = source.shape, len(weight)
    by_place = gradient.permute(0, 2, 3, 1).reshape(-1, n_out)
    of_input = of_weight = None
    if for_input:
        spread = onednn_mm(by_place, filters).view(n_images, -1, channels)
        sums = spread.new_zeros(n_images, height * width + 1, channels).index_add_(1, geometry.pixels, spread)
        of_input = sums[:, :-1].contiguous().view(n_images, height, width, channels).permute(0, 3, 1, 2)
    if for_weight:
        n_rows = geometry.rows.stop - geometry.rows.start
        of_weight = onednn_mm(by_place.t(), patches).view(n_out, n_rows, -1, channels).permute(0, 3, 1, 2)
        if of_weight.shape != weight.shape:
            live, of_weight = of_weight, torch.zeros_like(weight)
            of_weight[:, :, geometry.rows, geometry.columns] = live
    return of_input, of_weight, by_place.sum(0) if for_bias else None
