"""Train a scikit-learn model: time one fit, and one prediction of the test rows. It does not import torch."""

import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from threadpoolctl import threadpool_limits

from mlhw import workloads
from mlhw.datasets.records import Array, Loaded, Split
from mlhw.engine.clock import PhaseClock
from mlhw.engine.training.inputs import load_data
from mlhw.engine.weights.classical import keep_classical
from mlhw.events import EventWriter
from mlhw.machine.allotment import default_threads
from mlhw.machine.snapshot import cpu_model
from mlhw.results import Fit, Notice, Setup
from mlhw.spec import RunSpec

MAX_ITERATIONS = 1000
SLOW_SVM_ROWS = 20_000


class Builder(NamedTuple):
    build: Callable[..., Any]  # called with the keywords `seed`, `threads` and `n_rows`
    single_threaded: bool = False


# One for each classical model in mlhw/workloads/registry.py. Other settings stay at scikit-learn's defaults.
BUILDERS = {
    "logistic": Builder(lambda **_: LogisticRegression(max_iter=MAX_ITERATIONS)),
    "tree": Builder(lambda seed, **_: DecisionTreeClassifier(random_state=seed), single_threaded=True),
    "forest": Builder(lambda seed, threads, **_: RandomForestClassifier(100, random_state=seed, n_jobs=threads)),
    "knn": Builder(lambda threads, n_rows, **_: KNeighborsClassifier(n_neighbors=min(5, n_rows), n_jobs=threads)),
    "svm": Builder(lambda **_: SVC(), single_threaded=True),
}


def train_classical(spec: RunSpec, log: EventWriter, clock: PhaseClock) -> None:
    clock.enter("data", "Reading the data")
    data = load_data(spec, clock)
    workloads.check_pair(spec, data.info)
    train, test = _rows(data, data.train), _rows(data, data.test)
    builder = BUILDERS[spec.model]
    threads = 1 if builder.single_threaded else (spec.threads or default_threads())
    log.write(Setup(device_name=cpu_model(), threads=threads, data=data.info))
    if spec.model == "svm" and len(train) > SLOW_SVM_ROWS:
        text = f"An SVM's fit grows at least with the square of the rows, and there are {len(train):,}. It may be slow."
        log.write(Notice(code="slow", text=text))
    model = builder.build(seed=spec.seed, threads=threads, n_rows=len(train))

    with threadpool_limits(threads), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        clock.enter("training", "Fitting")
        with clock.timed():
            began = time.perf_counter()
            model.fit(train, data.train.y)
            fit_s = time.perf_counter() - began
        clock.enter("evaluation", "Predicting")
        began = time.perf_counter()
        predicted = model.predict(test)
        predict_s = time.perf_counter() - began

    log.write(Fit(fit_s=fit_s, predict_s=predict_s, accuracy=float(np.mean(predicted == data.test.y))))
    keep_classical(model, spec, data, log)
    if any(issubclass(warning.category, ConvergenceWarning) for warning in caught):
        text = f"The solver stopped before it converged (its limit is {MAX_ITERATIONS:,} iterations)."
        log.write(Notice(code="unconverged", text=text))


def _rows(data: Loaded, split: Split) -> Array:
    """The values that a network would see, one sample a row."""
    x = split.x
    if x.dtype == np.uint8:
        x = x.astype(np.float32)
        x -= 255 * np.array(data.mean, np.float32).reshape(-1, 1, 1)
        x /= 255 * np.array(data.std, np.float32).reshape(-1, 1, 1)
    return x.reshape(len(x), -1)
