"""Pack this installation of mlhw as a wheel, for a machine that cannot get mlhw from an index.

It is packed from the installed files, since an installation from a wheel has no project for a build tool to build.
"""

import os
import re
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import mlhw
from mlhw import __version__, paths
from mlhw.errors import InputError

_WHEEL = "Wheel-Version: 1.0\nGenerator: mlhw\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


class Wheel(NamedTuple):
    name: str
    content: bytes


def wheel_name() -> str:
    return f"mlhw-{__version__}-py3-none-any.whl"


def wheel() -> Wheel:
    """Pack the wheel. Its bytes are the same each time, until the installation changes."""
    with tempfile.TemporaryDirectory() as scratch:
        unpacked = Path(scratch, "unpacked")
        _copy_package(unpacked / "mlhw")
        _write_metadata(unpacked / f"mlhw-{__version__}.dist-info")
        # The command is the wheel project's only stable interface. A fixed date makes its output reproducible.
        command = [sys.executable, "-P", "-m", "wheel", "pack", str(unpacked), "--dest-dir", scratch]
        subprocess.run(command, env={**os.environ, "SOURCE_DATE_EPOCH": "0"}, check=True, stdout=subprocess.DEVNULL)
        return Wheel(wheel_name(), Path(scratch, wheel_name()).read_bytes())


def _copy_package(copy: Path) -> None:
    """Copy the code, the dashboard and the data without hidden files, among which are Streamlit's login secrets."""
    folders = {"": Path(mlhw.__file__).parent, "app": paths.bundled("app"), "data": paths.bundled("data")}
    for name, folder in folders.items():
        for file in folder.rglob("*"):
            inner = file.relative_to(folder)
            hidden = any(part.startswith(".") or part == "__pycache__" for part in inner.parts)
            if file.is_file() and (not hidden or inner.match(".streamlit/config.toml")):
                paths.write_atomically(copy / name / inner, file.read_bytes())


def _write_metadata(folder: Path) -> None:
    try:
        installed = metadata.distribution("mlhw")
    except metadata.PackageNotFoundError:
        raise InputError("mlhw is not installed, so its requirements are unknown. Run `make install`.") from None
    # A checkout's metadata dates from its installation, and its version may have moved on since.
    described = installed.read_text("METADATA") or installed.read_text("PKG-INFO") or ""
    described = re.sub(r"^Version: .*$", f"Version: {__version__}", described, count=1, flags=re.MULTILINE)
    paths.write_atomically(folder / "METADATA", described)
    paths.write_atomically(folder / "WHEEL", _WHEEL)
    paths.write_atomically(folder / "entry_points.txt", installed.read_text("entry_points.txt") or "")
    if licence := installed.read_text("licenses/LICENSE") or installed.read_text("../LICENSE"):
        paths.write_atomically(folder / "licenses" / "LICENSE", licence)
