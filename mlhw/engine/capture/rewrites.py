"""Changes to a tape that give the same numbers for less work."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import torch

from mlhw.engine.capture.tape import Call, Tape, Value, aten


def readers(tape: Tape) -> dict[Value, list[Call]]:
    found: dict[Value, list[Call]] = defaultdict(list)
    for call in tape.calls:
        if isinstance(call, Call):
            for value in call.inputs:
                found[value].append(call)
    return found


def fold_views(tape: Tape) -> None:
    """Take views of weights once, since they follow the weights' updates, and drop a transpose of a transpose."""
    read_by = readers(tape)
    transposed: dict[Value, Value] = {}
    same: dict[Value, Value] = {}
    kept: list[Call | str] = []
    for call in tape.calls:
        if isinstance(call, Call):
            call.args = _substituted(call.args, same)
            call.kwargs = {name: _substituted(value, same) for name, value in call.kwargs.items()}
            if _is_plain_view(call, read_by):
                source = call.args[0]
                if source.constant is not None:
                    call.result.constant = call.function(source.constant.detach(), *call.args[1:], **call.kwargs)
                    continue
                if call.function is aten.t.default and source in transposed:
                    same[call.result] = transposed[source]
                    continue
                if call.function is aten.t.default:
                    transposed[call.result] = source
        kept.append(call)
    tape.calls = kept
    tape.loss, tape.gradients = _substituted((tape.loss, tape.gradients), same)
    drop_unused_views(tape)


def drop_unused_views(tape: Tape) -> None:
    needed = {tape.loss, *tape.gradients}
    kept = []
    for call in reversed(tape.calls):
        if isinstance(call, Call):
            if getattr(call.function, "is_view", False) and needed.isdisjoint(call.outputs):
                continue
            needed.update(call.inputs)
        kept.append(call)
    tape.calls = kept[::-1]


def trim(tape: Tape) -> None:
    """Savings of a microsecond or a buffer each, which add up in a small step."""
    read_by = readers(tape)
    made_by = {value: call for call in tape.calls if isinstance(call, Call) for value in call.outputs}
    kept: list[Call | str] = []
    for call in tape.calls:
        if not isinstance(call, Call):
            kept.append(call)
            continue
        first: Any = call.args[0] if call.args else None
        if call.function is aten.ones_like.default and not first.shape and not _is_changed(call.result, read_by):
            call.result.constant = torch.ones((), dtype=call.result.dtype)  # where the backward pass starts
            continue
        if call.function is aten.view.default and _only_drops_summed(call, made_by.get(first), read_by, tape):
            summed = made_by[first]
            summed.args, summed.result = (*summed.args[:2], False), call.result
            continue
        if call.function is aten._foreach_add_.Scalar and _are_counters(first, read_by):
            call = Call(aten.add_.Tensor, (_joined(first), Value.like(torch.ones(()) * call.args[1], constant=True)))
        kept.append(call)
    tape.calls = kept


def _is_changed(value: Value, read_by: dict[Value, list[Call]]) -> bool:
    """Whether any call may write to the value, itself or through a view."""
    return any(
        _may_change_input(call) or (_returns_view(call) and any(_is_changed(view, read_by) for view in call.outputs))
        for call in read_by[value]
    )


def _returns_view(call: Call) -> bool:
    return getattr(call.function, "is_view", False) or call.function in _UNDECLARED_VIEWS


def is_changed_between(tape: Tape, first: Call, last: Call) -> bool:
    """Whether any call in between writes in place, so that `first` could not wait until `last`."""
    between = tape.calls[tape.calls.index(first) : tape.calls.index(last)]
    return any(isinstance(call, Call) and _may_change_input(call) for call in between)


def _only_drops_summed(view: Call, maker: Call | None, read_by: dict[Value, list[Call]], tape: Tape) -> bool:
    """A bias's gradient: a sum over the batch that keeps its dimension, then a view without it."""
    if maker is None or maker.function is not aten.sum.dim_IntList or list(maker.args[1:]) != [[0], True]:
        return False
    summed = maker.result
    return read_by[summed] == [view] and summed not in tape.gradients and view.result.shape == summed.shape[1:]


def _are_counters(values: Any, read_by: dict[Value, list[Call]]) -> bool:
    is_optimizers = "_fused_adam" in read_by[values[0]][-1].function.__name__
    return is_optimizers and all((value.shape, value.dtype) == ((), torch.float32) for value in values)


def _joined(counters: list[Value]) -> Value:
    """Move the optimizer's step counts, one for each weight, into one tensor that a single call advances."""
    tensors = [counter.constant for counter in counters if counter.constant is not None]
    if tensors[0].untyped_storage().nbytes() == 4 * len(tensors):  # the tape of another batch size has done it
        return Value.like(tensors[0].as_strided((len(tensors),), (1,), 0), constant=True)
    joined = torch.stack(tensors)
    for tensor, place in zip(tensors, joined, strict=True):
        tensor.set_(place)
    return Value.like(joined, constant=True)


def _is_plain_view(call: Call, read_by: dict[Value, list[Call]]) -> bool:
    if not (getattr(call.function, "is_view", False) and isinstance(call.result, Value) and len(call.inputs) == 1):
        return False
    users = read_by[call.result] + read_by[call.args[0]]
    return not any(torch.Tag.inplace_view in getattr(user.function, "tags", ()) for user in users)


def _substituted(nested: Any, same: dict[Value, Value]) -> Any:
    if isinstance(nested, list | tuple):
        return type(nested)(_substituted(item, same) for item in nested)
    return same.get(nested, nested) if isinstance(nested, Value) else nested


def pool_before_relu(tape: Tape) -> int:
    """max(relu(x)) is relu(max(x)), and where the maximum is not positive both orders give no gradient.

    Returns how many pairs it swapped.
    """
    read_by = readers(tape)
    replacements: dict[Call | str, list[Call | str]] = {}
    for relu in tape.calls:
        if not isinstance(relu, Call) or relu.function not in (aten.relu.default, aten.relu_.default):
            continue
        source = relu.args[0]
        users = read_by[relu.result] if relu.result else read_by[source][1:]
        expected = [
            aten.max_pool2d_with_indices.default,
            aten.max_pool2d_with_indices_backward.default,
            aten.threshold_backward.default,
        ]
        if [user.function for user in users] != expected or not _only_input_of(relu, tape, read_by):
            continue
        pool, unpool, mask = users
        pooled, places = pool.result
        # In a window with no positive value, the two orders name different places.
        is_intact = read_by[places] == [unpool] and not _is_changed(pooled, read_by)
        if is_intact and read_by[unpool.result] == [mask] and mask.args[0] is unpool.result:
            masked = replace(pooled)
            replacements[relu] = replacements[mask] = []
            replacements[pool] = [replace(pool, args=(source, *pool.args[1:])), Call(aten.relu_.default, (pooled,))]
            replacements[unpool] = [
                Call(aten.threshold_backward.default, (unpool.args[0], pooled, 0), result=masked),
                replace(unpool, args=(masked, source, *unpool.args[2:]), result=mask.result),
            ]
    tape.calls = [new for old in tape.calls for new in replacements.get(old, [old])]
    return len(replacements) // 4


def _only_input_of(relu: Call, tape: Tape, read_by: dict[Value, list[Call]]) -> bool:
    """Whether the ReLU's input is fresh memory that nothing else has looked at."""
    source = relu.args[0]
    maker = next((call for call in tape.calls if isinstance(call, Call) and source in call.outputs), None)
    if maker is None or getattr(maker.function, "is_view", False):
        return False
    return read_by[source] == [relu] if relu.result else read_by[source][0] is relu


def _may_change_input(call: Call) -> bool:
    schema = getattr(call.function, "_schema", None)
    return schema is None or bool(schema.is_mutable)


def reuse_memory(tape: Tape) -> None:
    """Let an elementwise call overwrite an input that nothing reads afterwards, and that is still in the cache."""
    calls = [call for call in tape.calls if isinstance(call, Call)]
    owner: dict[Value, Value] = {}  # whose memory each of the step's own tensors lies in
    last_read: dict[Value, Call | None] = {}
    for call in calls:
        for value in call.inputs:
            last_read[owner.get(value, value)] = call
        for value in call.outputs:
            owner[value] = owner.get(call.args[0], call.args[0]) if _returns_view(call) else value
    last_read.update({owner.get(value, value): None for value in (tape.loss, *tape.gradients)})
    trusted = {value for call in calls if call.function in _MAKES_FRESH for value in call.outputs}

    for call in calls:
        if call.function not in _OVERWRITING or call.kwargs or call.result is None:
            continue
        position, function, keyword = _OVERWRITING[call.function]
        spare, result = call.args[position], call.result
        if not isinstance(spare, Value) or (memory := owner.get(spare)) not in trusted or last_read[memory] is not call:
            continue
        shared = sum(owner.get(value) is memory for value in call.inputs) > 1
        if not shared and (spare.shape, spare.strides, spare.dtype) == (result.shape, result.strides, result.dtype):
            call.function, call.kwargs = function, {keyword: spare} if keyword else {}


# The argument to overwrite, the kernel that does so, and the keyword by which it takes that argument again.
_OVERWRITING: dict[Any, tuple[int, Any, str | None]] = {
    aten.relu.default: (0, aten.relu_.default, None),
    aten.add.Tensor: (0, aten.add_.Tensor, None),
    aten.threshold_backward.default: (0, aten.threshold_backward.grad_input, "grad_input"),
    # It reads only the shape of the pooling's input.
    aten.max_pool2d_with_indices_backward.default: (1, aten.max_pool2d_with_indices_backward.grad_input, "grad_input"),
}
_UNDECLARED_VIEWS = (aten._unsafe_view.default, aten.unsafe_split.Tensor, aten.unsafe_split_with_sizes.default)
_MAKES_FRESH = (
    *_OVERWRITING,
    aten.addmm.default,
    aten.mm.default,
    aten.convolution.default,
    aten.convolution_backward.default,
    aten.native_batch_norm.default,
    aten.native_layer_norm_backward.default,
    aten.select_backward.default,
)
