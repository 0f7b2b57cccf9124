"""Trace the profiles that ship in data/profiles. Run it after changing the tracer or a built-in model.

python scripts/ship_profiles.py [--missing]
"""

import sys

from mlhw import datasets, paths, workloads
from mlhw.jobs.tracing import Tracer
from mlhw.lab.estimates.profiles import shipped_file, subject_of
from mlhw.predictor.job import Job
from mlhw.predictor.profiles import ALL_VARIANTS
from mlhw.workloads.registry import REGISTRY
from mlhw.workloads.zoo import is_like_bert


def shipped_jobs() -> list[Job]:
    jobs = []
    for model in (model for model in REGISTRY.values() if model.shipped):
        for length in model.shipped_seq_lens or [None]:
            jobs.append(Job(model=model.name, seq_len=length))
            if is_like_bert(model.name):  # a fine-tune, with a classifier in place of the vocabulary
                jobs.append(Job(model=model.name, seq_len=length, n_classes=2))
    for name in datasets.BUILT_IN:
        data = datasets.describe(name)
        for model in workloads.models_for(data):
            # Of the published models, only on the datasets that they are commonly tried on.
            if model.shipped and (not model.published or name in ("cifar10", "mnist", "tokens")):
                jobs.append(Job(model=model.name, input_shape=data.input_shape, n_classes=len(data.classes)))
    return jobs


def main() -> None:
    with Tracer() as tracer:
        for subject in dict.fromkeys(map(subject_of, shipped_jobs())):
            file = shipped_file(subject)
            if "--missing" not in sys.argv or not file.exists():
                paths.write_atomically(file, tracer.trace(subject, ALL_VARIANTS))
                print(file.name, flush=True)


if __name__ == "__main__":
    main()
