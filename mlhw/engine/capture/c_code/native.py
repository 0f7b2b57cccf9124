"""Compile C for this CPU, once, and call it on tensors."""

import ctypes
import hashlib
import platform
import shutil
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from mlhw import paths
from mlhw.engine.capture.tape import Convolution
from mlhw.machine import snapshot

_FLAGS = ("-O3", "-march=native", "-ffp-contract=fast", "-fno-math-errno", "-fno-trapping-math", "-shared", "-fPIC")
_COMMON = Path(__file__).with_name("common.h")
_COMPILERS = ("gcc", "cc", "clang")
_TIMEOUT_S = 120
_WORTH_COMPILING = 10_000_000  # multiplications in the forward pass
_MAX_WEIGHTS = 600_000  # each thread has a copy, which must stay near its cache
_MAX_IMAGE = 2**26  # values in one image, which the kernels count in 32 bits
_MAX_KERNEL = 7


class NoCompilerError(Exception):
    """A C kernel cannot be built. The message is the reason, in lower case, for a notice."""


def suits(convolution: Convolution) -> bool:
    """Whether a convolution is plain and two-dimensional, float32, channels-last, and of a size that can gain."""
    source, weight, output = convolution.source, convolution.weight, convolution.output
    return (
        convolution.is_plain_2d
        and source.dtype == weight.dtype == output.dtype == torch.float32
        and output.strides[1] == 1
        and max(weight.shape[2:]) <= _MAX_KERNEL
        and prod(weight.shape) <= _MAX_WEIGHTS
        and max(prod(source.shape[1:]), prod(output.shape[1:])) <= _MAX_IMAGE
        and convolution.multiplications >= _WORTH_COMPILING
    )


def convolution_sizes(
    source: tuple[int, ...], weight: tuple[int, ...], stride: Sequence[int], padding: Sequence[int]
) -> dict[str, int]:
    """The macros that the kernels share."""
    (_, channels, height, width), (n_out, _, rows, columns) = source, weight
    return {
        "C": channels, "H": height, "W": width, "KH": rows, "KW": columns, "O": n_out,
        "SH": stride[0], "SW": stride[-1], "PH": padding[0], "PW": padding[-1],
        "OH": (height + 2 * padding[0] - rows) // stride[0] + 1,
        "OW": (width + 2 * padding[-1] - columns) // stride[-1] + 1,
    }  # fmt: skip


def run(kernel: Any, n_images: int, *arguments: torch.Tensor | int | None) -> None:
    """Call a kernel on torch's threads, with each tensor as the address of its channels-last values."""
    laid_out = [dense(given) if isinstance(given, torch.Tensor) else given for given in arguments]
    plain = [given.data_ptr() if isinstance(given, torch.Tensor) else given for given in laid_out]
    if kernel(n_images, min(n_images, torch.get_num_threads()), *plain):
        raise MemoryError


def dense(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor with no gaps between its values, and channels-last if it has four dimensions."""
    return tensor.contiguous(memory_format=torch.channels_last if tensor.dim() == 4 else torch.contiguous_format)


def library(source: Path, sizes: dict[str, int]) -> ctypes.CDLL:
    """Build and load a shipped kernel, with its sizes as macros."""
    macros = "".join(f"#define {name} {size:d}\n" for name, size in sizes.items())
    return library_from(source.stem, macros + source.read_text(encoding="utf-8"))


def library_from(name: str, code: str) -> ctypes.CDLL:
    """Build and load C code: for torch's threads if the compiler has OpenMP, or else for one thread."""
    code, options = _COMMON.read_text(encoding="utf-8") + code, list(_FLAGS)
    if platform.system() == "Darwin":
        # Apple's clang has no OpenMP, and another compiler's would load a second runtime, which aborts beside torch's.
        if platform.machine() == "arm64":  # where older ones refuse this flag, and the default suits every chip
            options.remove("-march=native")
    else:
        with suppress(NoCompilerError):  # GCC's runtime is torch's own on Linux, so both use one pool of threads
            return _built(name, code, [*options, "-fopenmp"])
    return _built(name, code, options)


def _built(name: str, code: str, options: list[str]) -> ctypes.CDLL:
    # A cluster's nodes share a home folder, and one node's instructions can crash another.
    key = hashlib.sha256(repr((code, options, snapshot.cpu_features())).encode()).hexdigest()[:24]
    built = paths.cache_dir() / "kernels" / f"{name}-{key}.so"
    with suppress(OSError):  # absent, damaged, or built against another system's libraries
        return ctypes.CDLL(str(built))
    try:
        compiler = _compiler()
        with TemporaryDirectory() as folder:
            source, draft = Path(folder) / f"{name}.c", Path(folder) / built.name
            source.write_text(code, encoding="utf-8")
            done = _command(compiler, *options, str(source), "-lm", "-o", str(draft))
            if done.returncode:
                cause = done.stderr.partition("error: ")[2] or done.stderr
                raise NoCompilerError(f"{Path(compiler).name} failed: {cause}")
            paths.write_atomically(built, draft.read_bytes())
        return ctypes.CDLL(str(built))
    except (OSError, subprocess.TimeoutExpired) as error:
        raise NoCompilerError(f"its kernel could not be built: {error}") from None


def _compiler() -> str:
    compiler = next(filter(None, map(shutil.which, _COMPILERS)), None)
    if compiler is None:
        raise NoCompilerError("it needs gcc or clang, and neither is installed")
    # Every Mac has these commands, but without the tools they only open a window that offers to install them.
    is_apples = platform.system() == "Darwin" and Path(compiler).parent == Path("/usr/bin")
    if is_apples and _command("xcode-select", "--print-path").returncode:
        raise NoCompilerError("it needs clang, which `xcode-select --install` installs")
    return compiler


def _command(*words: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(words, capture_output=True, text=True, timeout=_TIMEOUT_S, check=False)
