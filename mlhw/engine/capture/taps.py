"""A convolution over a small map as one matrix product for each tap that meets a pixel, so that padding costs nothing.

A *tap* is one position in the filter, and a *place* one position in the output. Every tensor is channels-last, so the
channels of one pixel, over the batch, are a matrix that the C kernel reads where it lies.
"""

from collections.abc import Sequence
from functools import cache
from itertools import product
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mlhw.engine.capture.c_code.block_products import Blocks, Products, Sizes, Term
from mlhw.engine.capture.c_code.native import convolution_sizes, dense
from mlhw.engine.capture.products import live_part
from mlhw.engine.capture.tape import Convolution

_MOST_PLACES = 64  # on a larger map, few taps meet padding
_FEWEST_CHANNELS = 16


class Plans(NamedTuple):
    output_shape: Sizes
    output: Products
    of_input: Products
    of_weight: Products
    reads_every_pixel: bool
    rows: slice  # the part of the filter that ever meets a pixel
    columns: slice
    idle_share: float  # of the taps


def suits(convolution: Convolution) -> bool:
    source, weight, output = convolution.source, convolution.weight, convolution.output
    return (
        convolution.is_plain_2d
        and source.dtype == weight.dtype == output.dtype == torch.float32
        and prod(output.shape[2:]) <= _MOST_PLACES
        and source.shape[1] >= _FEWEST_CHANNELS
        and convolution.padding[0] < weight.shape[2]  # or some place would meet no pixel
        and convolution.padding[-1] < weight.shape[3]
    )


def plans_for(source: Sizes, weight: Sizes, stride: Sequence[int], padding: Sequence[int]) -> Plans:
    return _plans(source, weight, tuple(stride), tuple(padding))


@cache
def _plans(source: Sizes, weight: Sizes, stride: Sizes, padding: Sizes) -> Plans:
    (n_images, channels, height, width), (n_out, _, n_rows, n_columns) = source, weight
    sizes = convolution_sizes(source, weight, stride, padding)
    tall, wide = sizes["OH"], sizes["OW"]
    meetings, taps = [], set()  # by where the channels of a pixel, a tap and a place start
    for row, column, i, j in product(range(n_rows), range(n_columns), range(tall), range(wide)):
        y, x = i * stride[0] + row - padding[0], j * stride[-1] + column - padding[-1]
        if 0 <= y < height and 0 <= x < width:
            meetings.append(((y * width + x) * channels, (row * n_columns + column) * channels, (i * wide + j) * n_out))
            taps.add((row, column))
    image, one_filter, output = prod(source[1:]), prod(weight[1:]), tall * wide * n_out
    rows, columns = live_part(source[2:], weight[2:], stride, padding)
    return Plans(
        (n_images, n_out, tall, wide),
        Products(
            Blocks(n_images, n_out, channels, (image, 1), (1, one_filter), output),
            [[Term(pixel, tap, place) for pixel, tap, place in meetings]],
        ),
        Products(
            Blocks(n_images, channels, n_out, (output, 1), (one_filter, 1), image),
            [[Term(place, tap, pixel) for pixel, tap, place in meetings]],
        ),
        Products(
            Blocks(n_out, channels, n_images, (1, output), (image, 1), one_filter),
            [[Term(place, pixel, tap) for pixel, tap, place in meetings]],
        ),
        len({pixel for pixel, _, _ in meetings}) == height * width,
        rows,
        columns,
        1 - len(taps) / (n_rows * n_columns),
    )


def convolution_by_taps(
    source: Tensor, weight: Tensor, bias: Tensor | None, stride: list[int], padding: list[int], *_: Any
) -> Tensor:
    plans = plans_for(source.shape, weight.shape, stride, padding)
    return plans.output(dense(source), dense(weight), _new(plans.output_shape, is_filled=True), bias)


def gradients_by_taps(
    gradient: Tensor, source: Tensor, weight: Tensor, _: Any, stride: list[int], padding: list[int], *rest: Any
) -> tuple[Tensor | None, ...]:
    for_input, for_weight, for_bias = rest[-1]
    plans, gradient = plans_for(source.shape, weight.shape, stride, padding), dense(gradient)
    of_input = of_weight = None
    if for_input:
        of_input = plans.of_input(gradient, dense(weight), _new(source.shape, is_filled=plans.reads_every_pixel))
    if for_weight:
        of_weight = plans.of_weight(gradient, dense(source), _new(weight.shape, is_filled=not plans.idle_share))
    return of_input, of_weight, gradient.sum([0, 2, 3]) if for_bias else None


def _new(shape: Sizes, *, is_filled: bool) -> Tensor:
    """A result's tensor. It starts as zeros unless the products will fill it."""
    result = torch.empty(shape, dtype=torch.float32, memory_format=torch.channels_last)
    return result if is_filled else result.zero_()
