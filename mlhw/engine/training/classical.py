"""Train a scikit-learn model: time one fit, and one prediction of the test rows. It does not import torch."""

import math
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.svm import SVC, SVR
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from threadpoolctl import threadpool_limits

from mlhw import workloads
from mlhw.datasets.records import Array, Loaded, Split
from mlhw.engine import scoring
from mlhw.engine.clock import PhaseClock
from mlhw.engine.training.inputs import load_data
from mlhw.engine.weights.classical import keep_classical
from mlhw.errors import MlhwError
from mlhw.events import EventWriter
from mlhw.machine.allotment import default_threads
from mlhw.machine.snapshot import cpu_model
from mlhw.results import Fit, Notice, Setup
from mlhw.spec import RunSpec

MAX_ITERATIONS = 1000
SLOW_SVM_ROWS = 20_000


class Builder(NamedTuple):
    classifier: Callable[..., Any] | None
    regressor: Callable[..., Any] | None
    settings: Callable[..., dict[str, Any]] = lambda **_: {}  # called with the keywords `seed`, `threads` and `n_rows`
    single_threaded: bool = False
    in_float64: bool = False


# One for each classical model in mlhw/workloads/registry.py. Other settings stay at scikit-learn's defaults.
BUILDERS = {
    # In float32, least squares cannot tell columns that nearly repeat each other from those that do exactly.
    "linear": Builder(None, LinearRegression, in_float64=True),
    "logistic": Builder(LogisticRegression, None, lambda **_: {"max_iter": MAX_ITERATIONS}),
    "tree": Builder(
        DecisionTreeClassifier, DecisionTreeRegressor, lambda seed, **_: {"random_state": seed}, single_threaded=True
    ),
    "forest": Builder(
        RandomForestClassifier,
        RandomForestRegressor,
        lambda seed, threads, **_: {"n_estimators": 100, "random_state": seed, "n_jobs": threads},
    ),
    "knn": Builder(
        KNeighborsClassifier,
        KNeighborsRegressor,
        lambda threads, n_rows, **_: {"n_neighbors": min(5, n_rows), "n_jobs": threads},
    ),
    "svm": Builder(SVC, SVR, single_threaded=True),
}


def train_classical(spec: RunSpec, log: EventWriter, clock: PhaseClock) -> None:
    clock.enter("data", "Reading the data")
    data = load_data(spec, clock)
    workloads.check_pair(spec, data.info)
    train, test = _rows(data, data.train), _rows(data, data.test)
    builder = BUILDERS[spec.model]
    if builder.in_float64:
        train, test = train.astype(np.float64), test.astype(np.float64)
    threads = 1 if builder.single_threaded else (spec.threads or default_threads())
    log.write(Setup(device_name=cpu_model(), threads=threads, data=data.info))
    if spec.model == "svm" and len(train) > SLOW_SVM_ROWS:
        text = f"An SVM's fit grows at least with the square of the rows, and there are {len(train):,}. It may be slow."
        log.write(Notice(code="slow", text=text))
    kind = builder.regressor if data.info.is_regression else builder.classifier
    assert kind is not None  # or `check_pair` would have refused
    model = kind(**builder.settings(seed=spec.seed, threads=threads, n_rows=len(train)))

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

    score = scoring.score(data.test.y, predicted)
    if score is not None and math.isnan(score):
        raise MlhwError("The fitted model's predictions are not finite. Check the data for extreme values.")
    fit = Fit(fit_s=fit_s, predict_s=predict_s)
    log.write(fit.but(r2=score) if data.info.is_regression else fit.but(accuracy=score))
    clock.enter("profiling")  # what follows is mlhw's own work, and no part of the job
    log.write(*scoring.outcome(data.test.y, predicted, data.info, data.preprocessing))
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
