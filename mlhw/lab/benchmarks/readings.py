"""What a benchmark's or a probe's run says: its readings, its headline, and its tables."""

from collections import Counter
from collections.abc import Sequence

from mlhw import units, workloads
from mlhw.analysis.language import phrase
from mlhw.errors import InputError
from mlhw.lab.benchmarks.guide_figures import guide_sources, guide_text
from mlhw.lab.estimates import profiles
from mlhw.predictor.catalog import find_gpu
from mlhw.predictor.job import Job
from mlhw.predictor.prediction import predict
from mlhw.predictor.remedies import own_readings
from mlhw.report.charts.benchmark_charts import Source, case_of, shown
from mlhw.results import DOUBTS, Reading, Run
from mlhw.safe_text import as_csv
from mlhw.spec import RunSpec
from mlhw.workloads import bench_options
from mlhw.workloads.bench_options import benchmark_of
from mlhw.workloads.titles import dataset_title, model_title

FIGURES = {
    "time": "Time",
    "rate": "Rate",
    "allocated": "Allocated",
    "peak": "Peak",
    "reserved": "Reserved",
    "disk": "File reading",
    "images": "Loading",
    "p50": "Median latency",
    "p95": "95th percentile",
    "p99": "99th percentile",
    "throughput": "Throughput",
    "calls": "Calls timed",
    "step": "One batch",
    "epoch": "One epoch",
    "job": "The whole job",
    "fit": "Fitting",
    "predict": "Predicting",
    "accuracy": "Accuracy",
    "training": "Training",
    "steady": "Steady epoch",
}


def readings_of(run: Run) -> tuple[Reading, ...]:
    """The run's readings. A ready preset is a training run, so its results are turned into some."""
    figures: dict[str, float | None] = {}
    if run.fit:
        figures = {"fit": run.fit.fit_s, "predict": run.fit.predict_s, "accuracy": run.fit.accuracy}
    elif run.epochs and run.status == "succeeded":
        training_s = sum(epoch.train_s for epoch in run.epochs)
        figures = {"training": training_s, "steady": run.steady_epoch_s, "accuracy": run.best_accuracy}
    readings = own_readings(run)
    for name, value in figures.items():
        if value is not None:
            unit = "fraction" if name == "accuracy" else "s"
            readings.append(Reading(name=name, value=value, unit=unit, provenance=run.provenance))
    return tuple(readings)


def names_of(runs: Sequence[Run]) -> list[str]:
    """A short name for each run, with only as much as tells them apart."""
    details: list[list[str]] = [
        [run.machine.name if run.machine else "" for run in runs],
        [model_title(run.spec.model) for run in runs],
        [dataset_title(run.spec.dataset) if run.spec.dataset != bench_options.NONE else "" for run in runs],
        [run.spec.precision for run in runs],
        [run.spec.preset for run in runs],
        [f"batch {run.spec.batch_size}" for run in runs],
        [f"{run.setup.threads} threads" if run.setup and run.setup.threads else "" for run in runs],
    ]
    parts = [[_device_name(run) for run in runs], *(column for column in details if len(set(column)) > 1)]
    names = [", ".join(part for part in row if part) for row in zip(*parts, strict=True)]
    names = [
        run.name if run.name and run.provenance == "measured" else name for run, name in zip(runs, names, strict=True)
    ]
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name} ({run.id})" for run, name in zip(runs, names, strict=True)]


def sources_of(runs: Sequence[Run]) -> list[Source]:
    """The runs' readings, then what a GPU would need of an input pipeline, then the guide's figures."""
    ours = [
        # The memory benchmark is about a GPU even where a CPU predicted it.
        Source(
            name,
            "cuda:0" if run.provenance == "predicted" else run.spec.device,
            readings_of(run),
            hardware=_hardware(run),
        )
        for run, name in zip(runs, names_of(runs), strict=True)
    ]
    needs = [needed_rate(run.spec) for run in runs]
    distinct_needs = {need.name: need for need in needs if need}
    return [*ours, *distinct_needs.values(), *guide_sources(runs)]


def fed_job(spec: RunSpec) -> Job:
    """The training job that the input benchmark's loader would feed: with mixed precision, which is the hungrier."""
    side = spec.image_size or bench_options.IMAGE_SIZE
    return Job(model=spec.model, batch_size=spec.batch_size, image_size=side, precision="amp")


def needed_rate(spec: RunSpec) -> Source | None:
    """Images a second that the chosen GPU is predicted to train on. It never traces, so it runs nobody's code."""
    if spec.task != "input" or workloads.is_users_code(spec.model):
        return None
    try:
        job, gpu = fed_job(spec), find_gpu(bench_options.words(spec, "gpu")[0])
        if not profiles.is_instant(job):
            return None
        step = predict(profiles.profile_for(job), job, gpu).step.time
    except InputError:
        return None
    value, low, high = (spec.batch_size / seconds for seconds in (step.seconds, step.high_s, step.low_s))
    need = Reading(name="images", value=value, unit="images/s", low=low, high=high, provenance="predicted")
    return Source(f"{gpu.title} training {workloads.model_info(spec.model).title}", "cuda:0", (need,))


def notes_of(runs: Sequence[Run], *, warnings: bool | None = None) -> list[str]:
    """The runs' notices, each once, and what the guide did. `warnings` picks only, or all but, the doubts."""
    saying: dict[str, list[str]] = {}
    for run, name in zip(runs, names_of(runs), strict=True):
        for text in dict.fromkeys(notice.text for notice in run.notices if warnings in (None, notice.code in DOUBTS)):
            saying.setdefault(text, []).append(name)
    notes = [text if len(names) == len(runs) else f"{' and '.join(names)}: {text}" for text, names in saying.items()]
    in_the_guide = "" if warnings else guide_text(benchmark_of(runs[0].spec) or "")
    return [*notes, in_the_guide] if in_the_guide else notes


def headline(run: Run) -> str | None:
    """The run's answer in a sentence. None until it has one."""
    readings = readings_of(run)

    def best(name: str) -> Reading | None:
        return max((r for r in readings if r.name == name), key=lambda r: r.value, default=None)

    if (epoch := best("epoch")) and (job := best("job")):
        epochs = units.counted(run.spec.epochs, "epoch")
        return f"An epoch is predicted to take {with_range(epoch)}, and the job of {epochs} {with_range(job)}."
    if images := best("images"):
        text = f"The loader delivers up to {shown(images.value, images.unit)}, with {case_of(images.labels)}."
        if need := needed_rate(run.spec):
            rate = need.readings[0]
            keeps_up = "keeps up" if images.value >= (rate.high or 0) else "may or may not keep up"
            if images.value < (rate.low or 0):
                keeps_up = f"would leave it idle about {1 - images.value / rate.value:.0%} of the time"
            text += f" The {need.name} is predicted to consume {with_range(rate)}, so this machine {keeps_up}."
        return text
    if rate_ := best("rate"):
        return f"The best rate is {shown(rate_.value, rate_.unit)} ({case_of(rate_.labels)})."
    if peak := best("peak"):
        verb = "is predicted to peak" if peak.provenance == "predicted" else "peaks"
        return f"Of these models, {case_of(peak.labels)} needs the most: it {verb} at {units.memory(peak.value)}."
    if first := next((r for r in readings if r.name == "p50"), None):
        same = [r for r in readings if r.name == "throughput" and r.labels.get("model") == first.labels.get("model")]
        text = f"A call takes {units.duration(first.value)} ({case_of(first.labels)})."
        if most := max(same, key=lambda r: r.value, default=None):
            text += f" The best throughput is {shown(most.value, most.unit)}, at batch {most.labels.get('batch_size')}."
        return text
    if (time := best("fit") or best("training")) and (accuracy := best("accuracy")):
        text = f"{FIGURES[time.name]} took {units.duration(time.value)}, for {units.percent(accuracy.value)} accuracy."
        return f"{text} {phrase('guessing.gives', guess=run.baseline_accuracy)}" if run.baseline_accuracy else text
    return None


def with_range(reading: Reading) -> str:
    value = shown(reading.value, reading.unit)
    if reading.low is None or reading.high is None:
        return value
    low, high = shown(reading.low, reading.unit), shown(reading.high, reading.unit)
    unit = " " + value.rpartition(" ")[2]
    if low.endswith(unit) and high.endswith(unit):
        low, high = low.removesuffix(unit), high.removesuffix(unit)
    return f"{value} ({low} to {high})"


def readings_csv(runs: Sequence[Run]) -> str:
    """A row for each reading, with the guide's figures and any prediction after the runs' own."""
    sources = sources_of(runs)
    labels = list(dict.fromkeys(label for source in sources for r in source.readings for label in r.labels))
    rows: list[list[object]] = [["run", "source", "figure", *labels, "value", "low", "high", "unit", "provenance"]]
    for index, source in enumerate(sources):
        run_id = runs[index].id if index < len(runs) else ""
        rows += [
            [run_id, source.name, r.name, *map(r.labels.get, labels), r.value, r.low, r.high, r.unit, r.provenance]
            for r in source.readings
        ]
    return as_csv(rows)


def table_of(sources: Sequence[Source]) -> tuple[list[str], list[list[str]]]:
    """A header and rows of text: a row for each source and case, and a column for each figure."""
    figures = list(dict.fromkeys(r.name for source in sources for r in source.readings))
    rows: dict[tuple[str, str], dict[str, str]] = {}
    for source in sources:
        kinds = {r.provenance for r in source.readings}
        name = source.name + (f" ({kinds.pop()})" if len(kinds) == 1 and "measured" not in kinds else "")
        for r in source.readings:
            text = with_range(r) if r.provenance == "predicted" else shown(r.value, r.unit)
            cells = rows.setdefault((name, case_of(r.labels)), {})
            cells[r.name] = text + ("" if r.provenance == "measured" or name != source.name else f", {r.provenance}")
    leading = ["Source", "Case"] if any(case for _, case in rows) else ["Source"]
    body = [
        [*key[: len(leading)], *(cells.get(name, units.MISSING) for name in figures)] for key, cells in rows.items()
    ]
    return [*leading, *(FIGURES.get(name, name) for name in figures)], body


def _hardware(run: Run) -> str:
    return f"{run.machine.name if run.machine else ''} {run.setup.device_name if run.setup else ''}"


def _device_name(run: Run) -> str:
    if run.spec.device == "cpu" and run.provenance == "measured":
        return "CPU"
    return run.setup.device_name.removeprefix("NVIDIA ") if run.setup else run.spec.device
