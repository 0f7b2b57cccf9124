"""The folders that a script may write to even while the user's files are protected: devices, and libraries' caches."""

import os
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

_SYSTEM = ("/dev", "/proc", "/sys")
_HUB_FOLDERS = ("hub", "datasets", "modules", "xet", "metrics", "evaluate")
_CACHE_VARIABLES = (
    *("HF_HUB_CACHE", "HF_DATASETS_CACHE", "HF_XET_CACHE", "TORCH_EXTENSIONS_DIR", "TORCHINDUCTOR_CACHE_DIR"),
    *("TRITON_CACHE_DIR", "CUDA_CACHE_PATH"),
)


def compiler_cache(environment: Mapping[str, str]) -> str:
    """Where torch.compile keeps its kernels. By default that follows TMPDIR, which a protected script gets anew."""
    user = environment.get("LOGNAME") or environment.get("USER") or f"uid_{os.getuid()}"
    default = Path(environment.get("TMPDIR") or tempfile.gettempdir(), f"torchinductor_{user}")
    return environment.get("TORCHINDUCTOR_CACHE_DIR") or str(default)


def free_folders(environment: Mapping[str, str], scripts_folder: str) -> list[str]:
    """Their real paths. So a model is downloaded or compiled only once. One that holds the script is left out."""
    home = Path(environment.get("HOME") or Path.home())
    cache = Path(environment.get("XDG_CACHE_HOME") or home / ".cache")
    hugging_face = Path(environment.get("HF_HOME") or cache / "huggingface")
    needed = [hugging_face / name for name in _HUB_FOLDERS]
    needed.append(Path(environment.get("TORCH_HOME") or cache / "torch", "hub"))
    needed += [Path(environment[name]) for name in _CACHE_VARIABLES if environment.get(name)]
    if_present = [cache / "torch" / "kernels", cache / "torch_extensions", home / ".triton", home / ".nv"]
    caches = [Path(scripts_folder, os.path.expanduser(path)).resolve() for path in (*needed, *if_present)]  # noqa: PTH111
    for path in caches[: len(needed)]:
        with suppress(OSError):  # the kernel can allow only a folder that exists
            path.mkdir(parents=True, exist_ok=True)
    usable = [path for path in caches if os.path.isdir(path) and not Path(scripts_folder).is_relative_to(path)]  # noqa: PTH112
    return [*(folder for folder in _SYSTEM if Path(folder).is_dir()), *map(str, usable)]
