import pytest
import torch

from mlhw.engine.trace import cpu_rates
from mlhw.predictor.profiles import CpuRates


def rates(threads, flops, moved, call_s):
    return CpuRates(threads, flops, {"matmul": flops}, {"cached": moved, "uncached": moved}, *[call_s] * 5)


@pytest.mark.parametrize("busy", [False, True])
def test_on_busy_cores_one_threads_rates_replace_those_of_threads_that_wait(monkeypatch, busy):
    measured = {4: rates(4, 1e9, 1e8, 2e-3), 1: rates(1, 5e10, 1e10, 5e-6)}
    others_s = iter([0, 1e6 * busy])
    monkeypatch.setattr(cpu_rates, "_measure", measured.get)
    monkeypatch.setattr(cpu_rates, "_others_s", lambda: next(others_s))
    monkeypatch.setattr(torch, "set_num_threads", lambda count: None)
    scaled = CpuRates(4, 2e11, {"matmul": 2e11}, {"cached": 4e10, "uncached": 1e10}, *[5e-6] * 5, disturbed=True)
    assert cpu_rates.measure_cpu(4) == (scaled if busy else measured[4])
