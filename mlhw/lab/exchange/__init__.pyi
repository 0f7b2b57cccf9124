# What the dashboard uses of this package. Each name loads on first use.
from .bundles import Imported, bundle_bytes
from .colab import file_stem, installed_git_url, notebook
from .own_runs import EXAMPLE_CSV, RECORDER_SNIPPET, import_file
from .wheels import wheel, wheel_name

__all__ = [
    "EXAMPLE_CSV", "RECORDER_SNIPPET", "Imported", "bundle_bytes", "file_stem", "import_file", "installed_git_url",
    "notebook", "wheel", "wheel_name",
]  # fmt: skip
