"""Fit the roofline's factors: robust least squares on log times, with each factor shrunk towards its prior."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from mlhw.predictor.host import host_of
from mlhw.predictor.job import Job
from mlhw.predictor.timing.one_gpu import HOST_BOUND_SHARE, OVERLAP_POWER, tags_of, with_default_tf32
from mlhw.predictor.timing.roofline import allows_all_tf32, ideal_seconds
from mlhw.predictor.timing.step_range import trains_on_torch_2
from mlhw.predictor.timing.traits import is_current, traits_of
from scripts.fitting import time_priors
from scripts.fitting.overlap import overlap_and_slopes
from scripts.fitting.tables import Floats, Mask, Row, source_weights

_CURRENT_WEIGHT = 2  # of a reading on a current PyTorch, which is what users run
_NOISE = 0.1
_HUBER_AT = 0.04
_ITERATIONS = 40


class Design(NamedTuple):
    """The rows as arrays. A coefficient is a pair of a trait and a tag."""

    ideal_s: Floats  # rows × terms
    default_tf32_s: Floats  # the same under PyTorch's default for TF32
    all_tf32: Mask  # the rows that may be no slower than under that default; the others may be no faster
    tagged: Floats  # terms × tags
    strengths: Floats  # rows × traits
    is_host: Mask
    is_input: Mask
    traits: list[str]
    tags: list[str]
    prior: Floats  # traits × tags
    spread: Floats  # traits × tags; 0 where there is no coefficient
    log_measured_s: Floats
    weights: Floats


def design(rows: Sequence[Row]) -> Design:
    seconds = [_by_term(row, row.job) for row in rows]
    by_default = [_by_term(row, with_default_tf32(row.job)) for row in rows]
    strengths = [_strengths(row) for row in rows]
    terms = sorted({term for row in seconds + by_default for term, spent in row.items() if spent > 0})
    tags = sorted({tag for term in terms for tag in tags_of(term)})
    traits = sorted({trait for row in strengths for trait in row})
    return Design(
        ideal_s=np.array([[row.get(term, 0.0) for term in terms] for row in seconds]),
        default_tf32_s=np.array([[row.get(term, 0.0) for term in terms] for row in by_default]),
        all_tf32=np.array([allows_all_tf32(row.job) for row in rows]),
        tagged=np.array([np.isin(tags, tags_of(term)) for term in terms], dtype=float),
        strengths=np.array([[row.get(trait, 0.0) for trait in traits] for row in strengths]),
        is_host=np.array([term.startswith("host") for term in terms]),
        is_input=np.array([term.startswith("input") for term in terms]),
        traits=traits,
        tags=tags,
        prior=np.array([[time_priors.log_prior(trait, tag) for tag in tags] for trait in traits]),
        spread=np.array([[time_priors.spread(trait, tag) for tag in tags] for trait in traits]),
        log_measured_s=np.log([row.measured / 1000 for row in rows]),
        weights=_weights(rows),
    )


def _by_term(row: Row, job: Job) -> dict[str, float]:
    slowdown = host_of(row.gpu).slowdown
    by_term = zip(*ideal_seconds(row.profile, job, row.gpu), strict=True)
    return {term: seconds * (slowdown if term.startswith("host") else 1) for term, seconds in by_term}


def _strengths(row: Row) -> dict[str, float]:
    """The row's traits. Sources of training on torch 2 overlap, so what is peculiar to one can be told apart."""
    strengths = {"all": 1.0} | traits_of(row.gpu, row.job)
    if trains_on_torch_2(row.job):
        strengths[f"source {row.source}"] = 1.0
    return strengths


def _weights(rows: Sequence[Row]) -> Floats:
    """Each row's weight. A sweep of batch sizes says less than as many rows of different jobs."""
    jobs = [(row.source, row.gpu.name, row.job.but(batch_size=1, image_size=None, seq_len=None)) for row in rows]
    repeats = Counter(jobs)
    own = [(_CURRENT_WEIGHT if is_current(job) else 1) / repeats[source, gpu, job] ** 0.5 for source, gpu, job in jobs]
    weights: Floats = source_weights(rows) * own
    return weights


def predict(data: Design, factors: Floats) -> tuple[Floats, Floats, Mask]:
    """Log seconds, their derivative by each term's log factor, and which rows wait for the host."""
    scale = np.exp(data.strengths @ (factors @ data.tagged.T))
    asked, by_default = data.ideal_s * scale, data.default_tf32_s * scale
    is_slower = _step_time(data, asked)[0] > _step_time(data, by_default)[0]
    return _step_time(data, np.where((is_slower == data.all_tf32)[:, None], by_default, asked))


def _step_time(data: Design, seconds: Floats) -> tuple[Floats, Floats, Mask]:
    host_s, input_s = seconds @ data.is_host, seconds @ data.is_input
    device_s = seconds.sum(axis=1) - host_s - input_s
    busy_s, slopes = overlap_and_slopes(host_s, device_s, data.is_host, OVERLAP_POWER)
    total_s = busy_s + input_s
    by_term = seconds * np.where(data.is_input, 1, slopes) / total_s[:, None]
    return np.log(total_s), by_term, host_s > device_s * HOST_BOUND_SHARE


def fit(data: Design, keep: Mask) -> Floats:
    """Fit by Gauss-Newton, starting from the priors, so that nothing of the rows left out reaches the result.

    A source's own factors, for its host and its way of timing, are fitted and then dropped: a user has neither.
    """
    by_row = ("ideal_s", "default_tf32_s", "all_tf32", "strengths", "log_measured_s", "weights")
    data = data._replace(**{name: getattr(data, name)[keep] for name in by_row})
    factors = data.prior.copy()
    loss = _loss(data, factors)
    for _ in range(_ITERATIONS):
        step = _step(data, factors)
        while (tried := _loss(data, factors + step)) > loss and np.abs(step).max() > 1e-3:
            step /= 2
        factors, gain, loss = factors + step, loss - tried, tried
        if gain < 2e-3 * loss:
            break
    factors[[trait.startswith("source") for trait in data.traits]] = 0
    return factors


def _step(data: Design, factors: Floats) -> Floats:
    predicted, by_term, _ = predict(data, factors)
    residuals = data.log_measured_s - predicted
    root_weights = np.sqrt(data.weights / np.hypot(1, residuals / _HUBER_AT)) / _NOISE
    by_tag = (by_term @ data.tagged * root_weights[:, None]).astype(np.float32)
    # A coefficient that no row depends on stays at its prior.
    trait, tag = np.nonzero((data.strengths.T**2 @ by_tag**2) * data.spread**2 > 1e-3)
    spread = data.spread[trait, tag]
    jacobian = data.strengths.astype(np.float32)[:, trait] * by_tag[:, tag] * spread.astype(np.float32)
    normal = (jacobian.T @ jacobian).astype(float) + np.eye(len(tag))
    slope = jacobian.T @ (residuals * root_weights).astype(np.float32) - (factors - data.prior)[trait, tag] / spread
    step = np.zeros_like(factors)
    step[trait, tag] = cho_solve(cho_factor(normal, check_finite=False), slope) * spread
    return step


def _loss(data: Design, factors: Floats) -> float:
    residuals = data.log_measured_s - predict(data, factors)[0]
    misfit = data.weights @ (np.hypot(1, residuals / _HUBER_AT) - 1) * (_HUBER_AT / _NOISE) ** 2
    free = data.spread > 0
    return float(misfit + 0.5 * (((factors - data.prior)[free] / data.spread[free]) ** 2).sum())


def as_document(data: Design, factors: Floats) -> dict[str, dict[str, float]]:
    return {
        trait: {tag: round(value, 3) for tag, value in zip(data.tags, row.tolist(), strict=True) if abs(value) >= 5e-4}
        for trait, row in zip(data.traits, factors, strict=True)
        if not trait.startswith("source")
    }
