"""Fit and cross-validate the factors for generating tokens and for reading prompts."""

from collections.abc import Sequence
from math import hypot, log
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mlhw.predictor.language.generation import speed, work
from mlhw.predictor.language.generation.engines import LLAMA_CPP, backend_of
from mlhw.predictor.language.generation.speed import OVERLAP_POWER, Section
from scripts.fitting import generation_memory, generation_priors
from scripts.fitting.generation_rows import Row, read_rows
from scripts.fitting.overlap import overlap_and_slopes
from scripts.fitting.tables import Floats, Mask
from scripts.fitting.validation import EACH_ALONE, Trial, cross_validate, log_widths

_NOISE, _HUBER_AT, _ITERATIONS = 0.06, 0.06, 30
_OLD_BUILDS = ("may_2024_build", "november_2023_build")
_DOUBTFUL_WEIGHT = 0.5


class Design(NamedTuple):
    """The rows as arrays: once as they were measured, to fit on, and once as the product takes them, to judge it on."""

    kinds: list[str]
    traits: list[str]
    tested_s: Floats  # by row and kind
    tested_strengths: Floats  # by row and trait
    asked_s: Floats
    asked_strengths: Floats
    waited_s: Floats  # a token's share of a prompt whose time is inside the reading
    log_measured_s: Floats
    weights: Floats
    prior: Floats  # by trait and kind
    spread: Floats


def design(rows: Sequence[Row], section: Section) -> Design:
    """The times are for one token."""
    tested = [_work(row, section, as_tested=True) for row in rows]
    asked = [_work(row, section, as_tested=False) for row in rows]
    own = [work.traits_of(row.setting, row.gpu) for row in rows]
    with_build = [traits | _build(row, section) for traits, row in zip(own, rows, strict=True)]
    priors = generation_priors.FACTORS[section]
    kinds = sorted({kind for factors in priors.values() for kind in factors})
    traits = sorted({trait for row in with_build for trait in row} | priors.keys())

    def table(entries: Sequence[dict[str, float]], columns: list[str]) -> Floats:
        return np.array([[entry.get(column, 0.0) for column in columns] for entry in entries])

    return Design(
        kinds=kinds,
        traits=traits,
        tested_s=table(tested, kinds),
        tested_strengths=table(with_build, traits),
        asked_s=table(asked, kinds),
        asked_strengths=table(own, traits),
        waited_s=np.array([_waited_s(row) for row in rows]),
        log_measured_s=-np.log([_rate(row, section) or np.nan for row in rows]),
        weights=_weights(rows),
        prior=np.array([[log(priors.get(trait, {}).get(kind, 1)) for kind in kinds] for trait in traits]),
        spread=np.array([[generation_priors.spread(trait, kind) for kind in kinds] for trait in traits]),
    )


def predict(data: Design, factors: Floats) -> Floats:
    """The logarithm of the tokens a second that the product gives for each row. It sees no flag."""
    return -np.log(_time(data, data.asked_s * np.exp(data.asked_strengths @ factors))[0])


def fit(data: Design, keep: Mask) -> Floats:
    """Fit by damped Gauss-Newton, from the priors, so that nothing of the rows left out reaches the result."""
    ideal_s, strengths, weights = data.tested_s[keep], data.tested_strengths[keep], data.weights[keep]
    trait, kind = np.nonzero((strengths.T**2 @ (ideal_s > 0)) * data.spread)
    spread, factors, moved = data.spread[trait, kind], data.prior.copy(), np.zeros(len(trait))
    for _ in range(_ITERATIONS):
        busy_s, pull_s = _time(data, ideal_s * np.exp(strengths @ factors))
        total_s = busy_s + data.waited_s[keep]
        residuals = data.log_measured_s[keep] - np.log(total_s)
        root_weights = np.sqrt(weights / np.hypot(1, residuals / _HUBER_AT)) / _NOISE
        jacobian = strengths[:, trait] * (pull_s * (root_weights / total_s)[:, None])[:, kind] * spread
        slope = jacobian.T @ (residuals * root_weights) - moved
        step = np.linalg.solve(jacobian.T @ jacobian + np.eye(len(trait)), slope)
        moved += step / max(1, np.abs(step).max())
        factors[trait, kind] = data.prior[trait, kind] + moved * spread
        if np.abs(step).max() < 0.02:
            break
    return factors


def fit_section(tables: Path, section: Section) -> tuple[dict[str, Any], list[Trial]]:
    table = read_rows(tables / "llm_generation.csv")
    if section == "generation":
        print(f"Memory for running a model, which is not fitted: {generation_memory.check(table)}")
    rows = [row for row in table if _rate(row, section)]
    data = design(rows, section)
    classes = [speed.range_class(row.setting, row.gpu) for row in rows]
    trials = []
    for left_out in ("models", "gpus"):
        extra = np.zeros(len(rows))

        def predict_without(mask: Mask, extra: Floats = extra) -> Floats:
            covered = _covered([row for row, out in zip(rows, mask, strict=True) if not out])
            for index in np.flatnonzero(mask):
                gaps = speed.gaps(rows[index].setting, rows[index].gpu, section, covered)
                extra[index] = hypot(*(gap.log_width for gap in gaps))
            return predict(data, fit(data, ~mask))

        predicted, masks = cross_validate(rows, left_out, EACH_ALONE, predict_without)
        trials.append(Trial(left_out, rows, -data.log_measured_s, predicted, classes, masks, extra_width=extra))
    factors = fit(data, np.ones(len(rows), dtype=bool))
    log_factors = {
        trait: {kind: round(value, 3) for kind, value in zip(data.kinds, row, strict=True) if abs(value) >= 5e-4}
        for trait, row in zip(data.traits, factors.tolist(), strict=True)
        if not trait.startswith("build")
    }
    return {"log_factors": log_factors, "log_widths": log_widths(trials), "covered": sorted(_covered(rows))}, trials


def _rate(row: Row, section: Section) -> float | None:
    return row.prompt_per_s if section == "prompt" else row.generated_per_s


def _work(row: Row, section: Section, *, as_tested: bool) -> work.Seconds:
    setting, job = row.setting, row.setting.job
    prompt = job.seq_len if as_tested else setting.prompt_tokens  # no test had an image
    if section == "prompt":
        return {kind: seconds / prompt for kind, seconds in work.prompt_work(setting, row.gpu, prompt, 1).items()}
    if as_tested and "separate_tests" in row.flags:
        prompt = 0
    return work.token_work(setting, row.gpu, prompt + job.new_tokens / 2)


def _build(row: Row, section: Section) -> work.Traits:
    """Traits for llama.cpp's build. At 0, as in the product, it has FlashAttention and is midway in age.

    Prompts have none: only old builds have read long ones, or any in a k-quant, so the fit cannot tell those apart.
    """
    if row.setting.engine != LLAMA_CPP or section == "prompt":
        return {}
    is_old = any(flag in row.flags for flag in _OLD_BUILDS)
    return {
        f"build old on {backend_of(row.gpu)}": 0.5 if is_old else -0.5,
        "build unfused attention": float("flash_attn_on" not in row.flags),
    }


def _waited_s(row: Row) -> float:
    if "rate_may_include_prompt_time" not in row.flags:
        return 0
    # No prompt of these engines was timed, so the priors are all that is known of it.
    trait = next(iter(work.traits_of(row.setting, row.gpu)))
    ideal = work.prompt_work(row.setting, row.gpu, row.setting.job.seq_len, 1)
    factors = generation_priors.FACTORS["prompt"][trait]
    return sum(seconds * factors[kind] for kind, seconds in ideal.items()) / row.setting.job.new_tokens


def _weights(rows: Sequence[Row]) -> Floats:
    """Readings of one machine share its faults, so their say grows more slowly than their number."""
    machines = [f"{row.source} {row.gpu.name} {row.setting.engine.name}" for row in rows]
    _, machine, sizes = np.unique(machines, return_inverse=True, return_counts=True)
    doubtful = np.array(["unconfirmed" in row.flags for row in rows])
    weights: Floats = sizes[machine] ** -0.5 * np.where(doubtful, _DOUBTFUL_WEIGHT, 1)
    return weights


def _covered(rows: Sequence[Row]) -> set[str]:
    return {phrase for row in rows for phrase in speed.coverage(row.setting, row.gpu).values()}


def _time(data: Design, seconds: Floats) -> tuple[Floats, Floats]:
    """Each row's time, and its derivative by each kind's log factor."""
    is_host = np.array([kind.startswith("host") for kind in data.kinds])
    busy_s, slopes = overlap_and_slopes(seconds @ is_host, seconds @ ~is_host, is_host, OVERLAP_POWER)
    return busy_s, seconds * slopes
