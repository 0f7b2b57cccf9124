"""Attention over short sequences that keeps its probabilities, in place of PyTorch's. The kernel is in attention.c.

PyTorch's saves memory by computing them again in the backward pass, which short sequences do not need.
"""

import ctypes
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from mlhw.engine.capture.c_code import block_products, native
from mlhw.engine.capture.kernels import examples, fastest
from mlhw.engine.capture.products import WORTH_TIMING
from mlhw.engine.capture.tape import Call, Tape, Value, aten
from mlhw.engine.devices import Backend
from mlhw.engine.measuring import Memo

_FORWARD = aten._scaled_dot_product_flash_attention_for_cpu.default
_BACKWARD = aten._scaled_dot_product_flash_attention_for_cpu_backward.default
_MOST_KEYS_A_WIDTH = 4  # so the probabilities take at most four times the queries' memory
_MOST_QUERIES = 2**14  # the kernel keeps two numbers for each on its stack
_SOURCE = Path(__file__).with_suffix(".c")


class _Tensor(ctypes.Structure):
    _fields_ = (("start", ctypes.c_void_p), ("strides", ctypes.c_int64 * 4))


class ShortAttention:
    """One layer's two passes. Their results are laid out as the recorded ones were, which later views rely on."""

    def __init__(self, forward: Call, backward: Call) -> None:
        given = forward.arguments
        (n_samples, n_heads, n_queries, width), n_keys = given["query"].shape, given["key"].shape[-2]
        sizes = {"SAMPLES": n_samples, "HEADS": n_heads, "QUERIES": n_queries, "KEYS": n_keys}
        self._library = native.library(_SOURCE, sizes)
        self._scale = width**-0.5 if given["scale"] is None else given["scale"]
        self._future = torch.full((n_queries, n_keys), -torch.inf).triu(1) if given["is_causal"] else None
        self._output, self._gradients = forward.result[0], backward.result
        self.probabilities = Value.like(torch.empty(n_samples, n_heads, n_keys, n_queries, device="meta").mT)

    def forward(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        if self._future is not None:
            mask = self._future if mask is None else mask + self._future
        mask = None if mask is None else mask.expand(self.probabilities.shape)
        probabilities, output = self.probabilities.empty(), self._output.empty()
        plans = [_plan(key, query.mT, probabilities.mT, self._scale), _plan(probabilities, value, output)]
        self._run("forward", plans, query, key, value, mask, probabilities, output)
        return output, probabilities

    def backward(
        self, gradient: Tensor, query: Tensor, key: Tensor, value: Tensor, probabilities: Tensor
    ) -> tuple[Tensor, ...]:
        of_query, of_key, of_value = results = tuple(recorded.empty() for recorded in self._gradients)
        of_scores = query.new_empty(torch.get_num_threads(), 1, *probabilities.mT.shape[2:]).mT
        plans = [
            _plan(probabilities.mT, gradient, of_value),
            _plan(value, gradient.mT, of_scores.mT),
            _plan(of_scores, key, of_query, self._scale),
            _plan(of_scores.mT, query, of_key, self._scale),
        ]
        self._run("backward", plans, gradient, query, key, value, probabilities, of_scores, *results)
        return results

    def _run(self, name: str, plans: list[int], *tensors: Tensor | None) -> None:
        described = [_Tensor() if tensor is None else _Tensor(tensor.data_ptr(), tensor.stride()) for tensor in tensors]
        getattr(self._library, name)(
            ctypes.c_void_p(block_products.address()),
            (ctypes.c_void_p * len(plans))(*plans),
            ctypes.c_int64(torch.get_num_threads()),
            *map(ctypes.byref, described),
        )


def _plan(left: Tensor, right: Tensor, result: Tensor, scale: float = 1.0) -> int:
    """The address of the plan for one head's product."""
    strides = left.stride()[2:], right.stride()[2:], result.stride()[2:]
    return block_products.stacked(result.shape[2:], left.shape[-1], strides, scale).address


def pick_attention(tape: Tape, backend: Backend) -> int:
    """Use it in each layer where it measures faster, and return in how many."""
    memo, read_by = Memo(backend, "attention", _SOURCE.read_text()), tape.readers()
    changed = 0
    for forward in tape.kernel_calls():
        if forward.function is not _FORWARD:
            continue
        readers = read_by[forward.result[1]]
        if [call.function for call in readers] != [_BACKWARD] or not _suits(forward, backward := readers[0]):
            continue
        try:
            short, given = ShortAttention(forward, backward), forward.arguments
        except native.NoCompilerError:  # then it is one kernel less to pick from
            break
        inputs = [given[name] for name in ("query", "key", "value", "attn_mask")]
        layouts = [(value.shape, value.strides) for value in forward.inputs]
        if memo.recall(f"{layouts} {given['is_causal']}", partial(_is_faster, short, given, backend)):
            tape.replace(forward, Call(short.forward, tuple(inputs), result=[forward.result[0], short.probabilities]))
            tape.replace(backward, Call(short.backward, (*backward.args[:4], short.probabilities), {}, backward.result))
            changed += 1
    return changed


def _suits(forward: Call, backward: Call) -> bool:
    query, key, value = forward.args[:3]
    n_keys, width = key.shape[-2:]
    return (
        all(tensor.dtype == torch.float32 for tensor in forward.inputs)
        and query.shape[:2] == key.shape[:2] == value.shape[:2]  # heads that share their keys are left alone
        and all(result is not None and result.strides[-1] == 1 for result in (forward.result[0], *backward.result))
        and query.shape[-2] <= _MOST_QUERIES
        and n_keys <= _MOST_KEYS_A_WIDTH * width
        and prod(query.shape) * n_keys >= WORTH_TIMING
        and block_products.is_available()
    )


def _is_faster(short: ShortAttention, given: dict[str, Any], backend: Backend) -> bool:
    settings = {"is_causal": given["is_causal"], "dropout_p": 0.0, "scale": given["scale"]}

    def fused(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> tuple[Tensor, ...]:
        output, sums = _FORWARD(query, key, value, attn_mask=mask, **settings)
        return output, *_BACKWARD(output, query, key, value, output, sums, attn_mask=mask, **settings)

    def plain(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> tuple[Tensor, ...]:
        output, probabilities = short.forward(query, key, value, mask)
        return output, *short.backward(output, query, key, value, probabilities)

    inputs = examples(given[name] for name in ("query", "key", "value", "attn_mask"))
    return fastest(fused, {"short": plain}, inputs, backend) == "short"
