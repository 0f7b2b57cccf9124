"""Fit a fine-tune's memory and time to llm_finetune.csv, and cross-validate them."""

from collections.abc import Sequence
from math import exp
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import least_squares

from mlhw.lab.estimates.table.language_cases import is_language_case, memory_kind_of, parse_language_case
from mlhw.predictor.catalog import GpuSpec
from mlhw.predictor.language.finetune import coverage, memory, timing
from mlhw.predictor.language.jobs import FineTune, MemoryKind
from mlhw.predictor.rates import architecture_of
from mlhw.workloads.language.shape import LanguageModel
from scripts.fitting.tables import Floats, Mask, read_records
from scripts.fitting.validation import EACH_ALONE, Trial, cross_validate, log_widths

FULLY_SPECIFIED = ("fitcheck", "fms-acceleration")
_LOOSE_WEIGHT, _MOST_ROWS = 0.3, 40  # any other source's say, and the most rows that a source counts for
# Readings of something other than what their row states, by their own flags. They are judged, but not fitted.
_NOT_AS_STATED = (
    "doubtful", "time_contradicted_by_source", "speed_implies_90pct_of_peak", "embeddings_and_head_trained",
    "gptq_int4_not_nf4", "deterministic_algorithms", "memory_total_divided_by_n_gpus", "memory_equals_3090_row",
)  # fmt: skip
_MEMORY_NOISE, _TIME_NOISE = 0.04, 0.1  # the misses that no fit can explain
_OVERHEAD_DOUBT = 0.5  # the share by which an overhead is expected to differ from its prior

# Where the rows say nothing of a term, it stays here.
_CONTEXT_PRIOR = {"base": 100.0, "size of the card": 500.0, "several GPUs": 1000.0}
_RESERVE_PRIOR = {
    "replayed waste": 1.0, "activations": 0.02, "largest tensor": 0.1, "gathered weights": 0.5,
    "sharded tensors": 0.05, "quantised weights": 0.02,
}  # fmt: skip
_ON_DEVICE = tuple(term for term, (resource, _) in timing.TERMS.items() if resource in ("compute", "bandwidth"))
_ARITHMETIC = tuple(term for term, (resource, _) in timing.TERMS.items() if resource == "compute")


class Row(NamedTuple):
    source: str
    model: LanguageModel
    job: FineTune
    gpu: GpuSpec
    kind: MemoryKind
    cells: dict[str, str]

    @property
    def family(self) -> str:
        return self.model.family


def read_rows(tables: Path) -> list[Row]:
    """The rows of decoder-only models. BERT's are predicted from a profile, like any other network's."""
    records = [record for record in read_records(tables / "llm_finetune.csv") if is_language_case(record, tables)]
    rows = []
    for record in records:
        model, job, gpu = parse_language_case(record, tables)
        assert isinstance(job, FineTune)
        rows.append(Row(record["source"], model, job, gpu, memory_kind_of(record), record))
    return rows


def weights_of(rows: Sequence[Row]) -> Floats:
    sources = [row.source for row in rows]
    weights = []
    for row in rows:
        trust = 1 if row.source in FULLY_SPECIFIED else _LOOSE_WEIGHT
        weight = trust * min(1, _MOST_ROWS / sources.count(row.source))
        weights.append(0 if set(row.cells["flag"].split(";")) & set(_NOT_AS_STATED) else weight)
    return np.array(weights)


def _robust(misses: Floats) -> Floats:
    """Residuals whose squares grow only in proportion to a large miss, so that an odd reading has little say."""
    softened: Floats = np.sign(misses) * np.sqrt(2 * (np.hypot(1, misses) - 1))
    return softened


def fit_overheads(rows: Sequence[Row], keep: Mask) -> dict[str, Any]:
    """The context's size and the reserve's weights, from the readings that hold them."""
    measured = np.array([float(row.cells["peak_mib"]) for row in rows])
    demands = [memory.demand_of(row.model, row.job) for row in rows]
    # Where the live tensors were read too, their own error is kept out of the overheads.
    tensors = np.array(
        [float(row.cells["allocated_mib"] or d.tensors_mib) for row, d in zip(rows, demands, strict=True)]
    )
    is_known = np.array([row.cells["memory_kind"] in ("smi", "reserved") for row in rows])
    # A reading near the card's capacity shows the capacity, not the demand.
    keep = keep & is_known & (measured < 0.88 * np.array([row.gpu.usable_mib for row in rows]))
    terms = np.array(
        [
            [
                *(amount * (row.kind == "smi") for amount in memory.context_terms(row.job, row.gpu).values()),
                *demand.reserve_terms_mib.values(),
            ]
            for row, demand in zip(rows, demands, strict=True)
        ]
    )
    prior = np.array([*_CONTEXT_PRIOR.values(), *_RESERVE_PRIOR.values()])
    root_weights = np.sqrt(weights_of(rows)[keep])

    def residuals(scale: Floats) -> Floats:
        misfit = np.log((tensors[keep] + terms[keep] @ (prior * scale)) / measured[keep])
        return np.concatenate([_robust(misfit / _MEMORY_NOISE) * root_weights, (scale - 1) / _OVERHEAD_DOUBT])

    scale = least_squares(residuals, np.ones(len(prior)), bounds=(0, np.inf)).x
    values = dict(zip((*_CONTEXT_PRIOR, *_RESERVE_PRIOR), (prior * scale).round(4).tolist(), strict=True))
    return {"context_mib": {name: values.pop(name) for name in _CONTEXT_PRIOR}, "reserve": values}


def peak_mib(row: Row, fitted: dict[str, Any], kind: MemoryKind) -> float:
    demand = memory.demand_of(row.model, row.job)
    reserve, context = memory.overheads_mib(demand, row.job, row.gpu, fitted)
    return demand.tensors_mib + {"allocated": 0, "reserved": reserve, "smi": reserve + context}[kind]


class _Factor(NamedTuple):
    """One fitted number: the logarithm of a factor on some terms, wherever a trait applies."""

    trait: str
    terms: tuple[str, ...]
    doubt: float  # how far it is expected to lie from `prior`
    prior: float = 0


def _factors_for(trait: str) -> list[_Factor]:
    if trait == "all":
        return [_Factor(trait, _ON_DEVICE, 0.2), *(_Factor(trait, (term,), 0.25) for term in timing.TERMS)]
    if trait == "tensor rate for its power":
        # In matmul_tflops.csv, the share of the rated 16-bit rate falls by about this power of it.
        return [_Factor(trait, ("16-bit products", "16-bit attention"), 0.1, 0.3)]
    if trait == "no FlashAttention":
        return [_Factor(trait, ("16-bit attention",), 0.3, 0.7)]  # the older kernel is taken to be half as fast
    if trait.startswith("link"):
        return [_Factor(trait, ("exchange",), 0.7)]
    if trait.startswith("lineage"):
        return [_Factor(trait, _ON_DEVICE, 0.1), *(_Factor(trait, (term,), 0.2) for term in (*_ARITHMETIC, "host"))]
    return [
        _Factor(trait, _ON_DEVICE, 0.1),
        *(_Factor(trait, (term,), 0.2) for term in ("elementwise", "host", "exchange")),
    ]


class TimeModel:
    def __init__(self, rows: Sequence[Row]) -> None:
        traits = [timing.traits_of(row.job, row.gpu) for row in rows]
        self.factors = [factor for trait in sorted(set().union(*traits)) for factor in _factors_for(trait)]
        self._strengths = np.array([[own.get(factor.trait, 0) for factor in self.factors] for own in traits])
        self._applies = np.array([[term in factor.terms for term in timing.TERMS] for factor in self.factors])
        self.ideal_s = np.array([timing.ideal_seconds(row.model, row.job, row.gpu) for row in rows])
        self.log_measured = np.log([float(row.cells["step_ms"]) for row in rows])
        self._weights = weights_of(rows)

    def predict(self, values: Floats) -> Floats:
        """The logarithm of each row's step in milliseconds."""
        spent = self.ideal_s * np.exp((self._strengths * values) @ self._applies)
        resources = np.array([resource for resource, _ in timing.TERMS.values()])
        device, host, moving = (
            spent[:, np.isin(resources, names)].sum(1)
            for names in (["compute", "bandwidth"], ["launch"], ["communication"])
        )
        step_s: Floats = timing.step_s(device, host, moving)
        return np.log(1000 * step_s)

    def fit(self, keep: Mask) -> Floats:
        prior, doubt = np.array([(factor.prior, factor.doubt) for factor in self.factors]).T

        def residuals(values: Floats) -> Floats:
            misfit = (self.predict(values) - self.log_measured)[keep] / _TIME_NOISE
            return np.concatenate([_robust(misfit) * np.sqrt(self._weights[keep]), (values - prior) / doubt])

        values: Floats = least_squares(residuals, prior).x
        return values

    def as_document(self, values: Floats) -> dict[str, dict[str, float]]:
        document: dict[str, dict[str, float]] = {}
        for factor, value in zip(self.factors, values.tolist(), strict=True):
            own = document.setdefault(factor.trait, {})
            own |= {term: round(own.get(term, 0) + value, 4) for term in factor.terms}
        return document


def _trial(left_out: str, rows: list[Row], measured: Floats, predicted: Floats, masks: list[Mask]) -> Trial:
    """On one GPU, where the fully specified rows are enough, they alone set the range."""
    classes = [coverage.range_class(row.job) for row in rows]
    is_specified = np.array([row.source in FULLY_SPECIFIED for row in rows])
    sets_range = np.where(np.array(classes) == coverage.ONE_GPU, is_specified, weights_of(rows) > 0)
    return Trial(
        left_out,
        rows,
        measured,
        predicted,
        classes,
        masks,
        sets_range=sets_range,
        groups={"fully specified": is_specified},
    )


def fit_finetune_memory(tables: Path) -> tuple[dict[str, Any], list[Trial]]:
    every_row = read_rows(tables)
    rows = [row for row in every_row if row.cells["peak_mib"]]
    measured = np.log([float(row.cells["peak_mib"]) for row in rows])

    def predict_without(mask: Mask) -> Floats:
        fitted = fit_overheads(rows, ~mask)
        return np.log([peak_mib(row, fitted, row.kind) for row in rows])

    trials = [
        _trial(name, rows, measured, *cross_validate(rows, name, EACH_ALONE, predict_without))
        for name in ("models", "gpus")
    ]
    widths = log_widths(trials)
    failed = [row for row in every_row if row.cells["oom"] == "true"]
    said_to_fit = sum(_is_said_to_fit(row, rows, widths) for row in failed)
    fitted = fit_overheads(rows, np.ones(len(rows), dtype=bool))
    return fitted | {"log_widths": widths, "out_of_memory": {"rows": len(failed), "said_to_fit": said_to_fit}}, trials


def _is_said_to_fit(failed: Row, rows: list[Row], widths: dict[str, float]) -> bool:
    """By a fit without its model and its GPU."""
    fitted = fit_overheads(rows, np.array([row.model != failed.model and row.gpu != failed.gpu for row in rows]))
    return peak_mib(failed, fitted, "smi") * exp(widths[coverage.range_class(failed.job)]) <= failed.gpu.usable_mib


def fit_finetune_time(tables: Path) -> tuple[dict[str, Any], list[Trial]]:
    rows = [row for row in read_rows(tables) if row.cells["step_ms"]]
    model = TimeModel(rows)

    def predict_without(mask: Mask) -> Floats:
        return model.predict(model.fit(~mask))

    trials = [
        _trial(name, rows, model.log_measured, *cross_validate(rows, name, EACH_ALONE, predict_without))
        for name in ("models", "gpus")
    ]
    fitted = {
        "log_factors": model.as_document(model.fit(np.ones(len(rows), dtype=bool))),
        "log_widths": log_widths(trials),
        "measured_lineages": sorted({architecture_of(row.gpu)[0] for row in rows}),
    }
    return fitted, trials
