"""Read the published measurements, with the profile of each row's model."""

import csv
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from mlhw.jobs.tracing import Tracer
from mlhw.lab.estimates.profiles import find_or_trace, subject_of
from mlhw.lab.estimates.table.cases import parse_case
from mlhw.predictor.catalog import GpuSpec
from mlhw.predictor.job import Job, Variant
from mlhw.predictor.profiles import ModelProfile, Subject

Mask = NDArray[np.bool_]
Floats = NDArray[np.float64]

# Relatives count as one family, so that leaving one out leaves no near copy behind.
_FAMILIES = (
    ("efficientnet|tinynet", "efficientnet"), ("^(vit|deit|beit|flexivit|eva|samvit)", "vit"), ("nfnet|^nf_", "nfnet"),
    ("botnet|halo|lambda", "botnet"), ("resnet|resnext|senet|res2ne|resnest", "resnet"), ("darknet|^cs3", "darknet"),
    ("mobilenet", "mobilenet"), ("mnasnet|spnasnet|fbnet", "mnasnet"), ("regnet", "regnet"), ("^swin", "swin"),
    ("^(coatne|maxx?vit)", "maxvit"), ("mixer|gmlp|resmlp", "mixer"), ("convnext", "convnext"), ("mixnet", "mixnet"),
    ("(pool|conv|ca)former", "metaformer"), ("inception_v|xception", "inception"), ("^(gpt|opt)", "gpt"),
)  # fmt: skip


class Reading(Protocol):
    """What cross-validation needs of a row of any table."""

    @property
    def source(self) -> str: ...
    @property
    def family(self) -> str: ...
    @property
    def gpu(self) -> GpuSpec: ...


AnyReading = TypeVar("AnyReading", bound=Reading)


class Row(NamedTuple):
    source: str
    family: str
    job: Job
    gpu: GpuSpec
    n_gpus: int
    profile: ModelProfile
    measured: float


def read_records(table: Path) -> list[dict[str, str]]:
    with table.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def read_rows(table: Path, column: str) -> list[Row]:
    """A table's rows with their profiles. Traces are cached in MLHW_HOME, so an interrupted run keeps them."""
    records = read_records(table)
    cases = [parse_case(record, table.parent) for record in records]
    subjects = [subject_of(job) for job, _, _ in cases]
    needed: dict[Subject, set[Variant]] = defaultdict(set)
    for subject, (job, _, _) in zip(subjects, cases, strict=True):
        needed[subject].add(job.variant)
    print(f"{table.name}: {len(records):,} rows of {len(needed):,} models and sizes", file=sys.stderr)
    with Tracer() as tracer:
        profiles = {subject: find_or_trace(subject, sorted(variants), tracer) for subject, variants in needed.items()}
    return [
        Row(record["source"], family_of(record["model"]), *case, profiles[subject], float(record[column]))
        for record, case, subject in zip(records, cases, subjects, strict=True)
    ]


def family_of(model: str) -> str:
    if model.startswith("mlp:"):
        return f"mlp of {model.count('-')} layers"
    name = re.sub(r"^(tf|gluon|legacy|jx)_", "", Path(model.partition(":")[2]).name)
    related = (family for pattern, family in _FAMILIES if re.search(pattern, name))
    return next(related, re.split(r"v\d|[^a-z]", name)[0] or name)


def folds(rows: Sequence[AnyReading], group_of: Callable[[AnyReading], str], count: int) -> Iterator[Mask]:
    """Masks of the rows to leave out. Whole groups are dealt, largest first, to the fold with the fewest rows."""
    groups = np.array([group_of(row) for row in rows])
    names, sizes = np.unique(groups, return_counts=True)
    masks = [np.zeros(len(rows), dtype=bool) for _ in range(min(count, len(names)))]
    for name in names[np.argsort(-sizes, kind="stable")]:
        min(masks, key=np.count_nonzero)[groups == name] = True
    yield from masks


def source_weights(rows: Sequence[Reading]) -> Floats:
    """Each row's weight. A source's say grows more slowly than its rows, which share one set-up."""
    _, source, sizes = np.unique([row.source for row in rows], return_inverse=True, return_counts=True)
    weights: Floats = np.maximum(sizes[source], 100) ** -0.3
    return weights / float(weights.mean())
