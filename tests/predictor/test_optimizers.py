from typing import get_args

import pytest
import torch

from mlhw.lab.estimates.profiles import profile_for
from mlhw.predictor.catalog import find_gpu
from mlhw.predictor.job import Job, JobOptimizer
from mlhw.predictor.memory.gpu_peak import PAGED_NOTE
from mlhw.predictor.optimizers import paged_bytes, state_block_bytes, state_bytes
from mlhw.predictor.prediction import memory_lower_bound, predict


def real_optimizer(name, weights):
    if name == "adafactor":
        return pytest.importorskip("transformers.optimization").Adafactor(weights)
    if name == "adamw":
        return torch.optim.AdamW(weights)
    optim = pytest.importorskip("bitsandbytes.optim")
    return {"adamw_8bit": optim.AdamW8bit, "paged_adamw": optim.AdamW32bit}[name](weights)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["adamw", "adamw_8bit", "paged_adamw", "adafactor"])
@pytest.mark.parametrize(("side", "dtype"), [(48, torch.bfloat16), (200, torch.bfloat16), (200, torch.float32)])
def test_the_state_is_what_the_real_optimizer_keeps(name, side, dtype):
    weight = torch.nn.Parameter(torch.ones(side, side, dtype=dtype))
    weight.grad = torch.ones_like(weight)
    optimizer = real_optimizer(name, [weight])
    optimizer.step()
    own = [value for key, value in optimizer.state[weight].items() if key.startswith(("exp_avg", "state", "absmax"))]
    assert state_bytes(name, side * side, dtype.itemsize) == sum(tensor.nbytes for tensor in own)


def test_only_large_tensors_are_paged_and_those_take_nothing_from_the_allocator():
    assert (paged_bytes("paged_adamw", 99_999), state_block_bytes("paged_adamw", 99_999, 2)) == (0, 399_996)
    assert (paged_bytes("paged_adamw", 100_000), state_block_bytes("paged_adamw", 100_000, 2)) == (800_000, 0)
    assert (paged_bytes("paged_adamw_8bit", 100_000), paged_bytes("adamw_8bit", 100_000)) == (200_000, 0)


@pytest.mark.parametrize("name", get_args(JobOptimizer))
def test_every_optimizer_is_predicted(name):
    job, gpu = Job(model="torchvision:resnet50", optimizer=name), find_gpu("RTX 4090")
    predicted = predict(profile_for(job), job, gpu)
    weights = {"none": 0, "sgd": 0, "adafactor": 0, "sgd_momentum": 1, "adamw_8bit": 0.51, "paged_adamw_8bit": 0.51}
    for memory in (predicted.memory, memory_lower_bound(25e6, job, gpu)):
        assert memory.optimizer_mib / memory.gradients_mib == pytest.approx(weights.get(name, 2), abs=0.01)
    assert (PAGED_NOTE in predicted.memory.notes) == name.startswith("paged")
    assert (predicted.step.time.seconds > predicted.with_job(optimizer="none").step.time.seconds) == (name != "none")
