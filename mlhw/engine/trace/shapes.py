"""Run an operator on meta tensors quickly, by remembering what shapes it returned.

Most of torch's meta kernels are Python and take about a millisecond, while a network calls the same
few with the same shapes over and over.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple

import torch

META = torch.device("meta")
_KEEPS_LAYOUT = ("convolution", "convolution_backward")
_known: dict[Any, Any] = {}


class _Layout(NamedTuple):
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    dtype: torch.dtype


class Traits(NamedTuple):
    name: str
    is_view: bool
    in_place: bool
    cacheable: bool  # it returns new tensors, which can be made again from their shapes


@cache
def traits(func: Any) -> Traits:
    schema = func._schema
    name = schema.name.partition("::")[2]
    is_view = func.is_view or torch.Tag.inplace_view in func.tags or name == "_unsafe_view"
    first = schema.arguments[0].alias_info if schema.arguments else None
    in_place = not is_view and len(schema.returns) == 1 and first is not None and first.is_write
    aliases = any(value.alias_info is not None for value in schema.returns)
    return Traits(name, is_view, in_place, not (is_view or aliases or name.startswith("unsafe_")))


def tensors_in(values: Iterable[Any]) -> Iterator[torch.Tensor]:
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, (list, tuple)):
            yield from tensors_in(value)


def call(func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """What `func` returns for these meta tensors."""
    kind = traits(func)
    if kind.in_place:
        return args[0]
    if not kind.cacheable:
        return func(*args, **kwargs)
    key = (func, _describe(args), tuple(kwargs), _describe(tuple(kwargs.values())))
    if key not in _known:
        result = _grouped_product(*args, **kwargs) if kind.name == "_grouped_mm" else func(*args, **kwargs)
        if not all(tensor.is_meta for tensor in tensors_in([result])):
            return result
        if kind.name in _KEEPS_LAYOUT:
            result = _in_cudnn_layout(result, args)
        _known[key] = _describe(result)
    return _rebuild(_known[key])


def is_channels_last(tensor: torch.Tensor) -> bool:
    return tensor.dim() == 4 and tensor.stride(1) == 1 and tensor.stride(3) > 1


def _grouped_product(
    left: torch.Tensor, right: torch.Tensor, offs: Any = None, bias: Any = None, out_dtype: Any = None
) -> torch.Tensor:
    """The product with each expert's matrix. The meta kernel refuses float32, which a real device takes."""
    rows, columns = left.shape[-2], right.shape[-1]
    groups = () if left.dim() != right.dim() else (len(offs) if left.dim() == 2 else len(left),)
    return torch.empty((*groups, rows, columns), dtype=out_dtype or left.dtype, device=META)


def _in_cudnn_layout(result: Any, args: tuple[Any, ...]) -> Any:
    """Give a convolution's result its input's layout, as a real kernel does and the meta kernel does not always."""
    backward = isinstance(result, tuple)
    output, source = (result[0], args[1]) if backward else (result, args[0])
    if output is not None and is_channels_last(source):
        output = output.contiguous(memory_format=torch.channels_last)
    return (output, *result[1:]) if backward else output


def _describe(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return _Layout(value.shape, value.stride(), value.dtype)
    if isinstance(value, (list, tuple)):
        return tuple([_describe(item) for item in value])
    # 1 and 1.0 are equal as keys, but promote differently.
    return str(value) if isinstance(value, float) else value


def _rebuild(value: Any) -> Any:
    if isinstance(value, _Layout):
        return torch.empty_strided(value.shape, value.stride, dtype=value.dtype, device=META)
    if isinstance(value, tuple):
        return tuple([_rebuild(item) for item in value])
    return value
