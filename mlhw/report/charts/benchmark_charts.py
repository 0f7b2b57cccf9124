"""A benchmark's readings as charts: ours, predictions and the guide's figures on the same axes."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from mlhw import units
from mlhw.report.charts.chart import Bar, Chart, Line, time_unit, wide
from mlhw.report.charts.colours import GREY, device_colour
from mlhw.results import Reading
from mlhw.spec import OptionValue
from mlhw.workloads.bench_options import DETECTOR, SEGMENTER


class Source(NamedTuple):
    """Readings that stand under one name. Those of no device, such as a disk's, are drawn in grey."""

    name: str
    device: str | None
    readings: tuple[Reading, ...]


def shown(value: float | None, unit: str) -> str:
    """A reading's value as people read it."""
    if value is None:
        return units.MISSING
    formats: dict[str, Callable[[float], str]] = {
        "s": units.duration,
        "MiB": units.memory,
        "fraction": units.percent,
        "calls": "{:,.0f}".format,
    }
    return formats[unit](value) if unit in formats else f"{units.figure(value)} {unit}"


def case_of(labels: Mapping[str, OptionValue]) -> str:
    """A reading's labels in words."""
    words = []
    for label, value in labels.items():
        number = f"{value:,}" if isinstance(value, int) else value
        wording = {
            "size": f"{number} × {number}",
            "size_mib": f"{number} MiB",
            "batch_size": f"batch {number}",
            "workers": "1 worker" if value == 1 else f"{number if value else 'no'} workers",
            "cache": f"{value} cache",
        }
        words.append(wording.get(label, str(value)))
    return ", ".join(words)


def charts_for(benchmark: str, sources: Sequence[Source]) -> list[Chart]:
    """The most telling first. A chart with nothing to draw is left out."""
    if benchmark == "matmul":
        sizes = [_number(r, "size") for source in sources for r in source.readings if r.provenance != "published"]
        size = 5000 if 5000 in sizes else max(sizes, default=0)
        title = f"One {size:,.0f} × {size:,.0f} product"
        charts = [
            _bars(title, sources, "time", lambda r: r.labels.get("size") == size, leave_out=("size",)),
            _lines("Rate by size", sources, "size", "Rows and columns", "dtype"),
        ]
    elif benchmark == "transfer":
        charts = [_lines("Rate by size of the copy", sources, "size_mib", "MiB in one copy", "copy")]
    elif benchmark == "inference":
        charts = [
            _bars("Median latency of a call", sources, "p50", _not_in_guide, leave_out=("input",)),
            _bars("Throughput", sources, "throughput", _not_in_guide, leave_out=("input",)),
            _bars("One image, beside the guide", sources, "p50", _in_guide, leave_out=("input", "batch_size")),
        ]
    else:
        charts = [_bars(title, sources, name) for name, title in _BARS.get(benchmark, {}).items()]
    return [chart for chart in charts if not chart.empty]


_BARS = {
    "memory": {"peak": "Peak allocated", "allocated": "Allocated afterwards", "reserved": "Reserved by PyTorch"},
    "input": {"images": "Images a second", "disk": "Reading the files"},
    "probe": {"epoch": "One epoch", "job": "The whole job"},
    "exercise-1": {"training": "Training, all epochs", "steady": "One steady epoch"},
    "iris-forest": {"fit": "Fitting", "accuracy": "Test accuracy"},
}


def _in_guide(reading: Reading) -> bool:
    return reading.provenance == "published" or reading.labels.get("model") in (SEGMENTER, DETECTOR)


def _not_in_guide(reading: Reading) -> bool:
    return not _in_guide(reading)


def _bars(
    title: str,
    sources: Sequence[Source],
    name: str,
    keep: Callable[[Reading], bool] = lambda _: True,
    leave_out: tuple[str, ...] = (),
) -> Chart:
    found = [
        (case_of({k: v for k, v in r.labels.items() if k not in leave_out}), source, r)
        for source in sources
        for r in source.readings
        if r.name == name and keep(r)
    ]
    if not found:
        return Chart(title, "")
    cases = list(dict.fromkeys(case for case, _, _ in found))
    unit = found[0][2].unit
    scale, axis = (
        time_unit(r.value for _, _, r in found) if unit == "s" else {"fraction": (0.01, "%")}.get(unit, (1, unit))
    )
    alone = len({source.name for _, source, _ in found}) == 1
    bars = [
        Bar(
            row=case if alone and case else ": ".join(filter(None, [source.name, case])),
            value=r.value / scale,
            colour=device_colour(source.device) if source.device else GREY,
            provenance=r.provenance,
            text=shown(r.value, unit) + ("" if r.provenance == "measured" else f", {r.provenance}") + _tails(source, r),
            low=None if r.low is None else r.low / scale,
            high=None if r.high is None else r.high / scale,
        )
        for case, source, r in sorted(found, key=lambda item: cases.index(item[0]))
    ]
    return Chart(title, f"Time ({axis})" if unit == "s" else axis, bars=tuple(bars))


def _tails(source: Source, median: Reading) -> str:
    """Beside a median latency, the highest percentile that there were enough calls for."""
    tails = [r for r in source.readings if r.name in ("p95", "p99") and r.labels == median.labels]
    return f"; {tails[-1].name} {shown(tails[-1].value, 's')}" if tails and median.name == "p50" else ""


def _lines(title: str, sources: Sequence[Source], x_label: str, x_title: str, line_label: str) -> Chart:
    lines, unit = [], ""
    variants: Counter[str | None] = Counter()
    rated = [(source, rates) for source in sources if (rates := [r for r in source.readings if r.name == "rate"])]
    for source, rates in rated:
        unit = rates[0].unit
        for kind in dict.fromkeys(r.labels.get(line_label) for r in rates):
            points = [r for r in rates if r.labels.get(line_label) == kind]
            name = str(kind) if len(rated) == 1 else f"{source.name}: {kind}"
            colour = device_colour(source.device) if source.device else GREY
            x, y = [_number(r, x_label) for r in points], [r.value for r in points]
            lines.append(Line(name, x, y, colour, variants[source.device], points[0].provenance))
            variants[source.device] += 1
    chart = Chart(title, x_title, unit, lines=tuple(lines), log_x=True)
    ticks = tuple(sorted({x for line in lines for x in line.x}))
    return replace(chart, x_ticks=ticks, log_y=wide(y for line in lines for y in line.y))


def _number(reading: Reading, label: str) -> float:
    value = reading.labels.get(label)
    return value if isinstance(value, int) else 0
