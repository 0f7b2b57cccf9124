"""Make meta tensors take the paths that a real device takes.

The meta device has no autocast, and torch gives it the slow, memory-hungry form of dropout,
attention and recurrent layers. The lists follow "CUDA op-specific behavior" in torch.amp's docs.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from mlhw.engine.trace.recorder import Recorder

RECURRENT_NOTE = (
    "Recurrent layers are approximate: cuDNN's scratch memory is estimated, and no published measurement covers them."
)
CHUNKS_NOTE = "The model works through a large batch in chunks. They are counted as one, so it may need less memory."

_TO_HALF = frozenset({
    "__matmul__", "__rmatmul__", "addbmm", "addmm", "addmv", "addr", "baddbmm", "bmm", "conv1d",
    "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d", "einsum",
    "gru", "gru_cell", "linear", "lstm", "lstm_cell", "matmul", "mm", "mv", "prelu", "rnn_relu",
    "rnn_tanh", "scaled_dot_product_attention",
})  # fmt: skip
_TO_FLOAT = frozenset({
    "__pow__", "__rdiv__", "__rpow__", "__rtruediv__", "acos", "asin",
    "binary_cross_entropy_with_logits", "cdist", "cosh", "cosine_similarity", "cumprod", "cumsum",
    "erfinv", "exp", "expm1", "group_norm", "kl_div", "l1_loss", "layer_norm", "log", "log10",
    "log1p", "log2", "logsumexp", "mse_loss", "nll_loss", "norm", "normalize", "pow", "prod",
    "reciprocal", "rsqrt", "sinh", "smooth_l1_loss", "softplus", "tan",
})  # fmt: skip
_TO_WIDEST = frozenset({"bilinear", "cross", "dot", "grid_sample", "index_put", "scatter_add", "tensordot", "vdot"})
_GATES = {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}


class DeviceRules(TorchFunctionMode):
    """Gives meta tensors the kernels and casts that CUDA would choose, or with `cuda=False` the CPU."""

    def __init__(
        self,
        recorder: Recorder,
        *,
        autocast: bool = False,
        eager: bool = False,
        cuda: bool = True,
        half: torch.dtype = torch.float16,
    ) -> None:
        super().__init__()
        self._half = half
        self.saw_attention = self.saw_recomputation = False
        self.recorder = recorder
        self._eager_attention = eager
        self._autocast = [autocast]
        self._cuda = cuda
        self._half_weights: dict[int, Tensor] = {}

    def autocast_dtype(self) -> torch.dtype | None:
        """The half precision that operators are cast to just now, if any."""
        return self._half if self._autocast[-1] else None

    def drop_cast_weights(self) -> None:
        """Free the half-precision copies of the weights, as autocast does when its block ends."""
        self._half_weights.clear()

    @contextmanager
    def emulated_autocast(self) -> Iterator[None]:
        """Let a model ask about autocast and turn it off for a few lines, which torch refuses for the meta device."""

        def start(block: Any, device_type: str, dtype: Any = None, enabled: bool = True, *_: Any, **__: Any) -> None:
            block.enabled = enabled

        def leave(*_: Any) -> None:
            self._autocast.pop()

        with (
            mock.patch.multiple(
                torch.autocast,
                __init__=start,
                __enter__=lambda block: self._autocast.append(block.enabled and self._autocast[0]),
                __exit__=leave,
            ),
            mock.patch.multiple(
                torch, is_autocast_enabled=lambda *_: self._autocast[-1], get_autocast_dtype=lambda _: self._half
            ),
            mock.patch.object(torch._C, "_is_any_autocast_enabled", lambda: self._autocast[-1]),
        ):
            yield

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        if name == "multi_head_attention_forward":
            # A mode sees only the outermost call, and this one hides the attention inside it.
            with self, mock.patch.object(functional, "has_torch_function", lambda _: False):
                return func(*args, **kwargs)
        if name == "gemm_4bit.default":
            return self._four_bit_product(*args, **kwargs)
        if (half := self.autocast_dtype()) and kwargs.get("out") is None:
            is_mixed = name in _TO_WIDEST and any(getattr(value, "dtype", None) == torch.float32 for value in args)
            if name in _TO_HALF or name in _TO_FLOAT or is_mixed:
                dtype = half if name in _TO_HALF else torch.float32
                args = self._cast(args, dtype)
                kwargs = {key: self._cast(value, dtype) for key, value in kwargs.items()}
            elif args and getattr(args[0], "dtype", None) == half:
                widened = _widening(name, func, args, kwargs)
                if widened is not None:
                    return widened
        if name == "scaled_dot_product_attention":
            return self._attention(*args, **kwargs)
        if name == "dropout" and func is functional.dropout:
            return self._dropout(*args, **kwargs)
        if name == "split" and self._cuts_the_batch(*args, **kwargs):
            self.recorder.notes.add(CHUNKS_NOTE)
            return (args[0],)
        if name in _GATES:
            return self._recurrent(_GATES[name], args)
        return func(*args, **kwargs)

    def _cast(self, value: Any, dtype: torch.dtype) -> Any:
        if isinstance(value, (list, tuple)):
            return (list if isinstance(value, list) else tuple)([self._cast(item, dtype) for item in value])
        if not isinstance(value, Tensor) or not value.is_floating_point():
            return value
        # Autocast keeps the copies of trained weights alone.
        if dtype != torch.float32 and isinstance(value, torch.nn.Parameter) and value.requires_grad:
            if id(value) not in self._half_weights:
                self._half_weights[id(value)] = value.to(dtype)
            return self._half_weights[id(value)]
        return value.to(dtype)

    def _cuts_the_batch(self, tensor: Tensor, size: Any = None, dim: int = 0, **named: Any) -> bool:
        """Whether a split makes chunks of a fixed length, whose number would follow the trace's huge batch."""
        size, batch = named.get("split_size", size), self.recorder.batch
        return bool(batch and isinstance(size, int) and tensor.shape[dim] % batch == 0 and size % batch)

    def _four_bit_product(
        self,
        source: Tensor,
        packed: Tensor,
        shape: Any,
        scales: Tensor,
        block: int,
        kind: str,
        bias: Tensor | None = None,
        **nested: Any,
    ) -> Any:
        """bitsandbytes' product, as it is done for the many rows of a training batch: on a dequantised copy."""
        ops = torch.ops.bitsandbytes
        if nested.get("absmax_8bit") is not None:
            scales = ops.dequantize_blockwise(nested["absmax_8bit"], scales, nested["absmax_code"], 256, torch.float32)
            scales = scales + nested["absmax_offset"]
        weight = ops.dequantize_4bit(packed, scales, block, kind, shape, source.dtype)
        return self.__torch_function__(functional.linear, (), (source, weight, bias))

    def _dropout(self, input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
        if self._cuda and training and 0 < p < 1 and not inplace:
            return torch.native_dropout(input, p, True)[0]
        return functional.dropout(input, p, training, inplace)

    def _attention(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Tensor | None = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        **_: Any,
    ) -> Any:
        self.saw_attention = True
        if query.dim() == 4 and 1 < key.shape[1] < query.shape[1]:
            repeats = query.shape[1] // key.shape[1]
            key, value = key.repeat_interleave(repeats, 1), value.repeat_interleave(repeats, 1)
        if attn_mask is not None and attn_mask.dtype == torch.bool:
            attn_mask = torch.zeros_like(attn_mask, dtype=query.dtype).masked_fill_(attn_mask, -1)
        # The fused kernels take only four dimensions, with each head's numbers side by side.
        fusable = all(t.dim() == 4 and t.stride(-1) == 1 for t in (query, key, value))
        if fusable and not self._eager_attention:
            if self._cuda and query.shape[-1] * query.itemsize % 16 == 0:
                if attn_mask is not None:
                    attn_mask = attn_mask.expand(*query.shape[:3], key.shape[2])
                return torch.ops.aten._scaled_dot_product_efficient_attention(
                    query, key, value, attn_mask, True, dropout_p, is_causal
                )[0]
            if not self._cuda and not dropout_p:
                return torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
                    query, key, value, 0.0, is_causal, attn_mask=attn_mask
                )[0]
        scores = query @ key.transpose(-2, -1) * 0.5
        if is_causal:
            attn_mask = scores.new_zeros(scores.shape[-2:])
        if attn_mask is not None:
            scores = scores + attn_mask
        scores = torch._softmax(scores, -1, scores.dtype == torch.float16)
        return self._dropout(scores, dropout_p).to(value.dtype) @ value

    def _recurrent(self, gates: int, args: tuple[Any, ...]) -> tuple[Tensor, ...]:
        if not isinstance(args[3], bool):
            return self._packed(gates, args)
        self.recorder.notes.add(RECURRENT_NOTE)
        source, state, weights, *_, bidirectional, batch_first = args
        states = list(state) if gates == _GATES["lstm"] else [state]
        layers, batch, hidden = states[0].shape
        time_dim = 1 if batch_first else 0
        dims = (batch, source.shape[time_dim], source.shape[2], hidden, layers, gates)
        width = hidden * (2 if bidirectional else 1)
        output = _FusedRecurrence.apply(self.recorder, dims, width, source, *weights)
        last = output.select(time_dim, -1)[:, :hidden]
        return output, *(last.expand(layers, -1, -1).clone() for _ in states)

    def _packed(self, gates: int, args: tuple[Any, ...]) -> tuple[Tensor, ...]:
        """A recurrent layer on packed sequences, as one on sequences that all have the longest's length."""
        source, batch_sizes, *rest = args
        if batch_sizes.is_meta:
            raise NotImplementedError("packed sequences have no fixed shape; pad them instead")
        steps, batch = len(batch_sizes), int(batch_sizes[0])
        padded = functional.pad(source, (0, 0, 0, steps * batch - len(source))).view(steps, batch, -1)
        output, *states = self._recurrent(gates, (padded, *rest, False))
        return output.flatten(0, 1)[: len(source)], *states


def _widening(name: str, func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Run an operator that reads half precision and writes float32 with no copy between. None for any other."""
    dim = args[1] if len(args) > 1 else kwargs.get("dim")
    if name in ("softmax", "log_softmax") and isinstance(dim, int):
        fused = torch._softmax if name == "softmax" else torch._log_softmax
        return fused(args[0], dim, True) if args[0].dtype == torch.float16 else fused(args[0].float(), dim, False)
    if name == "sum" and kwargs.get("dtype") is None:
        return func(*args, **kwargs | {"dtype": torch.float32})
    if name == "cross_entropy" and len(args) > 1 and args[0].dim() > 1 and not args[1].is_floating_point():
        return functional.nll_loss(args[0].log_softmax(1).float(), args[1])
    return None


class _FusedRecurrence(torch.autograd.Function):
    """cuDNN's recurrent layer: one call, which keeps every step's gates and states for backward."""

    @staticmethod
    def forward(ctx: Any, recorder: Recorder, dims: tuple[int, ...], width: int, *tensors: Tensor) -> Tensor:
        batch, steps, _, hidden, layers, gates = dims
        output = tensors[0].new_empty(*tensors[0].shape[:2], width)
        reserve = output.new_empty(batch * steps * hidden * layers * (gates + 2))
        recorder.add_op("recurrent", dims, [*tensors, output, reserve], strided=False)
        ctx.save_for_backward(output, reserve, *tensors)
        ctx.recorder, ctx.dims = recorder, dims
        return output

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> tuple[Tensor | None, ...]:
        output, reserve, *tensors = ctx.saved_tensors
        workspace = torch.empty_like(reserve)
        gradients = [torch.empty_like(tensor) for tensor in tensors]
        touched = [output, reserve, workspace, *tensors, *gradients]
        ctx.recorder.add_op("recurrent_backward", ctx.dims, touched, strided=False)
        return None, None, None, *gradients
