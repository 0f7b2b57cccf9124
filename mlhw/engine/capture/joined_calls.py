"""Run a small step's calls one after another in C, without returning to Python between them.

Each result gets memory that it keeps from step to step, so that the code needs no allocator. Any call that has no C
form stays as it is, between two compiled runs.
"""

from dataclasses import replace
from functools import partial
from typing import Any

from torch.utils._pytree import tree_map_only

from mlhw.engine.capture.c_code.operators import writer_for
from mlhw.engine.capture.c_code.program import Function, code_of, compiled
from mlhw.engine.capture.player import TapeStep
from mlhw.engine.capture.tape import Call, Tape, Value
from mlhw.engine.devices import Backend
from mlhw.engine.loop.feeds import Batch
from mlhw.engine.measuring import Memo, fastest_times, winner

_MOST_CALLS = 300  # more would take seconds to compile
_BUDGET_S = 0.02


def join_calls(tape: Tape, batch: Batch, backend: Backend) -> int:
    """Join them if the step then measures faster, which trains it. Returns how many runs of C the step now has."""
    calls = tape.kernel_calls()
    # A tensor that is reshaped in place would start the next step in its new shape.
    if len(calls) > _MOST_CALLS or any(call.reshapes_in_place for call in calls):
        return 0
    joined = _Joined(tape)
    if not joined.functions:
        return 0

    def is_faster() -> bool:
        steps = {False: TapeStep(tape), True: TapeStep(joined.tape())}
        x, y = batch
        trials = {key: partial(step, x.clone(), y) for key, step in steps.items()}  # a model may change its input
        return winner(fastest_times(trials, backend, _BUDGET_S))

    if not Memo(backend, "joined calls", code_of(joined.functions), len(calls)).recall("is faster", is_faster):
        return 0
    faster = joined.tape()
    tape.calls, tape.loss, tape.gradients = faster.calls, faster.loss, faster.gradients
    return len(joined.functions)


class _Joined:
    """A tape's calls as C functions and the calls between them. The tape itself is left as it is."""

    def __init__(self, tape: Tape) -> None:
        self._tape = tape
        self._constants: dict[Value, Value] = {}  # in place of the results that now keep their memory
        self._entries: list[Call | str | Function] = []
        for call in tape.calls:
            if isinstance(call, str):
                self._entries.append(call)
            else:
                self._add(replace(call, args=self._renamed(call.args), kwargs=self._renamed(call.kwargs)))
        self.functions = [entry for entry in self._entries if isinstance(entry, Function)]

    def tape(self) -> Tape:
        """The joined tape. Raises `NoCompilerError`."""
        runs = dict(zip(self.functions, compiled(self.functions), strict=True))
        calls = [runs[entry] if isinstance(entry, Function) else entry for entry in self._entries]
        loss, gradients = self._renamed((self._tape.loss, self._tape.gradients))
        return replace(self._tape, calls=calls, loss=loss, gradients=gradients)

    def _add(self, call: Call) -> None:
        is_one_view = call.returns_view and isinstance(call.result, Value) and len(call.inputs) == 1
        if is_one_view and (source := call.args[0].constant) is not None:
            view = call.function(source.detach(), *call.args[1:], **call.kwargs)
            self._constants[call.result] = Value.like(view, constant=True)
        elif write := writer_for(call, self._tape.y):
            for value in call.outputs:
                self._constants[value] = Value.like(value.empty(), constant=True)
            function = self._entries[-1] if self._entries else None
            if not isinstance(function, Function):
                self._entries.append(function := Function())
            write(function, replace(call, result=self._renamed(call.result)))
        else:
            self._entries.append(call)

    def _renamed(self, nested: Any) -> Any:
        return tree_map_only(Value, lambda value: self._constants.get(value, value), nested)
