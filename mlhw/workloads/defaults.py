"""The default that depends on the data, which the pages and the commands share."""

from mlhw.spec import RunSpec
from mlhw.workloads.dataset_info import DatasetInfo

# Below this many samples an epoch is over in moments, and the lab study's 15 are needed to learn anything.
_SMALL_DATASET, _SMALL_DATASETS_EPOCHS = 10_000, 15
_EPOCHS: int = RunSpec.model_fields["epochs"].default
USUAL_EPOCHS_TEXT = f"{_EPOCHS}, or {_SMALL_DATASETS_EPOCHS} below {_SMALL_DATASET:,} training samples"


def usual_epochs(data: DatasetInfo) -> int:
    return _SMALL_DATASETS_EPOCHS if data.n_train < _SMALL_DATASET else _EPOCHS
