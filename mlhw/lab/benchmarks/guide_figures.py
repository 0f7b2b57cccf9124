"""What the hardware guide reports for each benchmark, as readings and as text."""

from collections.abc import Sequence

from mlhw.advisor.tutorial.guide import guide
from mlhw.report.charts.benchmark_charts import Source
from mlhw.results import Reading, Run
from mlhw.spec import OptionValue
from mlhw.workloads import bench_options
from mlhw.workloads.bench_options import benchmark_of

_STAND_INS = {"Segmentation": bench_options.SEGMENTER, "YOLOv5": bench_options.DETECTOR}
_GUIDE_IMAGES = 100 * 64  # its input experiment loads 100 batches of 64
_GUIDE_DEVICES = {"cpu": ("The guide's CPU", "cpu"), "gpu": ("The guide's GPU", "cuda:0")}


def guide_sources(runs: Sequence[Run]) -> list[Source]:
    """The guide's figures for the cases that these runs measured."""
    benchmark = benchmark_of(runs[0].spec) if runs else None
    seconds = next((experiment.seconds for experiment in guide().experiments if experiment.key == benchmark), {})
    cases = {value for run in runs for reading in run.readings for value in reading.labels.values()}
    found: dict[str, list[Reading]] = {"cpu": [], "gpu": []}
    if benchmark == "matmul" and 5000 in cases:
        for device, dtype in (("cpu", "float64"), ("gpu", "float32")):
            found[device].append(_published("time", seconds[device], "s", size=5000, dtype=dtype))
    elif benchmark == "iris-forest":
        found["cpu"].append(_published("fit", seconds["cpu"], "s"))
    elif benchmark == "input":
        return [
            Source(f"The guide's {disk}", None, (_published("images", _GUIDE_IMAGES / time_s, "images/s", workers=4),))
            for disk, time_s in seconds.items()
        ]
    for row in guide().speedups:
        for device, time_s in (("cpu", row.cpu_s), ("gpu", row.gpu_s)):
            if row.model and _STAND_INS[row.model] in cases:
                found[device].append(_published("p50", time_s, "s", model=row.model, batch_size=1))
            elif row.benchmark == "probe" and any(_is_guides_probe(run) for run in runs):
                found[device].append(_published("epoch", time_s, "s"))
    return [Source(*_GUIDE_DEVICES[device], tuple(readings)) for device, readings in found.items() if readings]


def guide_text(benchmark: str) -> str:
    """What the guide did and found, and where its method was at fault."""
    if benchmark == "inference":
        rows = [row for row in guide().speedups if row.benchmark == "inference"]
        timings = "; ".join(f"{row.task}: CPU {row.cpu_s:g} s, GPU {row.gpu_s:g} s" for row in rows)
        return f"In the guide: {timings}. It names no method and no hardware."
    for experiment in guide().experiments:
        if experiment.key == benchmark:
            figures = f"It reports {experiment.figures}." if experiment.figures else "It gives no figures."
            mistakes = [mistake.text for mistake in guide().mistakes if mistake.benchmark == benchmark]
            disks = ", ".join(f"{kind.name} {kind.mb_s[0]:,}–{kind.mb_s[1]:,}" for kind in guide().storage_kinds)
            rates = [f"Its disk rates in MB/s: {disks}."] if benchmark == "input" else []
            return " ".join([f"In the guide ({experiment.name}): {experiment.setup}.", figures, *mistakes, *rates])
    return ""


def _published(name: str, value: float, unit: str, **labels: OptionValue) -> Reading:
    return Reading(name=name, value=value, unit=unit, labels=labels, provenance="published")


def _is_guides_probe(run: Run) -> bool:
    return (run.spec.task, run.spec.model, run.spec.dataset) == ("probe", "torchvision:resnet50", "cifar10")
