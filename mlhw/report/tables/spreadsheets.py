"""A comparison's raw and derived figures as CSV: English headers and decimal points, whatever the report's language."""

from collections.abc import Iterable, Sequence

from mlhw.analysis.findings import Findings
from mlhw.analysis.speedup import Ratio
from mlhw.safe_text import as_csv

Row = dict[str, object]


def epochs_csv(findings: Findings) -> str:
    """One row for each epoch that was measured."""
    header = ("experiment", "series", "machine", "device", "run", "status", "seed")
    figures = ["epoch", "train_s", "eval_s", "loss", "accuracy"]
    if any(run.metric == "r2" for run in findings.runs):
        figures.append("r2")
    rows = []
    for one in findings.experiments:
        for series in one.series:
            where = (str(one.title), str(series.label), series.machine, series.setting("device"))
            for run in series.runs:
                leading = (*where, run.id, run.status, None if "seed" in run.unstated else run.spec.seed)
                paused = {pause.epoch for pause in run.pauses}
                for epoch in run.epochs:
                    rows.append((*leading, *(getattr(epoch, name) for name in figures), int(epoch.epoch in paused)))
    return _csv((*header, *figures, "paused"), rows)


def series_csv(findings: Findings) -> str:
    """One row for each series, and one for each prediction, which says that it is one."""
    rows: list[Row] = []
    for one in findings.experiments:
        against = {pair.candidate: pair for pair in reversed(one.contrasts)}
        if one.main:
            against[one.main.candidate] = one.main
        for series in one.series:
            pair = against.get(series)
            row: Row = {
                "experiment": str(one.title),
                "series": str(series.label),
                "provenance": series.provenance,
                "machine": series.machine,
                "device": series.setting("device"),
                "repeats": None if series.lead.summary else len(series.counted),
                **one.figures_of(series),
                "baseline": str(pair.baseline.label) if pair else None,
            }
            row |= _ratio("speedup_steady", pair.steady if pair else None)
            row |= _ratio("speedup_overall", pair.overall if pair else None)
            if pair and pair.has_script:
                row["compared_by"] = pair.pace.unit
            rows.append(row | {"device_name": series.place.cpu_model or series.place.device_name})
        for prediction in one.predictions:
            if prediction.fits:
                name = {"experiment": str(one.title), "series": prediction.gpu, "provenance": "predicted"}
                time, baseline = prediction.epoch, str(prediction.measured.label)
                times = {"steady_epoch_s": time.seconds, "predicted_low_s": time.low_s, "predicted_high_s": time.high_s}
                rows.append({**name, **times, "baseline": baseline})
    header = list(dict.fromkeys(column for row in rows for column in row))
    return _csv(header, ([row.get(column) for column in header] for row in rows))


def _ratio(name: str, ratio: Ratio | None) -> Row:
    low, high = ratio.interval if ratio and ratio.interval else (None, None)
    return {name: ratio.value if ratio else None, f"{name}_low": low, f"{name}_high": high}


def _csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\ufeff" + as_csv([header, *rows])  # without the mark, Excel misreads accents
