"""The discussion and the conclusion: what the experiments mean together. No sentence appears without its cause."""

from collections.abc import Iterator, Sequence

from mlhw.analysis.bottleneck import IDLE_SHARE_OF_PEAK
from mlhw.analysis.findings import Experiment
from mlhw.analysis.language import Text, joined, phrase
from mlhw.analysis.series import Series, differing, hardware_label
from mlhw.analysis.speedup import Contrast, contrast
from mlhw.analysis.validity import repeat_spread
from mlhw.report.document.outline import Paragraph

# A first epoch this many steady ones long has plainly paid for something else too.
LONG_FIRST_EPOCH = 1.5
LOOP_MATTERS = 1.25
# Less than it takes to get a rented or borrowed GPU going.
TRIVIAL_SAVING_S = 60


def discussion(experiments: Sequence[Experiment]) -> Iterator[Paragraph]:
    topics = {
        "job_size": _job_size(experiments),
        "loop": _loop(experiments),
        "peak": _peak(experiments),
        "warm_up": _warm_up(experiments),
        "accuracy": _accuracy(experiments),
        "limits": _limits(experiments),
    }
    for topic, texts in topics.items():
        if sentences := list(texts):
            yield Paragraph(joined(sentences, "space"), phrase(f"topic.{topic}"))


def conclusion(experiments: Sequence[Experiment]) -> Iterator[Paragraph]:
    for one in experiments:
        texts = [*(one.swept or [one.headline]), *one.best_rung, *filter(None, [one.advice]), *_gpu_outlook(one)]
        yield Paragraph(joined(texts, "space"), phrase("verdict.sentence", claim=one.title))


def _gpu_outlook(experiment: Experiment) -> Iterator[Text]:
    if experiment.swept:
        yield from experiment.predicted
        return
    for guess in experiment.beside:
        kind = "trivial" if guess.outcome == "faster" and guess.saved_s < TRIVIAL_SAVING_S else guess.outcome
        yield phrase(f"outlook.{kind}", gpu=guess.gpu, name=guess.of.label, ratio=guess.speedup, saved=guess.saved_s)


def _ratio(pair: Contrast) -> float:
    return pair.deciding.value if pair.deciding else 1


def _kind_of_ratio(pair: Contrast) -> Text:
    return phrase("discussion.steady" if pair.steady else "discussion.overall", ratio=_ratio(pair))


def _job_size(experiments: Sequence[Experiment]) -> Iterator[Text]:
    """The same two devices on a short job and on a long one."""
    mains = [(one, one.main) for one in experiments if one.main and one.main.deciding and one.main.baseline.epoch_s]
    across = [(one, pair) for one, pair in mains if pair.baseline.place != pair.candidate.place and not one.swept]
    if len(across) < 2 or len({(pair.baseline.place, pair.candidate.place) for _, pair in across}) > 1:
        return
    (small, short), *_, (large, long) = sorted(across, key=lambda item: item[1].baseline.epoch_s or 0)
    yield phrase(
        "discussion.two_jobs",
        candidate=short.candidate.label,
        baseline=short.baseline.label,
        small=small.title,
        large=large.title,
        short=short.baseline.epoch_s,
        long=long.baseline.epoch_s,
        on_small=_kind_of_ratio(short),
        on_large=_kind_of_ratio(long),
    )
    gpu_against_cpu = short.baseline.spec.device == "cpu" != short.candidate.spec.device
    if gpu_against_cpu and long.outcome == "faster" and _ratio(long) > 1.5 * _ratio(short):
        yield phrase("discussion.small_job_loses" if short.outcome == "slower" else "discussion.larger_job_gains")


def _loop(experiments: Sequence[Experiment]) -> Iterator[Text]:
    """What the loop alone bought, and what that does to a comparison of devices."""
    matters = False
    for one in experiments:
        loops = [pair for pair in one.contrasts if pair.deciding and _only_the_loop_differs(pair)]
        for pair in loops:
            kind = "noisy" if pair.too_noisy else pair.outcome
            device = hardware_label(pair.baseline, one.series)
            yield phrase(f"discussion.loop_{kind}", job=one.title, device=device, ratio=_ratio(pair))
            before, after = _input_share(pair.baseline), _input_share(pair.candidate)
            if len(loops) == 1 and kind == "faster" and before and after is not None and before > max(0.1, 2 * after):
                yield phrase("discussion.loop_input", before=before, after=after)
            matters = matters or (kind == "faster" and _ratio(pair) >= LOOP_MATTERS)
        if len(loops) == 2 and loops[0].baseline.spec.device == "cpu" != loops[1].baseline.spec.device:
            cpu, gpu = loops
            names = {"job": one.title, "cpu": cpu.baseline.place.device_name, "gpu": gpu.baseline.place.device_name}
            textbook, tuned = contrast(cpu.baseline, gpu.baseline), contrast(cpu.candidate, gpu.candidate)
            yield phrase("discussion.loop_and_devices", **names, textbook=_ratio(textbook), tuned=_ratio(tuned))
            if contrast(gpu.baseline, cpu.candidate, len(one.contrasts) + 1).winner is cpu.candidate:
                yield phrase("discussion.loop_beats_gpu", **names)
    if matters:
        yield phrase("discussion.loop_matters")


def _only_the_loop_differs(pair: Contrast) -> bool:
    same_place = pair.baseline.place == pair.candidate.place
    return (
        same_place
        and pair.baseline.spec.preset == "reference"
        and differing((pair.baseline, pair.candidate)) == ["preset"]
    )


def _input_share(series: Series) -> float | None:
    steps = [run.breakdown for run in series.timed if run.breakdown]
    total_s = sum(seconds for step in steps for _, seconds in step)
    return sum(step.input_s for step in steps) / total_s if total_s else None


def _peak(experiments: Sequence[Experiment]) -> Iterator[Text]:
    """How hard each device works at its best."""
    for one in experiments:
        known = [(series, why) for series, why in one.diagnoses.items() if why.share_of_peak]
        best = {series.place: (series, why) for series, why in sorted(known, key=lambda item: item[1].flops_per_s or 0)}
        for series, why in (item for item in known if item in best.values()):
            kind = "busy" if why.bottleneck == "compute" else "partly_busy"
            if series.lead.setup and series.lead.setup.options.get("skip_zeros") is True:
                kind = "nominal"
            if (why.share_of_peak or 0) < IDLE_SHARE_OF_PEAK:
                kind = "idle_assumed" if series.provenance == "published" else "idle"
            yield phrase(f"discussion.{kind}", job=one.title, name=series.label, share=why.share_of_peak)


def _first_over_steady(series: Series) -> float:
    """0 where there is no steady state. A summary has no first epoch, but its mean implies one."""
    if not series.steady_s or not series.mean_s:
        return 0
    implied_s = series.steady_s + (series.mean_s - series.steady_s) * series.spec.epochs
    return (series.first_s or implied_s) / series.steady_s


def _warm_up(experiments: Sequence[Experiment]) -> Iterator[Text]:
    firsts = [(_first_over_steady(series), series, one) for one in experiments for series in one.series]
    if any(ratio > 0 for ratio, _, _ in firsts):
        ratio, series, one = max(firsts, key=lambda item: item[0])
        kind = "short_first" if ratio < LONG_FIRST_EPOCH else "long_first" if series.first_s else "implied_first"
        yield phrase(f"discussion.{kind}", name=series.label, job=one.title, ratio=ratio)
    for one in experiments:
        if one.main and one.main.leader and not one.main.repaid:
            yield phrase(
                "discussion.unrepaid", job=one.title, name=one.main.leader.label, epoch=one.main.break_even_epoch
            )


def _accuracy(experiments: Sequence[Experiment]) -> Iterator[Text]:
    checked = [(one, pair.parity) for one in experiments for pair in one.contrasts if pair.parity and pair.finished]
    apart = dict.fromkeys(one for one, parity in checked if not parity.agrees)
    if apart:
        yield phrase("discussion.accuracy_differs", jobs=joined((one.title for one in apart), "and"))
    elif checked:
        gap = max(abs(parity.difference) for _, parity in checked)
        yield phrase("discussion.accuracy_agrees" if gap >= 0.00005 else "discussion.accuracy_same", gap=gap)


def _limits(experiments: Sequence[Experiment]) -> Iterator[Text]:
    series = [series for one in experiments for series in one.series if series.timed]
    spreads = [spread for one in series if (spread := repeat_spread(one))]
    if spreads:
        yield phrase("discussion.repeats", spread=max(spreads))
    if any(len(one.timed) == 1 for one in series):
        yield phrase("discussion.some_single" if spreads else "discussion.all_single")
    if unfair := sum(len(one.unfair) for one in experiments):
        yield phrase("discussion.warnings", n=unfair)
    if series and all(one.setting("device") == "cpu" for one in series):
        guessed = any(one.predictions for one in experiments)
        yield phrase("discussion.gpu_predicted" if guessed else "discussion.no_gpu")
    if len({one.machine for one in series}) > 1 and any(one.spec.device != "cpu" for one in series):
        yield phrase("discussion.hosts")
