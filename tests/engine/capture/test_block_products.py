"""The C kernel for matrix products, and the convolutions and attention that are made of it, against PyTorch."""

from itertools import product

import pytest
import torch
from torch.nn import functional as F

from mlhw.engine.capture import attention, taps
from mlhw.engine.capture.c_code.block_products import own_addmm, own_mm
from mlhw.engine.capture.tape import Call, Value

pytestmark = pytest.mark.usefixtures("shared_cache", "gcc")


def layouts(rows, columns):
    """Whole numbers, so that any order of adding gives the same sums."""
    values = torch.randint(-3, 4, (2 * rows, 2 * columns)).float()
    spaced = values[::2, ::2]
    return spaced, spaced.contiguous(), spaced.t().contiguous().t(), spaced[:1].expand(rows, columns)


def test_every_size_and_layout_of_a_product(instructions):
    sizes = [(1, 1, 1), (5, 10, 7), (64, 17, 33), (13, 96, 600), (150, 530, 140), (40, 1100, 50), (301, 48, 130)]
    for (m, n, k), threads in product(sizes, (1, 3)):
        torch.set_num_threads(threads)
        bias = torch.randint(-3, 4, (2 * n,)).float()[::2]
        for left, right in product(layouts(m, k), layouts(k, n)):
            assert torch.equal(own_addmm(bias, left, right), left @ right + bias), (m, n, k, threads)


def test_a_stack_of_products_and_values_that_are_not_finite():
    torch.set_num_threads(2)
    left, right = torch.randn(70, 9, 40).transpose(0, 1), torch.randn(9, 90, 40).mT
    left[1, 2, 3], right[4, 5, 6] = torch.nan, torch.inf
    torch.testing.assert_close(own_mm(left, right), left @ right, equal_nan=True, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("image", "kernel", "stride", "padding"),
    [
        ((1, 1), (3, 3), [1, 1], [1, 1]),
        ((2, 2), (3, 3), [2, 2], [1, 1]),
        ((4, 3), (3, 5), [2, 1], [1, 2]),
        ((6, 6), (1, 1), [2, 2], [0, 0]),  # it never reads three pixels in four
        ((8, 8), (3, 3), [1], [1]),
    ],
)
def test_a_convolution_by_taps(image, kernel, stride, padding):
    torch.set_num_threads(2)
    inputs = [torch.randn(shape, requires_grad=True) for shape in ((21, 70, *image), (37, 70, *kernel), (37,))]
    output = F.conv2d(*inputs, stride, padding)
    gradient = torch.randn_like(output)
    with torch.no_grad():
        found = taps.convolution_by_taps(*inputs, stride, padding)
        gradients = taps.gradients_by_taps(gradient, *inputs, stride, padding, [True] * 3)
    expected = (output, *torch.autograd.grad(output, inputs, gradient))
    torch.testing.assert_close((found, *gradients), expected, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize(
    ("is_causal", "is_masked", "scale"), [(False, False, None), (True, False, 3.0), (False, True, None)]
)
def test_short_attention(is_causal, is_masked, scale):
    torch.set_num_threads(3)
    inputs = [torch.randn(length, 2, 3, 8).permute(1, 2, 0, 3).requires_grad_() for length in (11, 19, 19)]
    mask = None
    if is_masked:
        mask = torch.randn(2, 1, 11, 19)
        mask[0, 0, 4], mask[1, 0, :, 9:] = -torch.inf, -torch.inf  # a query that sees nothing, and padding
    output = F.scaled_dot_product_attention(*inputs, mask, is_causal=is_causal, scale=scale)
    gradient = torch.randn_like(output)
    expected = torch.autograd.grad(output, inputs, gradient)
    recorded = (*map(Value.like, inputs), 0.0, is_causal)
    short = attention.ShortAttention(
        Call(attention._FORWARD, recorded, {"scale": scale}, [Value.like(output)]),
        Call(attention._BACKWARD, (), result=list(map(Value.like, expected))),
    )
    found, probabilities = short.forward(*inputs, mask)
    gradients = short.backward(gradient, *inputs, probabilities)
    torch.testing.assert_close((found, *gradients), (output, *expected), atol=1e-4, rtol=1e-4)
