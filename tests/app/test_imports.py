"""What the pages may import, and the lazy package surfaces that they import it from."""

import ast
import importlib
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest

from mlhw import paths

APP = paths.bundled("app")
SURFACES = [
    *(f"mlhw.lab.{name}" for name in ("benchmarks", "estimates", "exchange", "machines", "runs", "studies")),
    "mlhw.report.charts",
    "mlhw.report.tables",
]


@pytest.mark.parametrize("name", SURFACES)
def test_a_surface_loads_what_its_stub_lists_and_hides_no_module(name):
    package = importlib.import_module(name)
    stub = ast.parse(Path(package.__file__).with_suffix(".pyi").read_text())
    (listed,) = (ast.literal_eval(node.value) for node in stub.body if isinstance(node, ast.Assign))
    assert sorted(listed) == package.__all__
    assert [each for each in listed if not hasattr(package, each)] == []
    assert not set(listed) & {module.name for module in pkgutil.iter_modules(package.__path__)}


def test_importing_the_surfaces_loads_none_of_their_modules():
    show = f"import sys, {', '.join(SURFACES)}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", show], text=True).split()
    assert [name for name in loaded if name.rpartition(".")[0] in SURFACES] == []


def test_a_folder_of_parts_imports_only_itself_and_the_shared_folders_below_it():
    below = {"auth": set(), "common": {"auth"}}
    for file in APP.glob("ui/*/*.py"):
        folder = file.parent.name
        modules = [node.module for node in ast.walk(ast.parse(file.read_text())) if isinstance(node, ast.ImportFrom)]
        imported = {module.split(".")[1] for module in modules if module.startswith("ui.")}
        assert imported <= {folder, *below.get(folder, {"auth", "common"})}, file
