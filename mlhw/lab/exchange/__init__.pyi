# What the dashboard uses of this package. Each name loads on first use.
from .bundles import Imported, bundle_bytes
from .colab import file_stem, installed_git_url, notebook, write_files
from .free_notebooks import free_notebook, has_free_notebook
from .logs.records import NO_COLUMN
from .own_runs import EXAMPLE_CSV, RECORDER_SNIPPET, Preview, headline, import_file, preview_log
from .wheels import wheel, wheel_name

__all__ = [
    "EXAMPLE_CSV", "NO_COLUMN", "RECORDER_SNIPPET", "Imported", "Preview", "bundle_bytes", "file_stem", "free_notebook",
    "has_free_notebook", "headline", "import_file", "installed_git_url", "notebook", "preview_log", "wheel",
    "wheel_name", "write_files",
]  # fmt: skip
