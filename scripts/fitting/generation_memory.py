"""Check the memory of running a model, which is not fitted, against what llm_generation.csv shows of it."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from mlhw.predictor.capacity import MemoryFit, memory_fit
from mlhw.predictor.language.generation.memory import memory_of, usable_mib
from scripts.fitting.generation_rows import Row

# The flags that hold a peak of PyTorch's live tensors, and their unit in MiB. Qwen's is over all the GPUs.
_READINGS = {"memory_gb": 1024, "allocated_gb": 1e9 / 2**20}


def fit_as_tested(row: Row) -> MemoryFit:
    gpu = row.gpu_in_test
    return memory_fit(memory_of(row.setting, gpu, row.context_in_test), usable_mib(row.setting, gpu))


def check(rows: Sequence[Row]) -> dict[str, Any]:
    """The verdicts on the rows that ran and on those that did not, and the error on the readings, by source."""
    errors: dict[str, list[float]] = {}
    for row in rows:
        if row.setting.engine.eager and row.setting.job.n_gpus == 1:
            for flag in _READINGS.keys() & row.flags.keys():
                measured_mib = float(row.flags[flag]) * _READINGS[flag]
                error = memory_of(row.setting, row.gpu).tensors_mib / measured_mib - 1
                errors.setdefault(row.source, []).append(abs(error))
    return {
        "out_of_memory": dict(Counter(fit_as_tested(row) for row in rows if row.out_of_memory)),
        "ran": dict(Counter(fit_as_tested(row) for row in rows if not row.out_of_memory)),
        "tensors": {
            source: {
                "rows": len(found),
                "median_error": round(float(np.median(found)), 4),
                "p90_error": round(float(np.quantile(found, 0.9)), 4),
            }
            for source, found in errors.items()
        },
    }
