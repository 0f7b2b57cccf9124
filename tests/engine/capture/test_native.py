"""The C kernels where the compiler has no OpenMP, as Apple's has none."""

import platform
import shutil
from types import SimpleNamespace

import pytest
import torch
from torch.nn import functional

from mlhw import paths
from mlhw.engine.capture.c_code import native
from mlhw.engine.capture.pooled_convolution import PooledConvolution
from mlhw.engine.capture.pooled_gradients import PooledGradients
from tests.support import need

WITHOUT_OPENMP = """#!/bin/sh
echo "$*" >> {folder}/calls
case "$*" in *-fopenmp*) echo "clang: error: unsupported option '-fopenmp'" >&2; exit 1;; esac
exec {compiler} "$@"
"""


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "cache_dir", lambda: tmp_path / "cache")


@pytest.fixture
def calls(tmp_path, monkeypatch):
    """Put first on the PATH a `gcc` that refuses OpenMP, over clang if there is one. Returns the log of its calls."""
    compiler = shutil.which("clang") or shutil.which("gcc")
    need(compiler, "neither clang nor gcc is installed")
    (tmp_path / "gcc").write_text(WITHOUT_OPENMP.format(folder=tmp_path, compiler=compiler))
    (tmp_path / "gcc").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    return tmp_path / "calls"


def test_without_openmp_the_kernels_give_pytorchs_results(calls, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    x, weight, bias = (torch.randn(shape, requires_grad=True) for shape in ((5, 3, 8, 10), (16, 3, 3, 3), (16,)))
    expected = functional.max_pool2d(functional.conv2d(x, weight, bias, padding=1), 2).relu()
    gradient = torch.randn_like(expected)
    source, filters, output = (SimpleNamespace(shape=tuple(tensor.shape)) for tensor in (x, weight, expected))

    pooled, maxima = PooledConvolution(source, filters, [1, 1], [1, 1], relu=True)(x, weight, bias)
    gradients = PooledGradients(source, filters, output, [1, 1], [1, 1])(gradient, pooled, maxima, x, weight, True)

    right = (expected, *torch.autograd.grad(expected, (x, weight, bias), gradient))
    torch.testing.assert_close((pooled, *gradients), right, atol=1e-4, rtol=1e-4)


def test_a_mac_is_never_asked_for_openmp(calls, tmp_path, monkeypatch):
    native.snapshot.cpu_features()  # cached, so that it stays this machine's
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    monkeypatch.setattr(platform, "machine", lambda: "arm64")
    (tmp_path / "answer.c").write_text("int answer(void) { return N; }")
    assert native.library(tmp_path / "answer.c", {"N": 42}).answer() == 42
    assert "-fopenmp" not in calls.read_text() and "-march" not in calls.read_text()
