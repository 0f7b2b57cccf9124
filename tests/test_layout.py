"""What import-linter cannot check of the layout: sizes of folders, circles through a package, and the pages' reach."""

from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import grimp
import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def imports():
    """Each module, and the modules that it imports."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "app")
        graph = grimp.build_graph("mlhw", "app", "ui", cache_dir=None)
    return {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}


def test_no_folder_holds_more_than_18_modules():
    files = [file for folder in ("mlhw", "app", "scripts", "benchmarks") for file in (ROOT / folder).rglob("*.py")]
    assert {folder: count for folder, count in Counter(file.parent for file in files).items() if count > 18} == {}


def test_the_modules_can_be_ordered_so_that_each_imports_only_earlier_ones(imports):
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports)


def test_the_pages_import_at_most_30_modules_of_the_library(imports):
    by_pages = {name for module, names in imports.items() if module.startswith("app.") for name in names}
    assert 0 < len({name for name in by_pages if name.startswith("mlhw")}) <= 30
