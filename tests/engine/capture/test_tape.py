"""The tape's queries and edits, which the rewrites rely on."""

import pytest
import torch
from torch import nn

from mlhw.engine.capture.tape import Call, Convolution, aten, record
from mlhw.engine.devices import Backend
from mlhw.engine.loop.step import EagerStep


def tape_of(convolution):
    model = nn.Sequential(convolution, nn.ReLU(inplace=True), nn.AdaptiveMaxPool2d(1), nn.Flatten())
    step = EagerStep(model, torch.optim.SGD(model.parameters()), Backend(torch.device("cpu"), "cpu", 1))
    return record(step, torch.ones(3, 2, 8, 8), torch.zeros(3, dtype=torch.int64))


@pytest.mark.parametrize(("settings", "is_plain"), [({}, True), ({"groups": 2}, False), ({"dilation": 2}, False)])
def test_a_convolution_and_its_backward_call_have_the_same_named_arguments(settings, is_plain):
    tape = tape_of(nn.Conv2d(2, 4, 3, stride=2, padding=1, **settings))
    functions = (aten.convolution.default, aten.convolution_backward.default)
    forward, backward = (Convolution.of(call) for call in tape.kernel_calls() if call.function in functions)
    for found in (forward, backward):
        assert (found.source, found.stride, found.padding, found.is_plain_2d) == (tape.x, [2, 2], [1, 1], is_plain)
    assert forward.multiplications == backward.multiplications > 0


def test_a_write_in_place_is_seen_only_between_the_calls_around_it():
    tape = tape_of(nn.Conv2d(2, 4, 3))
    convolution, relu, pool, *_ = tape.kernel_calls()
    assert tape.makers()[convolution.result] is convolution
    assert tape.readers()[convolution.result][:2] == [relu, pool]
    assert tape.writes_between(convolution, pool) and not tape.writes_between(convolution, relu)


def test_edits_keep_the_order_of_the_other_calls_and_the_marks():
    tape = tape_of(nn.Conv2d(2, 4, 3))
    convolution, relu, *rest = tape.calls
    first, second = Call(print, ()), Call(print, ())
    tape.replace(convolution, first, second)
    tape.remove([relu, None])
    assert tape.calls == [first, second, *rest] and "forward" in rest
