"""Merge a chain of calls that only move values, such as the way back through split heads, into one copy of each.

Where a value ends up is found by running the chain once on tensors that hold each value's number.
"""

from functools import partial
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from mlhw.engine.capture.tape import Call, Tape, Value, aten

_PADS_WITH_ZEROS = (aten.select_backward.default, aten.slice_backward.default)
_COPIES = (aten.clone.default, aten.cat.default, aten.stack.default, *_PADS_WITH_ZEROS)
_FEWEST_VALUES = 2**14  # a smaller copy costs no more than its call
_MOST_VALUES = 2**24  # following them takes about eight times their memory
_MOST_DEPTH = 32
_MOST_PARTS = 8  # of one tensor; a loop over time steps has hundreds, which are not worth following


class _Place(NamedTuple):
    """Where a source's values lie in the result's memory."""

    strides: list[int]
    offset: int


def merge_copies(tape: Tape) -> int:
    """Returns how many chains it merged."""
    chains = _Chains(tape)
    positions = {call: position for position, call in enumerate(tape.kernel_calls())}
    merged: set[Call] = set()
    count = 0
    for last in reversed(tape.kernel_calls()):
        if last in merged or not chains.copies(last) or not _FEWEST_VALUES <= prod(last.result.shape) <= _MOST_VALUES:
            continue
        chain = sorted(chains.ending_in(last), key=positions.__getitem__)
        if sum(map(chains.copies, chain)) < 2 or tape.writes_between(chain[0], last):
            continue
        made = {call.result for call in chain}
        sources = [value for call in chain for value in call.inputs if value not in made]
        if places := _places(chain, sources):
            tape.replace(last, Call(partial(_assemble, last.result, places), tuple(sources), result=last.result))
            tape.remove(chain)
            merged.update(chain)
            count += 1
    return count


def _assemble(recorded: Value, places: list[_Place], *sources: Tensor) -> Tensor:
    result = recorded.empty()
    if sum(source.numel() for source in sources) < result.numel():
        result.zero_()
    for source, (strides, offset) in zip(sources, places, strict=True):
        result.as_strided(source.shape, strides, offset).copy_(source)
    return result


class _Chains:
    def __init__(self, tape: Tape) -> None:
        self._read_by, self._made_by = tape.readers(), tape.makers()
        self._kept = {tape.loss, *tape.gradients}
        # For the parts of a tensor, autograd pads each one's gradient with zeros and adds them up.
        self._parts: dict[Value, int] = {}
        for call in tape.kernel_calls():
            if call.function in _PADS_WITH_ZEROS:
                self._parts[call.result] = 1
            elif call.function is aten.add.Tensor and not call.kwargs and all(arg in self._parts for arg in call.args):
                self._parts[call.result] = sum(self._parts[arg] for arg in call.args)

    def copies(self, call: Call) -> bool:
        if call.function is aten.add.Tensor:
            return 0 < self._parts.get(call.result, 0) <= _MOST_PARTS
        return call.function in _COPIES

    def ending_in(self, call: Call, depth: int = 0) -> list[Call]:
        """The call and those that move values for it alone. The chain starts at copies, whose shapes are the finest."""
        chain = [call]
        for value in call.inputs:
            maker = self._made_by.get(value)
            if maker is None or maker.result is not value or self._read_by[value] != [call] or value in self._kept:
                continue
            if depth < _MOST_DEPTH and (self.copies(maker) or maker.returns_view):
                earlier = self.ending_in(maker, depth + 1)
                if any(map(self.copies, earlier)):
                    chain += earlier
        return chain


def _places(chain: list[Call], sources: list[Value]) -> list[_Place] | None:
    """None unless every source goes whole, once and at even strides, to a place of its own."""
    result = chain[-1].result
    counts = [prod(source.shape) for source in sources]
    is_plain = all(source.dtype == result.dtype and all(source.strides) for source in sources)
    if not (is_plain and all(counts) and len(set(sources)) == len(sources) and sum(counts) <= prod(result.shape)):
        return None
    numbers = torch.arange(1, sum(counts) + 1, dtype=torch.int32).split(counts)  # 0 stands for padding
    found = _moved(chain, dict(zip(sources, numbers, strict=True)))
    if found is None or found.stride() != result.strides:
        return None
    memory = found.as_strided([found.numel()], [1])
    if memory.count_nonzero() != sum(counts):
        return None
    offsets = torch.zeros(sum(counts) + 1, dtype=torch.int64)
    offsets[memory] = torch.arange(len(memory))
    places = []
    for source, own in zip(sources, numbers, strict=True):
        first = int(own[0])
        steps = [prod(source.shape[dim + 1 :]) if size > 1 else 0 for dim, size in enumerate(source.shape)]
        place = _Place([int(offsets[first + step] - offsets[first]) for step in steps], int(offsets[first]))
        try:
            if not torch.equal(memory.as_strided(source.shape, *place), own.view(source.shape)):
                return None
        except RuntimeError:  # those strides lead backwards, or out of the result
            return None
        places.append(place)
    return places


def _moved(chain: list[Call], numbers: dict[Value, Tensor]) -> Tensor | None:
    """The chain's result on numbered sources, or None if it adds two of their values."""
    tensors: dict[Value, Any] = {
        source: torch.empty_strided(source.shape, source.strides, dtype=torch.int32).copy_(own.view(source.shape))
        for source, own in numbers.items()
    }
    for call in chain:
        args = tree_map_only(Value, tensors.pop, call.args)
        if call.function is aten.view.dtype or (call.function is aten.add.Tensor and torch.logical_and(*args).any()):
            return None
        tensors[call.result] = call.function(*args, **call.kwargs)
    result: Tensor = tensors[chain[-1].result]
    return result
