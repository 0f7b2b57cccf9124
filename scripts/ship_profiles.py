"""Trace the profiles that ship in data/profiles. Run it after changing the tracer or a built-in model.

python scripts/ship_profiles.py [--missing]
"""

import sys

from mlhw import datasets, paths, workloads
from mlhw.jobs.tracing import Tracer
from mlhw.lab.estimates.predictions import shipped_file, shipped_models, subject_of
from mlhw.predictor.job import Job
from mlhw.predictor.profiles import ALL_VARIANTS


def shipped_jobs() -> list[Job]:
    jobs = []
    for model in shipped_models():
        jobs += [Job(model=model.name, seq_len=length) for length in model.seq_lens] or [Job(model=model.name)]
        if "bert" in model.name:  # a fine-tune, with a classifier in place of the vocabulary
            jobs += [Job(model=model.name, seq_len=length, n_classes=2) for length in model.seq_lens]
    for name in datasets.BUILT_IN:
        data = datasets.describe(name)
        for offered in workloads.models_for(data):
            # Of the published models, only on the datasets that they are commonly tried on.
            if not offered.classical and (":" not in offered.name or name in ("cifar10", "mnist", "tokens")):
                jobs.append(Job(model=offered.name, input_shape=data.input_shape, n_classes=len(data.classes)))
    return jobs + [Job(model=name) for name in ("mlp", "smallcnn", "lstm", "transformer")]


def main() -> None:
    with Tracer() as tracer:
        for subject in dict.fromkeys(map(subject_of, shipped_jobs())):
            file = shipped_file(subject)
            if "--missing" not in sys.argv or not file.exists():
                paths.write_atomically(file, tracer.trace(subject, ALL_VARIANTS))
                print(file.name, flush=True)


if __name__ == "__main__":
    main()
