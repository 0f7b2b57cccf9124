"""The records and errors of the public API, gathered from the layers that define them."""

from mlhw.errors import InputError, MlhwError, StoreError
from mlhw.results import Run, RunRow, SavedStudy
from mlhw.spec import RunSpec, Script, Study

__all__ = ["InputError", "MlhwError", "Run", "RunRow", "RunSpec", "SavedStudy", "Script", "StoreError", "Study"]
