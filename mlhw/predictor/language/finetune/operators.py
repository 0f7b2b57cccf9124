"""PyTorch's operators on the tape: what each makes, saves and computes, forward and backward."""

from collections.abc import Sequence
from typing import NamedTuple

from mlhw.predictor.language.finetune.tape import FLOAT, Gradients, Tape, Tensor


class Packed(NamedTuple):
    bytes_a_weight: float
    saves_input: bool


class Weight:
    """A parameter. Its own memory is counted apart from the tape, and its gradient on it."""

    def __init__(
        self, tape: Tape, elements: float, width: int, *, trained: bool, kept_share: float, accumulates: bool
    ) -> None:
        self.tape, self.elements, self.width, self.trained = tape, elements, width, trained
        self.kept_share = kept_share  # of the gradient, which sharding spreads over the GPUs
        self.gradient = Tensor(tape, elements * kept_share, width) if trained and accumulates else None

    def take(self, gradient: Tensor) -> None:
        if self.gradient:
            self.tape.run("elementwise", 3 * self.gradient.size_bytes)
        elif self.kept_share == 1:
            self.gradient = gradient
        else:
            self.gradient = Tensor(self.tape, self.elements * self.kept_share, self.width)


def computed(tape: Tape, elements: float, width: int, read: Sequence[Tensor], kind: str = "elementwise") -> Tensor:
    """A new tensor from one kernel that reads some others."""
    result = Tensor(tape, elements, width)
    tape.run(kind, result.size_bytes + sum(tensor.size_bytes for tensor in read))
    return result


def mapped(
    source: Tensor, *, saves: str = "", elements: float | None = None, width: int | None = None, passes_back: int = 1
) -> Tensor:
    """One kernel over one tensor, which saves its "input", its "result" or nothing.

    Its gradient takes `passes_back` kernels, each with a result of its own, and with none it is passed on as it is.
    """
    tape, shape = source.tape, (source.elements, source.width)
    tape.begin(saves=bool(saves and source.node))
    result = computed(tape, elements or source.elements, width or source.width, [source])
    saved = {"input": [source], "result": [result], "": []}[saves]

    def backward(gradient: Tensor) -> Gradients:
        if passes_back == 0 and (gradient.elements, gradient.width) == shape:
            return [gradient]
        _between = [computed(tape, *shape, [gradient]) for _ in range(passes_back - 1)]
        return [computed(tape, *shape, [gradient, *saved])]

    return tape.link(kept(result), [source], backward)


def kept(tensor: Tensor) -> Tensor:
    """A view with no node yet. An operator that saves its own result returns one, or the two would hold each other."""
    return Tensor(tensor.tape, tensor.elements, tensor.width, base=tensor)


def picked(source: Tensor, also_saved: Tensor | None = None) -> Tensor:
    """The loss from the logarithms of the probabilities. It reads one of each row, but its gradient has them all."""
    tape, shape = source.tape, (source.elements, source.width)

    def backward(_: Tensor, _saved: Tensor | None = also_saved) -> Gradients:
        return [computed(tape, *shape, [])]

    return tape.link(Tensor(tape, 1, FLOAT), [source], backward)


def cast(source: Tensor, width: int) -> Tensor:
    return source if source.width == width else mapped(source, width=width)


def part_of(source: Tensor, elements: float) -> Tensor:
    """A slice. The slices' gradients are joined into one of the whole."""
    tape, shape = source.tape, (source.elements, source.width)

    def backward(gradient: Tensor) -> Gradients:
        tape.run("elementwise", 2 * gradient.size_bytes)
        return [Tensor(tape, *shape)]

    return tape.link(Tensor(tape, elements, source.width, base=source), [source], backward)


def add(left: Tensor, right: Tensor) -> Tensor:
    tape, widths = left.tape, (left.width, right.width)
    needed = (left.node is not None, right.node is not None)
    tape.begin(saves=False)

    def backward(gradient: Tensor) -> Gradients:
        return [
            computed(tape, gradient.elements, width, [gradient]) if wanted and width != gradient.width else gradient
            for width, wanted in zip(widths, needed, strict=True)
        ]

    return tape.link(computed(tape, left.elements, max(widths), [left, right]), [left, right], backward)


def multiply(left: Tensor, right: Tensor) -> Tensor:
    """An element-wise product, in which `right` may be smaller and is then broadcast."""
    tape = left.tape
    sides = [(own.elements, own.width, other) if own.node else None for own, other in ((left, right), (right, left))]
    tape.begin(saves=any(sides))

    def gradient_of(elements: float, width: int, other: Tensor, gradient: Tensor) -> Tensor:
        whole = computed(tape, gradient.elements, gradient.width, [gradient, other])
        return whole if (elements, width) == (whole.elements, whole.width) else computed(tape, elements, width, [whole])

    result = computed(tape, left.elements, max(left.width, right.width), [left, right])
    return tape.link(result, [left, right], lambda gradient: [side and gradient_of(*side, gradient) for side in sides])


def scaled(source: Tensor, weight: Weight, *, fused_norm: bool = False, width: int | None = None) -> Tensor:
    """The product with a norm's weight or, as `fused_norm`, the whole norm in one kernel."""
    tape, shape, needed = source.tape, (source.elements, source.width), source.node is not None
    saved = [source] if weight.trained or fused_norm else []
    tape.begin(saves=weight.trained or needed)

    def backward(gradient: Tensor) -> Gradients:
        own = computed(tape, *shape, [gradient, *saved]) if needed else None
        if weight.trained:
            read = [gradient, *saved] if fused_norm else [computed(tape, *shape, [gradient, *saved])]
            weight.take(computed(tape, weight.elements, weight.width, read))
        return [own]

    result = computed(tape, source.elements, width or max(source.width, weight.width), [source])
    return tape.link(result, [source], backward, trains=weight.trained)


def dropout(source: Tensor) -> Tensor:
    tape, shape = source.tape, (source.elements, source.width)
    tape.begin(saves=source.node is not None)
    result, mask = computed(tape, *shape, [source]), Tensor(tape, source.elements, 1)
    return tape.link(result, [source], lambda gradient: [computed(tape, *shape, [gradient, mask])])


def product(tape: Tape, elements: float, width: int, flops: float, read_bytes: float, kind: str = "matmul") -> Tensor:
    result = Tensor(tape, elements, width)
    tape.run(kind, result.size_bytes + read_bytes, flops, width)
    return result


def linear(
    source: Tensor, weight: Weight, inputs: int, outputs: int, *, kind: str = "matmul", packed: Packed | None = None
) -> Tensor:
    """The product with a matrix, in the width of `source`.

    A matrix of another width is cast, as autocast does. A `packed` one is dequantised, once in each direction.
    """
    tape, shape, needed = source.tape, (source.elements, source.width), source.node is not None
    rows, width = source.elements / inputs, source.width
    flops, matrix_bytes = 2 * rows * inputs * outputs, weight.elements * width
    tape.begin(saves=weight.trained or (needed and not packed))

    def made_matrix() -> Tensor:
        stored_bytes = weight.elements * (packed.bytes_a_weight if packed else weight.width)
        tape.run("dequantise" if packed else "elementwise", stored_bytes + matrix_bytes)
        return Tensor(tape, weight.elements / tape.pieces, width)

    matrix = made_matrix() if packed or weight.width != width else None
    result = product(tape, rows * outputs, width, flops, source.size_bytes + matrix_bytes, kind)
    saved_matrix = matrix if needed and not packed else None
    saved = source if weight.trained or (packed and packed.saves_input) else None

    def backward(gradient: Tensor) -> Gradients:
        own = None
        if needed:
            _matrix = made_matrix() if packed else saved_matrix
            own = product(tape, *shape, flops, gradient.size_bytes + matrix_bytes, kind)
        if saved and weight.trained:
            made = product(tape, weight.elements, width, flops, gradient.size_bytes + saved.size_bytes, kind)
            weight.take(made if width == weight.width else computed(tape, weight.elements, weight.width, [made]))
        return [own]

    return tape.link(result, [source], backward, trains=weight.trained)


def merged(base: Weight, adapters: Sequence[Weight], rank: int) -> Tensor:
    """A copy of a frozen matrix with its adapters' product added, as peft adapts a bare parameter."""
    tape, flops = base.tape, 2 * base.elements * rank
    tape.begin(saves=True)

    def backward(gradient: Tensor) -> Gradients:
        for weight in adapters:
            weight.take(product(tape, weight.elements, weight.width, flops, gradient.size_bytes, "adapter"))
        return []

    result = product(tape, base.elements, base.width, flops, base.elements * base.width, "adapter")
    return tape.link(result, [], backward, trains=True)


def batched_product(left: Tensor, right: Tensor, elements: float, flops: float) -> Tensor:
    """A product of two activations, as in eager attention."""
    tape, width = left.tape, left.width
    sides = [(own.elements, other) if own.node else None for own, other in ((left, right), (right, left))]
    tape.begin(saves=any(sides))

    def backward(gradient: Tensor) -> Gradients:
        return [
            side and product(tape, side[0], width, flops, gradient.size_bytes + side[1].size_bytes) for side in sides
        ]

    return tape.link(product(tape, elements, width, flops, left.size_bytes + right.size_bytes), [left, right], backward)


def fused_attention(query: Tensor, key: Tensor, value: Tensor, flops: float, head_width: int) -> Tensor:
    """Attention that never holds its scores. `flops` are those of its two products forward."""
    tape, inputs = query.tape, [query, key, value]
    read_bytes = sum(tensor.size_bytes for tensor in inputs)
    tape.begin(saves=any(tensor.node for tensor in inputs))
    result = product(tape, query.elements, query.width, flops, read_bytes, "attention")
    sums = Tensor(tape, query.elements / head_width, FLOAT)

    def backward(gradient: Tensor) -> Gradients:
        # It works out the scores again, and adds four products.
        moved_bytes = 2 * read_bytes + gradient.size_bytes + result.size_bytes + sums.size_bytes
        tape.run("attention", moved_bytes, 2.5 * flops, result.width)
        return [Tensor(tape, tensor.elements, tensor.width) for tensor in inputs]

    return tape.link(kept(result), inputs, backward)


def softmax(source: Tensor, width: int, *, log: bool = False) -> Tensor:
    tape, shape = source.tape, (source.elements, source.width)
    tape.begin(saves=source.node is not None)
    result = computed(tape, source.elements, width, [source], "softmax")

    def backward(gradient: Tensor) -> Gradients:
        # CUDA's kernel for a softmax takes the product of the gradient and the result.
        read = gradient if log else computed(tape, result.elements, width, [gradient, result])
        return [computed(tape, *shape, [read, result], "softmax")]

    return tape.link(kept(result), [source], backward)


def embedding(weight: Weight, elements: float, *, needs_gradient: bool) -> Tensor:
    tape = weight.tape

    def backward(gradient: Tensor) -> Gradients:
        if weight.trained:
            weight.take(computed(tape, weight.elements, weight.width, [gradient]))
        return []

    return tape.link(computed(tape, elements, weight.width, []), [], backward, trains=weight.trained or needs_gradient)
