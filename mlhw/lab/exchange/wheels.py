"""A wheel of this very installation, for a machine that cannot get mlhw from an index.

It is packed from the installed files, since an installation from a wheel has no project for a build tool to build.
"""

import base64
import csv
import hashlib
import io
import re
import zipfile
from collections.abc import Iterator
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
    """The same bytes each time, until the installation changes."""
    about = f"mlhw-{__version__}.dist-info"
    members = dict(_package_files())
    members |= {f"{about}/{name}": text.encode() for name, text in _metadata_files().items()}
    record = io.StringIO()
    rows = csv.writer(record, lineterminator="\n")
    for name, content in members.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
        rows.writerow((name, f"sha256={digest}", len(content)))
    rows.writerow((f"{about}/RECORD", "", ""))
    members[f"{about}/RECORD"] = record.getvalue().encode()
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in members.items():
            member = zipfile.ZipInfo(name)
            member.external_attr = 0o100644 << 16
            archive.writestr(member, content, zipfile.ZIP_DEFLATED)
    return Wheel(wheel_name(), packed.getvalue())


def _package_files() -> list[tuple[str, bytes]]:
    folders = {"mlhw": Path(mlhw.__file__).parent, "mlhw/app": paths.bundled("app"), "mlhw/data": paths.bundled("data")}
    files = {f"{name}/{inner}": folder / inner for name, folder in folders.items() for inner in _shipped(folder)}
    return [(name, file.read_bytes()) for name, file in sorted(files.items())]


def _shipped(folder: Path) -> Iterator[str]:
    """Streamlit keeps its login secrets beside its settings, and they must not travel."""
    for file in folder.rglob("*"):
        inner = file.relative_to(folder)
        hidden = any(part.startswith(".") or part == "__pycache__" for part in inner.parts)
        if file.is_file() and (not hidden or inner.parts[-2:] == (".streamlit", "config.toml")):
            yield inner.as_posix()


def _metadata_files() -> dict[str, str]:
    try:
        installed = metadata.distribution("mlhw")
    except metadata.PackageNotFoundError:
        raise InputError("mlhw is not installed, so its requirements are unknown. Run `make install`.") from None
    # A checkout's metadata dates from its installation, and its version may have moved on since.
    described = installed.read_text("METADATA") or installed.read_text("PKG-INFO") or ""
    files = {
        "METADATA": re.sub(r"^Version: .*$", f"Version: {__version__}", described, count=1, flags=re.MULTILINE),
        "WHEEL": _WHEEL,
        "entry_points.txt": installed.read_text("entry_points.txt") or "",
    }
    licence = installed.read_text("licenses/LICENSE") or installed.read_text("../LICENSE")
    return files | ({"licenses/LICENSE": licence} if licence else {})
