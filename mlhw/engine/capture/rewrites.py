"""Changes to a tape that give the same numbers for less work."""

from dataclasses import replace
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from mlhw.engine.capture.tape import Call, Tape, Value, aten

Readers = dict[Value, list[Call]]

# The argument to overwrite, the kernel that does so, and the keyword by which it takes that argument again.
_OVERWRITING: dict[Any, tuple[int, Any, str | None]] = {
    aten.relu.default: (0, aten.relu_.default, None),
    aten.add.Tensor: (0, aten.add_.Tensor, None),
    aten.threshold_backward.default: (0, aten.threshold_backward.grad_input, "grad_input"),
    # It reads only the shape of the pooling's input.
    aten.max_pool2d_with_indices_backward.default: (1, aten.max_pool2d_with_indices_backward.grad_input, "grad_input"),
}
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
_READERS_OF_A_POOLED_RELU = [
    aten.max_pool2d_with_indices.default,
    aten.max_pool2d_with_indices_backward.default,
    aten.threshold_backward.default,
]


def fold_views(tape: Tape) -> None:
    """Take views of weights once, since they follow the weights' updates, and drop a transpose of a transpose."""
    read_by = tape.readers()
    transposed: dict[Value, Value] = {}
    same: dict[Value, Value] = {}

    def substituted(nested: Any) -> Any:
        return tree_map_only(Value, lambda value: same.get(value, value), nested)

    folded = []
    for call in tape.kernel_calls():
        call.args, call.kwargs = substituted((call.args, call.kwargs))
        if not _is_plain_view(call, read_by):
            continue
        source = call.args[0]
        if source.constant is not None:
            call.result.constant = call.function(source.constant.detach(), *call.args[1:], **call.kwargs)
            folded.append(call)
        elif call.function is aten.t.default and source in transposed:
            same[call.result] = transposed[source]
            folded.append(call)
        elif call.function is aten.t.default:
            transposed[call.result] = source
    tape.remove(folded)
    tape.loss, tape.gradients = substituted((tape.loss, tape.gradients))
    _drop_unused_views(tape)


def _is_plain_view(call: Call, read_by: Readers) -> bool:
    """Whether the call makes one view of one tensor, and neither of them is ever reshaped in place."""
    if not (call.is_view and isinstance(call.result, Value) and len(call.inputs) == 1):
        return False
    users = read_by[call.result] + read_by[call.args[0]]
    return not any(user.reshapes_in_place for user in users)


def _drop_unused_views(tape: Tape) -> None:
    needed = {tape.loss, *tape.gradients}
    unused = []
    for call in reversed(tape.kernel_calls()):
        if call.is_view and needed.isdisjoint(call.outputs):
            unused.append(call)
        else:
            needed.update(call.inputs)
    tape.remove(unused)


def drop_small_calls(tape: Tape) -> None:
    """Remove or merge calls that cost a microsecond or a buffer each, which adds up in a small step."""
    read_by, made_by = tape.readers(), tape.makers()
    dropped = []
    for call in tape.kernel_calls():
        first: Any = call.args[0] if call.args else None
        if call.function is aten.ones_like.default and not first.shape and not _is_changed(call.result, read_by):
            call.result.constant = torch.ones((), dtype=call.result.dtype)  # where the backward pass starts
            dropped.append(call)
        elif call.function is aten.view.default and _only_drops_summed(call, made_by.get(first), read_by, tape):
            summed = made_by[first]
            summed.args, summed.result = (*summed.args[:2], False), call.result
            dropped.append(call)
        elif call.function is aten._foreach_add_.Scalar and _are_counters(first, read_by):
            increment = Value.like(torch.ones(()) * call.args[1], constant=True)
            tape.replace(call, Call(aten.add_.Tensor, (_joined(first), increment)))
    tape.remove(dropped)


def _is_changed(value: Value, read_by: Readers) -> bool:
    """Whether any call may write to the value, itself or through a view."""
    return any(
        call.may_change_input or (call.returns_view and any(_is_changed(view, read_by) for view in call.outputs))
        for call in read_by[value]
    )


def _only_drops_summed(view: Call, maker: Call | None, read_by: Readers, tape: Tape) -> bool:
    """Whether the view only drops the dimension that a sum over the batch has kept, as in a bias's gradient."""
    if maker is None or maker.function is not aten.sum.dim_IntList or list(maker.args[1:]) != [[0], True]:
        return False
    summed = maker.result
    return read_by[summed] == [view] and summed not in tape.gradients and view.result.shape == summed.shape[1:]


def _are_counters(values: Any, read_by: Readers) -> bool:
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


def pool_before_relu(tape: Tape) -> int:
    """Swap each ReLU with the max-pooling after it, so that it has fewer values. Returns how many pairs it swapped.

    max(relu(x)) is relu(max(x)), and where the maximum is not positive both orders give no gradient.
    """
    read_by, made_by = tape.readers(), tape.makers()
    swapped = 0
    for relu in tape.kernel_calls():
        if relu.function not in (aten.relu.default, aten.relu_.default):
            continue
        source = relu.args[0]
        # The ReLU's input must be fresh memory that nothing else looks at. In place, it becomes the ReLU's output.
        is_first_reader = source in made_by and not made_by[source].is_view and read_by[source][0] is relu
        if not is_first_reader or (relu.result and len(read_by[source]) > 1):
            continue
        users = read_by[relu.result] if relu.result else read_by[source][1:]
        if [user.function for user in users] != _READERS_OF_A_POOLED_RELU:
            continue
        pool, unpool, mask = users
        pooled, places = pool.result
        # In a window with no positive value, the two orders name different places.
        is_intact = read_by[places] == [unpool] and not _is_changed(pooled, read_by)
        if is_intact and read_by[unpool.result] == [mask] and mask.args[0] is unpool.result:
            masked = replace(pooled)
            mask_first = Call(aten.threshold_backward.default, (unpool.args[0], pooled, 0), result=masked)
            unpool_last = replace(unpool, args=(masked, source, *unpool.args[2:]), result=mask.result)
            tape.remove([relu, mask])
            tape.replace(pool, replace(pool, args=(source, *pool.args[1:])), Call(aten.relu_.default, (pooled,)))
            tape.replace(unpool, mask_first, unpool_last)
            swapped += 1
    return swapped


def reuse_memory(tape: Tape) -> None:
    """Let an elementwise call overwrite an input that nothing reads afterwards, and that is still in the cache."""
    calls = tape.kernel_calls()
    owner: dict[Value, Value] = {}  # whose memory each of the step's own tensors lies in
    last_read: dict[Value, Call | None] = {}
    for call in calls:
        for value in call.inputs:
            last_read[owner.get(value, value)] = call
        for value in call.outputs:
            owner[value] = owner.get(call.args[0], call.args[0]) if call.returns_view else value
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
            call.function = function
            call.kwargs = {keyword: spare} if keyword else {}
