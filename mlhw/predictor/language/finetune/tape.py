"""Automatic differentiation over sizes alone, which records when each tensor is made and freed, and each kernel.

A tensor is freed when its last reference goes, as in PyTorch. So code that is written as a model's own is, with the
same variables, holds the same tensors at every moment.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import count
from math import inf
from typing import NamedTuple

from mlhw.predictor.memory.allocator import SMALL

HALF, FLOAT = 2, 4  # bytes an element
Gradients = Sequence["Tensor | None"]


class Kernel(NamedTuple):
    kind: str
    moved_bytes: float
    flops: float = 0
    width: int = FLOAT


class Tensor:
    """A number of elements of some width. A view has a `base`, and no memory of its own."""

    __slots__ = ("_base", "_number", "elements", "node", "size_bytes", "tape", "width")

    def __init__(self, tape: "Tape", elements: float, width: int, base: "Tensor | None" = None) -> None:
        self.tape, self.elements, self.width, self._base = tape, elements, width, base
        self.size_bytes = elements * width
        self.node: Node | None = None  # takes its gradient, if it needs one
        self._number = None if base or tape.skipping else tape.allocate(self.size_bytes)

    def __del__(self) -> None:
        if self._number is not None:
            self.tape.release(self._number)


class Node:
    """The backward pass of one operator. `backward` holds whatever the operator saved."""

    __slots__ = ("backward", "inputs", "order")

    def __init__(self, order: int, inputs: Sequence["Node | None"], backward: Callable[[Tensor], Gradients]) -> None:
        self.order, self.inputs = order, inputs
        self.backward: Callable[[Tensor], Gradients] | None = backward


class Tape:
    """The record of one pass."""

    def __init__(self) -> None:
        # What the allocator's pool of large blocks sees: a tensor's number, and its bytes or 0 for its release.
        self.numbers: list[int] = []
        self.requests: list[int] = []
        self.live: dict[int, int] = {}
        self.live_bytes = 0
        self.peak_bytes = 0
        self.kernels: dict[tuple[str, float, float, int], float] = defaultdict(float)  # by the fields of a Kernel
        self.repeats: float = 1  # how many times the kernels of the code now running count
        self.pieces: float = 1  # how many kernels each one of that code is really divided among
        self.saving = True
        self.skipping = False  # this is a recomputation that already has all that it needs
        self._numbers = count()
        self._operators = 0
        self._last_to_save = 0
        self._skip_from = inf

    def allocate(self, size_bytes: float) -> int:
        number, size = next(self._numbers), round(size_bytes) or 1
        if size > SMALL:
            self.numbers.append(number)
            self.requests.append(size)
        self.live[number] = size
        self.live_bytes += size
        if self.live_bytes > self.peak_bytes:
            self.peak_bytes = self.live_bytes
        return number

    def release(self, number: int) -> None:
        size = self.live.pop(number)
        self.live_bytes -= size
        if size > SMALL:
            self.numbers.append(number)
            self.requests.append(0)

    def count_small(self, change_bytes: int) -> None:
        """Count many small tensors at once, as they are made or, with a negative change, freed."""
        self.live_bytes += change_bytes
        self.peak_bytes = max(self.peak_bytes, self.live_bytes)

    def run(self, kind: str, moved_bytes: float, flops: float = 0, width: int = FLOAT) -> None:
        if not self.skipping:
            self.kernels[kind, moved_bytes / self.pieces, flops / self.pieces, width] += self.repeats * self.pieces

    def begin(self, *, saves: bool) -> None:
        """Start an operator, which may save something for its backward pass."""
        self._operators += 1
        self.skipping = self._operators >= self._skip_from
        if saves:
            self._last_to_save = self._operators

    def link(
        self, result: Tensor, inputs: Sequence[Tensor], backward: Callable[[Tensor], Gradients], *, trains: bool = False
    ) -> Tensor:
        """Make `backward` give the gradients of `inputs` from that of `result`. `trains`: it has trained weights."""
        if trains or any(tensor.node for tensor in inputs):
            scale = self.repeats, self.pieces

            def counted(gradient: Tensor) -> Gradients:
                self.repeats, self.pieces = scale
                return backward(gradient)

            result.node = Node(next(self._numbers), [t.node for t in inputs], counted) if self.saving else _UNSAVED
        return result

    def checkpoint(self, layer: Callable[[Tensor], Tensor], source: Tensor, *, stops_early: bool) -> Tensor:
        """Run a layer saving only its input, and run it again in the backward pass.

        PyTorch's newer form of this stops the second run at the last operator that saves anything.
        """
        start, self.saving = self._operators, False
        result = layer(source)
        self.saving = True
        needed = self._last_to_save - start

        def backward(gradient: Tensor) -> Gradients:
            again = Tensor(self, source.elements, source.width, base=source)
            found: list[Tensor] = []

            def take(own: Tensor) -> Gradients:
                found.append(own)
                return []

            if source.node:
                again.node = Node(next(self._numbers), (), take)
            self._skip_from = self._operators + needed if stops_early else inf
            last = layer(again).node
            self._skip_from, self.skipping = inf, False
            if last:
                self.backward(last, gradient)
            return [found.pop() if found else None]

        return self.link(result, [source], backward, trains=result.node is not None)

    def backward(self, last: Node, gradient: Tensor) -> None:
        """Run the backward pass, latest operator first."""
        waiting = {last.order: (last, gradient)}
        del gradient
        while waiting:
            self._step_back(waiting)

    def _step_back(self, waiting: dict[int, tuple[Node, Tensor]]) -> None:
        node, gradient = waiting.pop(max(waiting))
        assert node.backward is not None, "A node runs once."
        gradients = node.backward(gradient)
        node.backward = None
        del gradient
        for source, part in zip(node.inputs, gradients, strict=True):
            if source is None or part is None:
                continue
            if source.order in waiting:
                self.run("elementwise", 3 * part.size_bytes)
            else:
                waiting[source.order] = (source, part)


# Marks a tensor that needs a gradient, in a pass that keeps nothing for one.
_UNSAVED = Node(-1, (), lambda _: ())
