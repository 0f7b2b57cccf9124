"""Write loops over a tape's tensors as C functions, and call them.

The code holds only sizes and names made here. Addresses and the model's numbers are passed in tables, so one build
serves every run of the same shapes.
"""

import ctypes
from collections.abc import Mapping, Sequence
from math import prod
from string import Template
from typing import Any

import torch
from torch import Tensor

from mlhw.engine.capture.c_code import block_products, native
from mlhw.engine.capture.tape import Call, Value

VALUES_FOR_THREADS = 2**15  # as in PyTorch, which runs a smaller loop on one thread
_C_TYPES = {torch.float32: "float", torch.int64: "int64_t"}


class Function:
    """One C function, statement by statement. It writes only to constants, and takes other tensors as arguments."""

    def __init__(self) -> None:
        self.statements: list[str] = []
        self.arguments: list[Value] = []
        self.addresses: list[int] = []
        self.numbers: list[float] = []
        self._declarations: list[str] = []
        self._names: dict[Value, str] = {}
        self._kept: list[object] = []  # whatever the addresses point into

    def tensor(self, value: Value) -> str:
        """The name of a pointer to the tensor's first value."""
        if value not in self._names:
            name = self._names[value] = f"t{len(self._names)}"
            if value.constant is None:
                address = f"argument{len(self.arguments)}"
                self.arguments.append(value)
            else:
                address = self._address(value.constant.data_ptr(), value.constant.detach())
            self._declarations.append(f"{_C_TYPES[value.dtype]} *const {name} = {address};")
        return self._names[value]

    def element(self, value: Value, *indices: str) -> str:
        """One value of the tensor, which is broadcast if it lacks some of the indices."""
        steps = zip(reversed(indices), reversed(value.shape), reversed(value.strides), strict=False)
        offset = " + ".join(f"{index} * {stride}" for index, size, stride in steps if size > 1)
        return f"{self.tensor(value)}[{offset or 0}]"

    def number(self, number: float, c_type: str = "float") -> str:
        name = f"n{len(self.numbers)}"
        self._declarations.append(f"const {c_type} {name} = numbers[{len(self.numbers)}];")
        self.numbers.append(number)
        return name

    def loop(self, over: Value, body: str, operands: Mapping[str, Any], *, adds_up: bool = False) -> None:
        """Run `body` for each value of `over`, in its memory's order. It names tensors and numbers as `$operand`."""
        indices = [f"i{dim}" for dim in range(len(over.shape))]
        template, spelled = Template(body), {}
        for name in template.get_identifiers():
            operand = operands[name]
            spelled[name] = self.element(operand, *indices) if isinstance(operand, Value) else self.number(operand)
        dims = sorted(range(len(over.shape)), key=lambda dim: (over.shape[dim] == 1, -over.strides[dim]))
        if prod(over.shape) > VALUES_FOR_THREADS and not adds_up:
            self.statements.append("#pragma omp parallel for num_threads(threads)")
        loops = "".join(f"EACH(i{dim}, {over.shape[dim]}) " for dim in dims)
        self.statements.append(f"{loops}{{ {template.substitute(spelled)} }}")

    def product(self, left: Value, right: Value, bias: Value | None, result: Value) -> None:
        plan = block_products.stacked(result.shape, left.shape[-1], (left.strides, right.strides, result.strides))
        function = self._address(block_products.address(), block_products.kernel())
        tensors = ", ".join(self.tensor(value) if value else "0" for value in (left, right, bias, result))
        self.statements.append(f"((products *){function})({self._address(plan.address, plan)}, threads, {tensors});")

    def code(self, name: str) -> str:
        parameters = "".join(f", void *argument{index}" for index in range(len(self.arguments)))
        head = f"void {name}(void **addresses, const double *numbers, int64_t threads{parameters}) {{"
        return "\n".join([head, *self._declarations, *self.statements, "}\n"])

    def _address(self, address: int, owner: object) -> str:
        self.addresses.append(address)
        self._kept.append(owner)
        return f"addresses[{len(self.addresses) - 1}]"


def code_of(functions: Sequence[Function]) -> str:
    return "".join(function.code(f"run{index}") for index, function in enumerate(functions))


def compiled(functions: Sequence[Function]) -> list[Call]:
    """A call of each function, all from one build. Raises `NoCompilerError`."""
    library = native.library_from("calls", code_of(functions))
    return [
        Call(_Compiled(function, library[f"run{index}"]), tuple(function.arguments))
        for index, function in enumerate(functions)
    ]


class _Compiled:
    def __init__(self, function: Function, built: Any) -> None:
        self.__name__ = "compiled_calls"
        self._function, self._built = function, built
        built.restype = None
        built.argtypes = [ctypes.c_void_p] * 2 + [ctypes.c_int64] + [ctypes.c_void_p] * len(function.arguments)
        self._addresses = (ctypes.c_void_p * len(function.addresses))(*function.addresses)
        self._numbers = (ctypes.c_double * len(function.numbers))(*function.numbers)

    def __call__(self, *tensors: Tensor) -> None:
        laid_out = list(map(_as_recorded, tensors, self._function.arguments))
        self._built(self._addresses, self._numbers, torch.get_num_threads(), *map(Tensor.data_ptr, laid_out))


def _as_recorded(tensor: Tensor, recorded: Value) -> Tensor:
    """The tensor in the layout that the code was written for."""
    if tensor.stride() == recorded.strides and tensor.shape == recorded.shape and tensor.dtype is recorded.dtype:
        return tensor
    return recorded.empty().copy_(tensor)
