"""The analysis of a set of runs: its experiments, each with its comparisons, cautions, costs and sentences."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

from mlhw.analysis import ranking, verdict
from mlhw.analysis.bottleneck import Diagnosis, diagnose
from mlhw.analysis.costs import Costs, Datasheet, Target, costs, shared_target
from mlhw.analysis.experiments import experiments_of, ladders, may_share_job, pairs, title
from mlhw.analysis.labels import rung_title
from mlhw.analysis.language import Text, joined, phrase, sentence
from mlhw.analysis.likeness import qualified
from mlhw.analysis.pace import common_pace
from mlhw.analysis.parity import same_data
from mlhw.analysis.series import LOOP_SETTINGS, Series, differing, metrics_of
from mlhw.analysis.speedup import Contrast, PredictedSeries, contrast, warm_up_s
from mlhw.analysis.sweeps import Sweep, measured_sentences, predicted_sentences, sweeps
from mlhw.analysis.validity import Caution, cautions
from mlhw.results import Run

SheetFor = Callable[[Run], Datasheet]


@dataclass(frozen=True, eq=False)
class Experiment:
    """One job on several devices or settings."""

    title: Text
    series: tuple[Series, ...]
    contrasts: tuple[Contrast, ...]
    cautions: tuple[Caution, ...]
    target: Target | None
    costs: Mapping[Series, Costs]
    diagnoses: Mapping[Series, Diagnosis]
    predictions: tuple[PredictedSeries, ...] = ()
    unpredicted: tuple[str, ...] = ()  # why a GPU that was asked for has no prediction

    @property
    def target_accuracy(self) -> float | None:
        return self.target.score if self.target and self.target.metric == "accuracy" else None

    @cached_property
    def sweeps(self) -> list[Sweep]:
        return sweeps(self.series, [one for one in self.predictions if one.outrun_by is None])

    @cached_property
    def ladders(self) -> list[list[Series]]:
        return ladders([one for one in self.series if one.timed])

    @cached_property
    def main(self) -> Contrast | None:
        """The comparison that answers the question: between devices if there are several, like with like if it can."""
        known = [pair for pair in self.contrasts if pair.deciding]
        known = [pair for pair in known if pair.finished] or known
        if across := [pair for pair in known if not pair.candidate.classical and not pair.same_place]:
            across = [pair for pair in across if LOOP_SETTINGS.isdisjoint(differing(pair.sides))] or across
            across = [pair for pair in across if not (pair.has_script and pair.unlike)] or across
            baselines = [pair.baseline for pair in across]
            pace = common_pace(baselines)
            best = min(baselines, key=lambda one: pace.of(one) or one.training_s or 0)
            known = [pair for pair in across if pair.baseline is best]
        elif self.ladders:
            if from_bottom := [pair for pair in known if pair.baseline is self.ladders[0][0]]:
                return from_bottom[-1]
        elif self.classical:
            return self.classical
        return max(known, key=lambda pair: pair.speedup, default=self.contrasts[0] if self.contrasts else None)

    @cached_property
    def ranked(self) -> list[Series]:
        """Each device's best series, the fastest first. Empty unless that says more than the main comparison."""
        if self.main is None or self.main.candidate.classical or any(one.axis == "width" for one in self.sweeps):
            return []
        rivals = ranking.of_job(self.series, self.main.baseline)
        found = ranking.ranked(rivals)
        return found if len(found) > 1 and len(rivals) > 2 else []

    @property
    def at_best(self) -> list[Text]:
        """The sentence that ranks the devices."""
        if not (self.ranked and self.deciding):
            return []
        in_headline = self.deciding is self.main and not self.swept
        claim = ranking.in_words(self.ranked, self.deciding)
        return [sentence(qualified(claim, () if in_headline else self.deciding.unlike))]

    @cached_property
    def deciding(self) -> Contrast | None:
        """The comparison that advice follows: the two fastest devices, each at its best."""
        if not self.ranked:
            return self.main
        first, second = sorted(self.ranked[:2], key=self.series.index)
        made = next((pair for pair in self.contrasts if set(pair.sides) == {first, second}), None)
        return made or contrast(first, second, len(self.contrasts) + 1)

    @cached_property
    def classical(self) -> Contrast | None:
        """The contrast of the best classical model. The quickest is of no use if it learns nothing."""
        fitted = [pair for pair in self.contrasts if pair.deciding and pair.candidate.classical]
        fitted = [pair for pair in fitted if len(metrics_of(pair.sides)) < 2] or fitted
        # An accuracy is never ranked against an R².
        rivals = [pair for pair in fitted if pair.candidate.metric == fitted[0].candidate.metric]
        return max(rivals, key=lambda pair: _or_lowest(pair.candidate.score), default=None)

    @property
    def headline(self) -> Text:
        if self.swept:
            return self.swept[0]
        return verdict.headline(self.main) if self.main else verdict.alone(self.series[0])

    @property
    def _sweeps_to_describe(self) -> list[Sweep]:
        """The sweeps that get their own sentences. Two points on one curve read better as a comparison."""
        return [sweep for sweep in self.sweeps if len(self.series) > 2 or sweep.parallel]

    @cached_property
    def swept(self) -> list[Text]:
        """The sentences on what the sweeps measured."""
        return [text for sweep in self._sweeps_to_describe for text in measured_sentences(sweep)]

    @property
    def unfair(self) -> list[Caution]:
        return [caution for caution in self.cautions if caution.unfair]

    @property
    def support(self) -> list[Text]:
        """The few sentences that belong beside the headline."""
        texts = [*self.swept[1:], *self._off_the_curves]
        # First, or the headline's like-for-like winner would be taken for the best choice.
        if self.swept or self.deciding is not self.main or len(self.ranked) > 2:
            texts += self.at_best
        if self.main and not self.swept:
            texts += [*self.best_rung, *verdict.script_times(self.main), *verdict.both_speedups(self.main)]
            if self.main.stand_in:
                texts.append(phrase("evidence.stand_in", name=self.main.stand_in.label))
            texts += verdict.accuracy(self.main, brief=True) + self._why_it_lost(self.main)
        if self.classical and (self.swept or self.classical is not self.main):
            texts.append(verdict.headline(self.classical))
            texts += verdict.accuracy(self.classical, brief=True, with_guessing=bool(self.swept))
        return texts

    @property
    def _off_the_curves(self) -> list[Text]:
        """The main comparison of a sweep, if a side of it is an imported run that has no place on the axis."""
        drawn = {point.series for sweep in self.sweeps for curve in sweep.curves for point in curve.points}
        if self.swept and self.main and any(side.lead.source and side not in drawn for side in self.main.sides):
            return [verdict.headline(self.main)]
        return []

    def _why_it_lost(self, pair: Contrast) -> list[Text]:
        """A sentence on the slower side's bottleneck, if that is its input, or a job too small for its GPU."""
        loser = pair.other(pair.leader) if pair.leader else None
        if loser is None or loser not in self.diagnoses:
            return []
        cause = self.diagnoses[loser].bottleneck
        starved = cause == "overhead" and loser.spec.device != "cpu" and not pair.same_place
        return [phrase(f"why.brief_{cause}", name=loser.label)] if starved or cause == "input" else []

    @property
    def best_rung(self) -> list[Text]:
        """A sentence on the ladder's option that bought the most, if any clearly bought something."""
        steps = {step for rungs in self.ladders for step in pairwise(rungs)}
        gains = [pair for pair in self.contrasts if pair.sides in steps and pair.outcome == "faster"]
        if not gains:
            return []
        best = max(reversed(gains), key=lambda pair: pair.speedup)  # the higher rung wins a tie
        return [phrase("evidence.best_rung", rung=rung_title(best.candidate.spec.options), ratio=best.speedup)]

    @property
    def predicted(self) -> list[Text]:
        """The sentences on a sweep's predicted curves, or else one for each predicted GPU."""
        curves = [text for sweep in self._sweeps_to_describe for text in predicted_sentences(sweep)]
        return curves + [verdict.predicted(one) for one in self.beside if not curves or not one.fits]

    @property
    def better_loop(self) -> list[Text]:
        """The sentence that sets a better loop beside the predicted GPUs, as a choice of its own."""
        return verdict.better_loop(self.beside)

    @property
    def beside(self) -> list[PredictedSeries]:
        """The predictions to show beside the measurements: for each GPU, the fastest series' job in each loop."""
        slowest_first = sorted(self.predictions, key=lambda prediction: -(prediction.measured.epoch_s or 0))
        fastest = {(one.gpu, one.measured.spec.preset): one for one in slowest_first}
        return sorted(fastest.values(), key=lambda one: (one.turn, one.outrun_by is not None))

    @property
    def explained(self) -> dict[Series, Diagnosis]:
        """The diagnoses worth a paragraph: along a long sweep or ladder, those at its ends."""
        found = list(self.diagnoses.items())
        return dict(found if len(found) <= 4 else [found[0], found[-1]])

    @property
    def advice(self) -> Text | None:
        """What to do. None if the data differs, or for a sweep, whose own sentences are the answer."""
        pair = self.deciding
        if pair is None or self.swept or not same_data(*pair.sides):
            return None
        text = verdict.advice(pair)
        spoilt = any(one.unfair and one.code not in ("accuracy", "namesake") for one in cautions(pair.sides, [pair]))
        if text and (behind := self._untuned_loser(pair)):
            text = phrase("advice.untuned", advice=text, name=behind.label)
        return phrase("advice.with_care", advice=text) if text and spoilt else text

    def _untuned_loser(self, pair: Contrast) -> Series | None:
        """The slower device, if it ran only the textbook loop, so that its best is not known."""
        if pair.leader is None or pair.same_place or pair.leader.classical:
            return None
        loser = pair.other(pair.leader)
        presets = {one.setting("preset") for one in self.series if one.place == loser.place and one.finished}
        return loser if presets == {"reference"} and not loser.spec.options else None

    def figures_of(self, series: Series) -> dict[str, Any]:
        """One series' figures as plain values, under the names that they have in JSON and in CSV."""
        costs, why = self.costs[series], self.diagnoses.get(series)
        steps = {
            "step_s": series.step_s,
            "samples_per_step": series.setting("batch_size"),
            "scaled_epoch_s": series.scaled_epoch_s,
        }
        return {
            "first_epoch_s": series.first_s,
            "steady_epoch_s": series.steady_s,
            "mean_epoch_s": series.mean_s,
            "training_s": series.training_s,
            "warm_up_s": warm_up_s(series),
            "best_accuracy": series.accuracy,
            "samples_per_s": costs.samples_per_s,
            "target_accuracy": self.target_accuracy,
            "time_to_target_s": costs.to_target_s,
            "energy_j": costs.energy.joules if costs.energy else None,
            "energy_provenance": costs.energy.how if costs.energy else None,
            "rent_usd": costs.rent_usd,
            "bottleneck": why.bottleneck if why and why.finding else None,
            **(steps if series.spec.script else {}),
            "metric": series.metric,
            "best_score": series.score,
            "baseline_accuracy": series.baseline_accuracy,
            "target_score": self.target.score if self.target and self.target.metric == series.metric else None,
        }


def _or_lowest(score: float | None) -> float:
    return -math.inf if score is None else score


@dataclass(frozen=True)
class Findings:
    experiments: tuple[Experiment, ...]
    benchmarks: tuple[Run, ...]  # runs that have readings in place of epochs
    gaps: tuple[Text, ...] = ()  # on the runs that were deleted from a saved comparison

    @property
    def runs(self) -> list[Run]:
        return [*(run for one in self.experiments for series in one.series for run in series.runs), *self.benchmarks]


def analyse(
    runs: Sequence[Run],
    *,
    planned: bool = False,
    baseline: str | None = None,
    led_by: str | None = None,
    target_accuracy: float | None = None,
    sheet_for: SheetFor = lambda _: Datasheet(),
) -> Findings:
    """Sort runs into experiments and analyse each. `planned` runs come from a study's grid.

    `baseline` is the id of a run whose series is compared with every other. `led_by` does the same, unless that series
    would come first anyway, in which case like is still compared with like.
    """
    found = []
    for series in experiments_of([run for run in runs if run.spec.task == "train"], planned=planned):
        by_run = {run.id: one for one in (series if baseline else series[1:]) for run in one.runs}
        chosen = by_run.get(baseline or led_by or "")
        compared = [(chosen, one) for one in series if one is not chosen] if chosen else pairs(series)
        found.append(experiment(series, compared, target_accuracy, sheet_for))
    return Findings(tuple(_with_strays_named(found)), tuple(run for run in runs if run.spec.task != "train"))


def _with_strays_named(experiments: Sequence[Experiment]) -> Iterator[Experiment]:
    """Warn of imported series that could belong to several experiments, and so joined none."""
    for one in experiments:
        homes = [
            other.title for other in experiments if other is not one and may_share_job(one.series[0], other.series[0])
        ]
        if len(homes) > 1 and all(series.lead.source for series in one.series):
            text = phrase("warning.stray", name=one.series[0].label, jobs=joined(homes, "semicolon"))
            yield replace(one, cautions=(Caution("stray", text), *one.cautions))
        else:
            yield one


def experiment(
    series: Sequence[Series],
    compared: Sequence[tuple[Series, Series]],
    target_accuracy: float | None = None,
    sheet_for: SheetFor = lambda _: Datasheet(),
) -> Experiment:
    contrasts = tuple(contrast(first, second, len(compared)) for first, second in compared)
    target = None
    if target_accuracy is not None and metrics_of(series) != ["r2"]:
        target = Target("accuracy", target_accuracy)
    elif all(same_data(series[0], one) for one in series):
        target = shared_target(series)
    sheets = {one: sheet_for(one.lead) for one in series}
    diagnoses = {one: diagnose(one, sheets[one]) for one in series if one.timed}
    return Experiment(
        title=title(series),
        series=tuple(series),
        contrasts=contrasts,
        cautions=tuple(cautions(series, contrasts)),
        target=target,
        costs={one: costs(one, sheets[one], target) for one in series},
        diagnoses={one: why for one, why in diagnoses.items() if why},
    )
