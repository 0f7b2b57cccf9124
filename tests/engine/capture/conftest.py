import shutil

import pytest
import torch
from pytest import approx

from mlhw import paths
from mlhw.engine.benchmarks.self_test import step_losses
from mlhw.engine.capture import joined_calls, kernels
from mlhw.engine.capture.c_code import block_products, native
from tests.support import need


@pytest.fixture(autouse=True)
def _forget_the_product_kernel():
    """A process keeps it, and these tests change the compiler and its flags."""

    def forget():
        block_products.kernel.cache_clear()
        block_products.is_available.cache_clear()

    forget()
    yield
    forget()


@pytest.fixture
def tuned_like_reference(prepared):
    def check(steps=24, **job):  # past the short last batch of Digits
        expected = step_losses(prepared(**job, preset="reference"), steps)
        loop = prepared(**job, options={"capture": True, "channels_last": True})
        assert step_losses(loop, steps) == approx(expected, abs=1e-4)
        return loop

    return check


@pytest.fixture
def every_kernel_wins(monkeypatch, tmp_path):
    for module in (kernels, joined_calls):
        monkeypatch.setattr(module, "winner", lambda times: list(times)[-1])
    monkeypatch.setattr(paths, "cache_dir", lambda: tmp_path)


@pytest.fixture
def gcc():
    need(shutil.which("gcc"), "gcc is not installed")


@pytest.fixture(params=["native", "haswell", "x86-64"])
def instructions(request, gcc, monkeypatch):
    """The kernels have a path for each width of vector. The narrowest is also Arm's."""
    if request.param != "native" and not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        pytest.skip("this CPU cannot run x86's instructions")
    monkeypatch.setattr(native, "_FLAGS", [flag.replace("native", request.param) for flag in native._FLAGS])
