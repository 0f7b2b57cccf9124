"""A comparison's raw and derived figures as CSV: English headers and decimal points, whatever the report's language."""

from collections.abc import Iterable, Sequence

from mlhw.analysis.findings import Findings
from mlhw.analysis.speedup import Ratio, warm_up_s
from mlhw.safe_text import as_csv

Row = dict[str, object]


def epochs_csv(findings: Findings) -> str:
    """One row for each epoch that was measured."""
    header = ("experiment", "series", "machine", "device", "run", "status", "seed")
    rows = (
        (
            *(str(one.title), str(series.label), series.machine, series.setting("device"), run.id, run.status),
            None if "seed" in run.unstated else run.spec.seed,
            *(epoch.epoch, epoch.train_s, epoch.eval_s, epoch.loss, epoch.accuracy),
        )
        for one in findings.experiments
        for series in one.series
        for run in series.runs
        for epoch in run.epochs
    )
    return _csv((*header, "epoch", "train_s", "eval_s", "loss", "accuracy"), rows)


def series_csv(findings: Findings) -> str:
    """One row for each series, and one for each prediction, which says that it is one."""
    rows: list[Row] = []
    for one in findings.experiments:
        against = {pair.candidate: pair for pair in reversed(one.contrasts)}
        for series in one.series:
            costs, why, pair = one.costs[series], one.diagnoses.get(series), against.get(series)
            row: Row = {
                "experiment": str(one.title),
                "series": str(series.label),
                "provenance": series.provenance,
                "machine": series.machine,
                "device": series.setting("device"),
                "repeats": None if series.lead.summary else len(series.timed),
                "first_epoch_s": series.first_s,
                "steady_epoch_s": series.steady_s,
                "mean_epoch_s": series.mean_s,
                "training_s": series.training_s,
                "warm_up_s": warm_up_s(series),
                "best_accuracy": series.accuracy,
                "samples_per_s": costs.samples_per_s,
                "target_accuracy": one.target_accuracy,
                "time_to_target_s": costs.to_target_s,
                "energy_j": costs.energy.joules if costs.energy else None,
                "energy_provenance": costs.energy.how if costs.energy else None,
                "rent_usd": costs.rent_usd,
                "bottleneck": why.bottleneck if why and why.finding else None,
                "baseline": str(pair.baseline.label) if pair else None,
            }
            row |= _ratio("speedup_steady", pair.steady if pair else None)
            rows.append(row | _ratio("speedup_overall", pair.overall if pair else None))
        for guess in one.predictions:
            name = {"experiment": str(one.title), "series": guess.gpu, "provenance": "predicted"}
            times = {"steady_epoch_s": guess.epoch_s, "predicted_low_s": guess.low_s, "predicted_high_s": guess.high_s}
            rows += [{**name, **times, "baseline": str(guess.of.label)}] if guess.fits else []
    header = list(dict.fromkeys(column for row in rows for column in row))
    return _csv(header, ([row.get(column) for column in header] for row in rows))


def _ratio(name: str, ratio: Ratio | None) -> Row:
    low, high = ratio.interval if ratio and ratio.interval else (None, None)
    return {name: ratio.value if ratio else None, f"{name}_low": low, f"{name}_high": high}


def _csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\ufeff" + as_csv([header, *rows])  # without the mark, Excel misreads accents
