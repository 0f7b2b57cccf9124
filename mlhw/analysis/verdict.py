"""A contrast in words. Each sentence is chosen by the figures, so a different result reads differently."""

from collections.abc import Sequence

from mlhw.analysis.language import Text, phrase, quantity, sentence, spaced
from mlhw.analysis.likeness import qualified
from mlhw.analysis.parity import SAME_SCORE
from mlhw.analysis.scores.guessing import for_metric
from mlhw.analysis.series import Series
from mlhw.analysis.speedup import Contrast, PredictedSeries, Ratio, contrast, warm_up_s

# A warm-up below this share of all training is not worth a sentence.
NOTABLE_WARM_UP = 0.05
# Steady and overall speed-ups that differ by more than this tell different stories.
APART = 1.15


def headline(pair: Contrast) -> Text:
    """The answer in one sentence."""
    if pair.deciding is None:
        if pair.has_script and all(side.timed for side in pair.sides):
            return phrase("verdict.incomparable", **pair.names)
        return no_result(pair.candidate if pair.baseline.timed else pair.baseline)
    names, slower = pair.names, pair.outcome == "slower"
    claim: Text = phrase(f"verdict.{pair.outcome}", **names, ratio=1 / pair.speedup if slower else pair.speedup)
    if pair.interval:
        low, high = sorted(1 / end if slower else end for end in pair.interval)
        key = "verdict.interval" if pair.leader else "verdict.unclear_interval"
        if pair.too_noisy:
            key = "verdict.noisy"
        claim = phrase(key, claim=claim, **names, ratio=pair.speedup, low=low, high=high)
    if pair.has_script and pair.pace.unit != "step":
        claim = phrase(f"verdict.by_{pair.pace.unit}", claim=claim)
    if pair.leader and not pair.repaid:
        key = "verdict.unrepaid_baseline" if slower else "verdict.unrepaid"
        claim = phrase(key, claim=claim, **names, epoch=pair.break_even_epoch, epochs=pair.leader.spec.epochs)
    claim = qualified(claim, pair.unlike)
    if not pair.finished:
        running = any(run.active for side in pair.sides for run in side.timed)
        return phrase("verdict.so_far" if running else "verdict.provisional", claim=claim)
    if pair.interval:
        return sentence(claim)
    if pair.same_spec:
        return phrase("verdict.same_spec", claim=claim)
    published = any(side.provenance == "published" for side in pair.sides)
    return phrase("verdict.published" if published else "verdict.single", claim=claim)


def no_result(series: Series) -> Text:
    if any(run.active for run in series.runs):
        return phrase(series.worded("verdict.waiting"), name=series.label)
    diverged = any(run.status == "diverged" for run in series.runs)
    return phrase("verdict.diverged" if diverged else series.worded("verdict.no_epochs"), name=series.label)


def alone(series: Series) -> Text:
    """The headline for a series that has nothing to be compared with."""
    if not series.timed:
        return no_result(series)
    key = "verdict.alone_fit" if series.classical else series.worded("verdict.alone")
    return phrase(key, name=series.label, time=series.step_s or series.epoch_s or series.training_s)


def ratio_text(ratio: Ratio | None, key: str = "number.with_range") -> Text:
    """A ratio with its interval: "1.76× (1.70× to 1.82×)"."""
    if ratio is None or ratio.interval is None:
        return quantity(ratio.value if ratio else None, "times")
    low, high = (quantity(end, "times") for end in ratio.interval)
    return phrase(key, value=quantity(ratio.value, "times"), low=low, high=high)


def both_speedups(pair: Contrast) -> list[Text]:
    """A sentence with the steady and the overall speed-up, if the headline's one would mislead about the other."""
    if not (pair.steady and pair.overall):
        return []
    apart = not 1 / APART < pair.steady.value / pair.overall.value < APART
    text = phrase("evidence.both", steady=pair.steady.value, overall=pair.overall.value)
    return [text] if apart or pair.outcome == "slower" else []


def speed(pair: Contrast) -> list[Text]:
    """A sentence for each speed-up, with the times that it comes from."""
    base, other = pair.sides
    texts: list[Text] = []
    if pair.has_script:
        texts += script_times(pair)
    elif pair.steady:
        texts.append(phrase("evidence.steady", ratio=ratio_text(pair.steady), after=other.epoch_s, before=base.epoch_s))
    if pair.stand_in:
        texts.append(phrase("evidence.stand_in", name=pair.stand_in.label))
    if pair.overall and (base.classical or other.classical):
        times = {"after": other.training_s, "before": base.training_s}
        texts.append(phrase("evidence.total", ratio=ratio_text(pair.overall), **times))
    elif pair.overall:
        lacks_first = any(side.lead.epochs and side.lead.epochs[0].epoch > 1 for side in pair.sides)
        key = "evidence.overall_as_logged" if lacks_first else "evidence.overall"
        texts.append(phrase(key, ratio=ratio_text(pair.overall), after=other.mean_s, before=base.mean_s))
        if pair.steady is None:
            summarised = base.lead.summary or other.lead.summary
            texts.append(phrase("evidence.no_steady_given" if summarised else "evidence.one_epoch"))
    if pair.whole_run:
        texts.append(phrase(base.worded("evidence.whole_run"), ratio=ratio_text(pair.whole_run)))
    return texts


def script_times(pair: Contrast) -> list[Text]:
    """Sentences with the times that a script's speed-up comes from, and with the epochs that its steps come to."""
    if not (pair.has_script and pair.steady):
        return []
    base, other = pair.sides
    pace = pair.pace
    texts: list[Text] = [phrase(f"evidence.by_{pace.unit}", after=pace.of(other), before=pace.of(base))]
    if base.scaled_epoch_s and other.scaled_epoch_s and pace.unit != "scaled_epoch":
        texts.append(phrase("evidence.scaled", after=other.scaled_epoch_s, before=base.scaled_epoch_s))
    return texts


def warm_up(pair: Contrast) -> list[Text]:
    """Sentences on what each side pays once, and on when the faster one has made up for it."""
    if pair.has_script:
        return []
    costs = {side: warm_up_s(side) for side in pair.sides}
    notable = [side for side, cost in costs.items() if cost and cost > NOTABLE_WARM_UP * (side.training_s or 0)]
    texts: list[Text] = []
    for side in notable:
        texts.append(phrase("evidence.warm_up", name=side.label, cost=costs[side], steady=side.steady_s))
    if not notable and None not in costs.values():
        texts.append(phrase("evidence.no_warm_up", share=NOTABLE_WARM_UP))
    leader, epoch = pair.leader, pair.break_even_epoch
    if epoch and notable and pair.without_set_up:
        texts.append(phrase("evidence.no_set_up", name=pair.without_set_up.label))
    if leader and epoch == 1 and leader in notable:
        texts.append(phrase("evidence.ahead_at_once", name=leader.label))
    elif leader and epoch and epoch > 1:
        key = "evidence.repaid" if pair.repaid else "evidence.unrepaid"
        texts.append(phrase(key, name=leader.label, epoch=epoch, epochs=leader.spec.epochs))
    elif leader and pair.steady and pair.other(leader) in notable:
        texts.append(phrase("evidence.never_repaid", name=pair.other(leader).label))
    return texts


def accuracy(pair: Contrast, *, brief: bool = False, with_guessing: bool = True) -> list[Text]:
    """A sentence on whether the two learnt equally well, by accuracy or by R², if that is known."""
    parity = pair.parity
    if parity is None:
        return []
    gap = abs(parity.difference)
    figures = {"before": parity.baseline, "after": parity.candidate, "gap": gap, "allowed": parity.allowed}
    if parity.agrees is None:
        key = "accuracy.noisy"
    elif gap < SAME_SCORE:
        key = "accuracy.same"
    elif brief and (not parity.agrees or gap < 0.01):
        key = "accuracy.agrees" if parity.agrees else "accuracy.differs"
    else:
        key = "accuracy.within" if parity.agrees else "accuracy.beyond"
    yardstick = phrase(for_metric(f"accuracy.{parity.basis}", parity.metric), allowed=parity.allowed)
    text = phrase(for_metric(key, parity.metric), **pair.names, **figures, yardstick=yardstick)
    guess = pair.baseline.baseline_accuracy or pair.candidate.baseline_accuracy
    return [spaced([text, phrase("guessing.gives", guess=guess)]) if guess and with_guessing else text]


def evidence(pair: Contrast) -> list[Text]:
    return speed(pair) + warm_up(pair) + accuracy(pair)


def predicted(one: PredictedSeries) -> Text:
    """A sentence that compares a catalogue GPU with the series whose job it would run."""
    if not one.fits:
        return phrase("prediction.no_fit_loop" if one.loop else "prediction.no_fit", gpu=one.gpu, loop=one.loop)
    time = {"epoch": one.epoch.seconds, "low": one.epoch.low_s, "high": one.epoch.high_s}
    outcome = phrase(f"prediction.{one.outcome}", name=one.measured.label, ratio=max(one.speedup, 1 / one.speedup))
    if one.outrun_by:
        claim = phrase("prediction.other_loop", gpu=one.gpu, loop=one.loop, **time, outcome=outcome)
        return sentence(qualified(claim, one.unlike))
    loop = phrase("prediction.replayed" if one.replayed else "prediction.eager")
    claim = phrase("prediction.takes", gpu=one.gpu, loop=loop, **time, outcome=outcome)
    return sentence(qualified(phrase(f"prediction.so_{one.outcome}", claim=claim, saved=one.saved_s), one.unlike))


def better_loop(predictions: Sequence[PredictedSeries]) -> list[Text]:
    """A sentence on the measured device with a better loop, which is a choice beside any GPU."""
    for one in predictions:
        if one.outrun_by and (pair := contrast(one.measured, one.outrun_by)).outcome == "faster":
            return [phrase("prediction.better_loop", **pair.names, ratio=pair.speedup, time=pair.candidate.epoch_s)]
    plain = all(one.measured.spec.preset == "reference" and not one.measured.spec.options for one in predictions)
    return [phrase("prediction.untried_loop", name=predictions[0].measured.label)] if predictions and plain else []


def advice(pair: Contrast) -> Text | None:
    """What to do, if the figures allow saying it."""
    if pair.outcome == "unknown" or not pair.finished or pair.same_spec:
        return None
    if pair.too_noisy:
        return phrase("advice.noisy")
    if pair.leader is None:
        return phrase("advice.either", **pair.names)
    fast, slow = pair.leader, pair.other(pair.leader)
    names = {"fast": fast.label, "slow": slow.label}
    if pair.parity and pair.parity.differs and (fast.score or 0) < (slow.score or 0):
        return phrase("advice.trade_off", **names)
    if not pair.repaid:
        return phrase("advice.longer_jobs", **names, epoch=pair.break_even_epoch)
    if pair.reversed_in_all and pair.whole_run:
        return phrase("advice.whole_run", **names, ratio=max(pair.whole_run.value, 1 / pair.whole_run.value))
    if pair.parity and pair.parity.agrees is None:
        return phrase(for_metric("advice.noisy_accuracy", fast.metric), **names)
    if fast.classical and not slow.classical and pair.parity:
        return phrase(for_metric("advice.classical", fast.metric), **names)
    if pair.parity:
        return phrase(for_metric("advice.use" if pair.winner else "advice.likely", fast.metric), **names)
    if "r2" in (fast.metric, slow.metric) and not fast.spec.script:
        return phrase("advice.unchecked_r2", **names)
    return phrase(fast.worded("advice.unchecked"), **names)
