"""Record a training step as a tape: the list of kernel calls that PyTorch makes for it, below autograd and autocast."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from math import prod
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only
from torch.utils.weak import WeakIdKeyDictionary

from mlhw.engine.loop.step import EagerStep

aten = torch.ops.aten
MAX_CALLS = 20_000
READS_VALUES = "reads values out of a tensor to decide what to do"
_UNDECLARED_VIEWS = (aten._unsafe_view.default, aten.unsafe_split.Tensor, aten.unsafe_split_with_sizes.default)


class NotReplayableError(Exception):
    """The step cannot be recorded or replayed. The message is the reason, in lower case, for a notice."""


@dataclass(eq=False)
class Value:
    """A tensor of the step. One that outlives the step, such as a weight, is held in `constant`."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    constant: torch.Tensor | None = None

    @classmethod
    def like(cls, tensor: torch.Tensor, *, constant: bool = False) -> "Value":
        if tensor.layout != torch.strided or type(tensor) not in (torch.Tensor, torch.nn.Parameter):
            raise NotReplayableError("the model uses sparse or other special tensors")
        return cls(tuple(tensor.shape), tensor.stride(), tensor.dtype, tensor if constant else None)

    def empty(self) -> torch.Tensor:
        """A new tensor with this shape and layout."""
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype)


@dataclass(eq=False)
class Call:
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)
    result: Any = None  # new Values, nested as the function returns them; None for any that is not new

    @property
    def inputs(self) -> list[Value]:
        return list(values_in([self.args, list(self.kwargs.values())]))

    @property
    def outputs(self) -> list[Value]:
        return list(values_in(self.result))

    @property
    def is_view(self) -> bool:
        return getattr(self.function, "is_view", False)

    @property
    def returns_view(self) -> bool:
        return self.is_view or self.function in _UNDECLARED_VIEWS

    @property
    def reshapes_in_place(self) -> bool:
        return torch.Tag.inplace_view in getattr(self.function, "tags", ())

    @property
    def may_change_input(self) -> bool:
        schema = getattr(self.function, "_schema", None)
        return schema is None or bool(schema.is_mutable)

    @property
    def arguments(self) -> dict[str, Any]:
        """The arguments of one of PyTorch's operators by name, with the defaults, which a recording leaves out."""
        declared = self.function._schema.arguments  # type: ignore[attr-defined]
        given = {argument.name: value for argument, value in zip(declared, self.args, strict=False)}
        return {argument.name: argument.default_value for argument in declared} | given | self.kwargs


class Convolution(NamedTuple):
    """The arguments of a recorded convolution or of its backward call, by name."""

    output: Value  # or its gradient
    source: Value
    weight: Value
    bias: Any
    stride: list[int]
    padding: list[int]
    dilation: list[int]
    transposed: bool
    output_padding: list[int]
    groups: int

    @classmethod
    def of(cls, call: Call) -> "Convolution":
        return cls(call.result, *call.args) if call.function is aten.convolution.default else cls(*call.args[:-1])

    @property
    def is_plain_2d(self) -> bool:
        return len(self.weight.shape) == 4 and set(self.dilation) == {1} and not self.transposed and self.groups == 1

    @property
    def multiplications(self) -> int:
        return prod(self.output.shape) * prod(self.weight.shape[1:])


@dataclass
class Tape:
    x: Value
    y: Value
    calls: list[Call | str]  # a string marks the end of the part that it names
    loss: Value
    gradients: list[Value]

    def kernel_calls(self) -> list[Call]:
        return [call for call in self.calls if isinstance(call, Call)]

    def readers(self) -> dict[Value, list[Call]]:
        """For each tensor, the calls that take it, in order."""
        read_by = defaultdict(list)
        for call in self.kernel_calls():
            for value in call.inputs:
                read_by[value].append(call)
        return read_by

    def makers(self) -> dict[Value, Call]:
        return {value: call for call in self.kernel_calls() for value in call.outputs}

    def writes_between(self, first: Call, last: Call) -> bool:
        """Whether any call from `first` up to `last` writes in place, so that `first` could not wait until `last`."""
        between = self.calls[self.calls.index(first) : self.calls.index(last)]
        return any(isinstance(call, Call) and call.may_change_input for call in between)

    def replace(self, old: Call, *new: Call) -> None:
        position = self.calls.index(old)
        self.calls[position : position + 1] = new

    def remove(self, calls: Iterable[Call | None]) -> None:
        removed = set(calls)
        self.calls = [call for call in self.calls if call not in removed]


def values_in(nested: Any) -> Iterator[Value]:
    if isinstance(nested, Value):
        yield nested
    elif isinstance(nested, list | tuple):
        for item in nested:
            yield from values_in(item)


def record(eager: EagerStep, x: torch.Tensor, y: torch.Tensor) -> Tape:
    """Take one real step and return its tape. The optimizer must have taken one before, so that its state exists."""
    recorder = _Recorder()
    inputs = recorder.new(x), recorder.new(y)
    with recorder:
        loss = eager(x, y, 1.0, recorder.calls.append)
    recorder.check_random_state()
    gradients = [recorder.known(gradient) for gradient in eager.last_gradients]
    return Tape(*inputs, recorder.calls, recorder.known(loss), gradients)


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.calls: list[Call | str] = []
        self._values = WeakIdKeyDictionary()  # weak, so that recording takes no more memory than a step
        self._made = WeakIdKeyDictionary()  # the storages of the step's own tensors
        self._random_state = torch.get_rng_state()

    def check_random_state(self) -> None:
        """Raise if anything but a recorded call has moved the generator, since a replay would draw other numbers."""
        if not torch.equal(torch.get_rng_state(), self._random_state):
            raise NotReplayableError("the model rewinds the random state, as checkpointing does, and a replay cannot")

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func.namespace == "profiler":
            return func(*args, **kwargs)
        if reads_values(func, args):
            raise NotReplayableError(f"the model {READS_VALUES}")
        if len(self.calls) > MAX_CALLS:
            raise NotReplayableError(f"it has over {MAX_CALLS:,} operations")
        if func is aten.lift_fresh.default:
            func = aten.clone.default  # torch.tensor([...]) in a forward pass must be fresh at every step
        call = Call(func, *tree_map_only(torch.Tensor, self.known, (args, kwargs)))
        if draws := torch.Tag.nondeterministic_seeded in func.tags:
            self.check_random_state()
        result = func(*args, **kwargs)
        if draws:
            self._random_state = torch.get_rng_state()
        if func is aten.detach.default:
            self._values[result] = call.args[0]
        else:
            call.result = self.new(result, is_view=func.is_view)
            self.calls.append(call)
        return result

    def known(self, tensor: torch.Tensor) -> Any:
        """The `Value` of an argument. A tensor that no recorded call has made is a constant."""
        if tensor not in self._values:
            self._values[tensor] = Value.like(tensor, constant=True)
            if tensor.untyped_storage() in self._made:
                raise NotReplayableError("the model makes tensors in a way that cannot be recorded")
        return self._values[tensor]

    def new(self, result: Any, *, is_view: bool = False) -> Any:
        if isinstance(result, list | tuple):
            return [self.new(item, is_view=is_view) for item in result]
        if not isinstance(result, torch.Tensor) or result in self._values:
            return None
        self._values[result] = Value.like(result)
        if not is_view:
            self._made[result.untyped_storage()] = True
        return self._values[result]


def reads_values(func: Any, args: Any) -> bool:
    """Whether an operator hands a tensor's values to Python, or gives a result whose shape depends on them."""
    if torch.Tag.data_dependent_output in func.tags:
        return True
    if func is aten.index.Tensor:
        return any(index is not None and index.dtype in (torch.bool, torch.uint8) for index in args[1])
    return torch.Tag.dynamic_output_shape in func.tags or func is aten._pack_padded_sequence.default
