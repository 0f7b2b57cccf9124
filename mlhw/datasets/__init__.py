"""Load the built-in datasets, and the user's own tables, arrays and images, as NumPy arrays. No torch."""

from mlhw.datasets.builtin.registry import BUILT_IN as BUILT_IN
from mlhw.datasets.lookup import describe as describe
from mlhw.datasets.lookup import describe_for as describe_for
from mlhw.datasets.lookup import fetch as fetch
from mlhw.datasets.lookup import inspect as inspect
from mlhw.datasets.lookup import inspect_for as inspect_for
from mlhw.datasets.lookup import is_ready as is_ready
from mlhw.datasets.lookup import load as load
from mlhw.datasets.lookup import load_for as load_for
from mlhw.datasets.lookup import locate as locate
from mlhw.datasets.lookup import require as require
from mlhw.datasets.lookup import sample_images as sample_images
from mlhw.datasets.prepared import Inspection as Inspection
from mlhw.datasets.prepared import TargetError as TargetError
from mlhw.datasets.records import Loaded as Loaded
from mlhw.datasets.records import OnProgress as OnProgress
from mlhw.datasets.records import Split as Split
