"""A report's discussion and conclusion: what the experiments mean together. The figures choose each sentence."""

from collections.abc import Iterator, Sequence

from mlhw.analysis.bottleneck import IDLE_SHARE_OF_PEAK, step_shares
from mlhw.analysis.findings import Experiment
from mlhw.analysis.labels import label_for
from mlhw.analysis.language import Text, joined, phrase, sentence, spaced
from mlhw.analysis.likeness import qualified
from mlhw.analysis.parity import SAME_SCORE
from mlhw.analysis.scores.guessing import for_metric
from mlhw.analysis.series import Series, differing
from mlhw.analysis.speedup import Contrast, contrast, first_epoch_excess_s
from mlhw.analysis.validity import repeat_spreads
from mlhw.report.document.outline import Paragraph
from mlhw.results import Metric

# A first epoch this many steady ones long has plainly paid for something else too.
LONG_FIRST_EPOCH = 1.5
LOOP_MATTERS = 1.25
MODEL_IS_MOST = 0.5  # of a step
# Less than it takes to get a rented or borrowed GPU going.
TRIVIAL_SAVING_S = 60


def discussion(experiments: Sequence[Experiment]) -> Iterator[Paragraph]:
    topics = {
        "job_size": _job_size(experiments),
        "loop": _loop(experiments),
        "step": _step(experiments),
        "peak": _peak(experiments),
        "warm_up": _warm_up(experiments),
        "accuracy": _accuracy(experiments),
        "limits": _limits(experiments),
    }
    for topic, texts in topics.items():
        if sentences := list(texts):
            yield Paragraph(spaced(sentences), phrase(f"topic.{topic}"))


def conclusion(experiments: Sequence[Experiment]) -> Iterator[Paragraph]:
    for one in experiments:
        texts = [*(one.swept or [one.headline]), *one.best_rung, *one.at_best, one.advice, *_gpu_outlook(one)]
        texts += one.better_loop
        yield Paragraph(spaced(text for text in texts if text), sentence(one.title))


def _gpu_outlook(experiment: Experiment) -> Iterator[Text]:
    if experiment.swept:
        yield from experiment.predicted
        return
    for one in experiment.beside:
        if one.outrun_by:
            continue
        kind = "trivial" if one.outcome == "faster" and one.saved_s < TRIVIAL_SAVING_S else one.outcome
        claim = phrase(f"outlook.{kind}", gpu=one.gpu, name=one.measured.label, ratio=one.speedup, saved=one.saved_s)
        yield sentence(qualified(claim, one.unlike if one.fits else ()))


def _kind_of_ratio(pair: Contrast) -> Text:
    return phrase("discussion.steady" if pair.steady else "discussion.overall", ratio=pair.speedup)


def _job_size(experiments: Sequence[Experiment]) -> Iterator[Text]:
    """Sentences that compare the same two devices on a short job and on a long one."""
    mains = [(one, one.main) for one in experiments if one.main and one.main.deciding and one.main.baseline.epoch_s]
    across = [(one, pair) for one, pair in mains if not pair.same_place and not one.swept]
    if len(across) < 2 or len({(pair.baseline.place, pair.candidate.place) for _, pair in across}) > 1:
        return
    (small, short), *_, (large, long) = sorted(across, key=lambda item: item[1].baseline.epoch_s or 0)
    small_job = {"small": small.title, "short": short.baseline.epoch_s, "on_small": _kind_of_ratio(short)}
    large_job = {"large": large.title, "long": long.baseline.epoch_s, "on_large": _kind_of_ratio(long)}
    yield phrase("discussion.two_jobs", **short.names, **small_job, **large_job)
    if _cpu_and_gpu(*short.sides) and long.outcome == "faster" and long.speedup > 1.5 * short.speedup:
        yield phrase("discussion.small_job_loses" if short.outcome == "slower" else "discussion.larger_job_gains")


def _loop(experiments: Sequence[Experiment]) -> Iterator[Text]:
    """Sentences on what the loop alone bought, and on what that does to a comparison of devices."""
    matters = False
    for one in experiments:
        loops = [pair for pair in one.contrasts if pair.deciding and _only_the_loop_differs(pair)]
        for pair in loops:
            kind = "noisy" if pair.too_noisy else pair.outcome
            device = label_for(pair.baseline, one.series)
            yield phrase(f"discussion.loop_{kind}", job=one.title, device=device, ratio=pair.speedup)
            before, after = (step_shares(side).get("input") for side in pair.sides)
            if len(loops) == 1 and kind == "faster" and before and after is not None and before > max(0.1, 2 * after):
                yield phrase("discussion.loop_input", before=before, after=after)
            matters = matters or (kind == "faster" and pair.speedup >= LOOP_MATTERS)
        if len(loops) == 2 and _cpu_and_gpu(loops[0].baseline, loops[1].baseline):
            cpu, gpu = loops
            cpu_name, gpu_name = (label_for(pair.baseline, one.series) for pair in loops)
            names = {"job": one.title, "cpu": cpu_name, "gpu": gpu_name}
            textbook, tuned = contrast(cpu.baseline, gpu.baseline), contrast(cpu.candidate, gpu.candidate)
            yield phrase("discussion.loop_and_devices", **names, textbook=textbook.speedup, tuned=tuned.speedup)
            if contrast(gpu.baseline, cpu.candidate, len(one.contrasts) + 1).winner is cpu.candidate:
                yield phrase("discussion.loop_beats_gpu", **names)
    if matters:
        yield phrase("discussion.loop_matters")


def _cpu_and_gpu(first: Series, second: Series) -> bool:
    return first.spec.device == "cpu" and second.spec.device != "cpu"


def _only_the_loop_differs(pair: Contrast) -> bool:
    return pair.same_place and pair.baseline.spec.preset == "reference" and differing(pair.sides) == ["preset"]


def _step(experiments: Sequence[Experiment]) -> Iterator[Text]:
    """Sentences on a script's model against the rest of its step, which other hardware may leave as it is."""
    for one in experiments:
        pair = one.main
        if not (pair and pair.leader and pair.pace.unit == "step") or pair.same_place:
            continue
        fast, slow = pair.leader, pair.other(pair.leader)
        after, before = (step_shares(side).get("model") for side in (fast, slow))
        if after and before:
            gain = max(pair.speedup, 1 / pair.speedup)
            figures = {"ratio": gain * before / after, "gain": gain, "before": before, "after": after}
            yield phrase("discussion.model_alone", job=one.title, fast=fast.label, slow=slow.label, **figures)
            if after < MODEL_IS_MOST:
                yield phrase("discussion.rest_outweighs", fast=fast.label, limit=1 / (1 - after))


def _peak(experiments: Sequence[Experiment]) -> Iterator[Text]:
    """The share of its peak rate that each device reaches in its fastest series."""
    for one in experiments:
        known = {series: why for series, why in one.diagnoses.items() if why.share_of_peak}
        fastest = {series.place: series for series in sorted(known, key=lambda series: known[series].flops_per_s or 0)}
        for series, why in known.items():
            if series is not fastest[series.place]:
                continue
            if (why.share_of_peak or 0) < IDLE_SHARE_OF_PEAK:
                kind = "idle_assumed" if series.provenance == "published" else "idle"
            elif series.used_options.get("skip_zeros") is True:
                kind = "nominal"
            else:
                kind = "busy" if why.bottleneck == "compute" else "partly_busy"
            yield phrase(f"discussion.{kind}", job=one.title, name=series.label, share=why.share_of_peak)


def _first_over_steady(series: Series) -> float:
    """The first epoch's time as a multiple of a steady one's, or 0 without a steady state."""
    excess_s = first_epoch_excess_s(series)
    if excess_s is None or not series.steady_s:
        return 0
    return (series.first_s or series.steady_s + excess_s) / series.steady_s


def _warm_up(experiments: Sequence[Experiment]) -> Iterator[Text]:
    firsts = [(_first_over_steady(series), series, one) for one in experiments for series in one.series]
    if any(ratio > 0 for ratio, _, _ in firsts):
        ratio, series, one = max(firsts, key=lambda item: item[0])
        long_kind = "long_first" if series.first_s else "implied_first"
        kind = "short_first" if ratio < LONG_FIRST_EPOCH else long_kind
        yield phrase(f"discussion.{kind}", name=series.label, job=one.title, ratio=ratio)
    for one in experiments:
        if (pair := one.main) and pair.leader and not pair.repaid:
            yield phrase("discussion.unrepaid", job=one.title, name=pair.leader.label, epoch=pair.break_even_epoch)


def _accuracy(experiments: Sequence[Experiment]) -> Iterator[Text]:
    yield from _parity(experiments, "accuracy")
    yield from _parity(experiments, "r2")
    if any(pair.has_script and pair.deciding for one in experiments for pair in one.contrasts):
        yield phrase("discussion.accuracy_unseen")


def _parity(experiments: Sequence[Experiment], metric: Metric) -> Iterator[Text]:
    """Sentences on whether the models that are scored in this metric learnt equally well."""
    known = [(one, pair.parity) for one in experiments for pair in one.contrasts if pair.parity and pair.finished]
    checked = [(one, parity) for one, parity in known if parity.metric == metric]
    apart = dict.fromkeys(one for one, parity in checked if parity.differs)
    noisy = dict.fromkeys(one for one, parity in checked if parity.agrees is None and one not in apart)
    if apart:
        yield phrase(
            for_metric("discussion.accuracy_differs", metric), jobs=joined((one.title for one in apart), "and")
        )
    if noisy:
        yield phrase(for_metric("discussion.accuracy_noisy", metric), jobs=joined((one.title for one in noisy), "and"))
    if checked and not (apart or noisy):
        gap = max(abs(parity.difference) for _, parity in checked)
        key = "discussion.accuracy_agrees" if gap >= SAME_SCORE else "discussion.accuracy_same"
        yield phrase(for_metric(key, metric), gap=gap)


def _limits(experiments: Sequence[Experiment]) -> Iterator[Text]:
    series = [series for one in experiments for series in one.series if series.timed]
    if spreads := repeat_spreads(series):
        yield phrase("discussion.repeats", spread=max(spreads.values()))
    if any(len(one.counted) == 1 for one in series):
        yield phrase("discussion.some_single" if spreads else "discussion.all_single")
    if unfair := sum(len(one.unfair) for one in experiments):
        yield phrase("discussion.warnings", n=unfair)
    if series and all(one.setting("device") == "cpu" for one in series):
        predicted = any(one.predictions for one in experiments)
        yield phrase("discussion.gpu_predicted" if predicted else "discussion.no_gpu")
        if script := next((one for one in series if one.spec.script), None):
            yield phrase("discussion.ask_advisor", id=script.lead.id)
    if any(one.spec.script and not one.spec.script.whole for one in series):
        yield phrase("discussion.brief")
    if len({one.machine for one in series}) > 1 and any(one.spec.device != "cpu" for one in series):
        yield phrase("discussion.hosts")
