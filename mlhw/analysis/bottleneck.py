"""Why a run is as fast as it is: the largest part of a step, how much of the device it uses, and the remedy."""

import math
from dataclasses import dataclass
from typing import Literal

from mlhw.analysis.costs import Datasheet
from mlhw.analysis.language import Text, phrase
from mlhw.analysis.scripts import remedies
from mlhw.analysis.series import Series, mean_breakdown
from mlhw.results import Run

Bottleneck = Literal["input", "transfer", "optimizer", "overhead", "kernels", "compute", "model", "other", "unprofiled"]

# Well-tuned training seldom passes half of the peak, so a quarter is already a device at work.
BUSY_SHARE_OF_PEAK = 0.25
IDLE_SHARE_OF_PEAK = 0.05
# A step that the device could finish in less than this is outweighed by launching it: eager PyTorch spends some
# microseconds on each of a step's dozens to hundreds of operations.
SMALL_STEP_S = 0.5e-3
NOTABLE_SHARE = 0.2


@dataclass(frozen=True)
class Diagnosis:
    bottleneck: Bottleneck
    finding: Text | None  # None without a profiled pass
    remedy: Text | None
    use: Text | None  # achieved FLOP/s against the peak, as a sentence
    flops_per_s: float | None
    share_of_peak: float | None

    @property
    def sentences(self) -> list[Text]:
        return [text for text in (self.finding, self.use, self.remedy) if text]


def diagnose(runs: Run | Series, sheet: Datasheet | None = None) -> Diagnosis | None:
    """Find what limits a run's speed. None if neither a profiled pass nor the amount of arithmetic is known."""
    series = runs if isinstance(runs, Series) else Series((runs,))
    if series.spec.script:
        return _of_script(series)
    sheet = sheet or Datasheet()
    setup, data = series.lead.setup, series.data
    counted = setup.flops_per_sample * data.n_train if setup and setup.flops_per_sample and data else None
    flops = counted or sheet.assumed_flops_per_epoch
    rate = flops / series.epoch_s if flops and series.epoch_s else None
    # The best of the repeats: a peak that was measured at a bad moment would flatter the run.
    measured_peak = max(series.values(lambda run: run.setup.peak_flops_per_s if run.setup else None), default=None)
    peak = sheet.peak_flops_per_s or measured_peak
    skips_zeros = series.used_options.get("skip_zeros") is True
    # A run that passes its peak, with nothing skipped, shows only that the peak was measured at a bad moment.
    share = min(1.0, rate / peak) if rate and peak and (skips_zeros or rate <= peak) else None
    use = None
    if share:
        key = "why.use_datasheet" if sheet.peak_flops_per_s else "why.use_measured"
        use = phrase(key if counted else "why.use_assumed", rate=rate, share=share, peak=peak)
    elif rate and counted:
        use = phrase("why.rate", rate=rate)
    if use and skips_zeros:
        use = phrase("why.nominal", use=use)

    shares = step_shares(series)
    if not shares:
        idle = share is not None and share < IDLE_SHARE_OF_PEAK and series.spec.device != "cpu"
        remedy = phrase("remedy.unprofiled") if idle else None
        return Diagnosis("unprofiled", None, remedy, use, rate, share) if use else None
    largest = bottleneck = max(shares, key=lambda part: shares[part])
    if largest == "model" and share and flops and peak:
        if share / shares["model"] >= BUSY_SHARE_OF_PEAK:
            bottleneck = "compute"
        else:
            bottleneck = "overhead" if flops / _steps_an_epoch(series) / peak < SMALL_STEP_S else "kernels"
    finding: Text = phrase(f"why.{bottleneck}", share=shares[largest])
    if largest != "input" and shares["input"] >= NOTABLE_SHARE:
        finding = phrase("why.also_input", finding=finding, share=shares["input"])
    return Diagnosis(bottleneck, finding, _remedy(bottleneck, series), use, rate, share)


def _steps_an_epoch(series: Series) -> int:
    return math.ceil(series.data.n_train / series.spec.batch_size) if series.data else 1


def _of_script(series: Series) -> Diagnosis | None:
    """A script's largest part, and the next if that is notable. Its arithmetic is not counted."""
    shares = step_shares(series)
    if not shares:
        return None
    largest, second, *_ = sorted(shares, key=lambda part: -shares[part])
    finding, parts = phrase(f"why.{largest}", share=shares[largest]), [largest]
    if shares[second] >= NOTABLE_SHARE:
        finding = phrase(f"why.also_{second}", finding=finding, share=shares[second])
        # A faster model would mostly wait for whatever outweighs it.
        if second != "model":
            parts.append(second)
    return Diagnosis(largest, finding, remedies.remedy(series.lead, parts), None, None, None)


def step_shares(series: Series) -> dict[Bottleneck, float]:
    """Each part's share of a step. Empty without a profiled pass."""
    parts = mean_breakdown(series.timed or series.runs)
    total_s = sum(parts.values())
    if total_s <= 0:
        return {}
    return {
        "input": parts["input_s"] / total_s,
        "transfer": parts["transfer_s"] / total_s,
        "model": (parts["forward_s"] + parts["backward_s"]) / total_s,
        "optimizer": parts["optimizer_s"] / total_s,
        "other": parts["other_s"] / total_s,
    }


def _remedy(bottleneck: Bottleneck, series: Series) -> Text:
    """What to try against a bottleneck, which is never something that the run already does."""
    spec = series.spec
    textbook = spec.preset == "reference"
    on_cpu = spec.device == "cpu"

    def has(option: str) -> bool:
        return bool(series.used_options.get(option, not textbook))

    if bottleneck in ("input", "transfer"):
        if series.data and series.data.streamed:
            return phrase("remedy.streamed" if has("prefetch") else "remedy.prefetch")
        return phrase("remedy.larger_batch" if has("resident") else f"remedy.{bottleneck}")
    if bottleneck == "optimizer":
        return phrase("remedy.larger_batch" if has("fused_optimizer") else "remedy.optimizer")
    if textbook and not spec.options:
        return phrase("remedy.tuned")
    if bottleneck == "overhead":
        return phrase("remedy.small_on_cpu" if on_cpu else "remedy.small_on_gpu")
    if on_cpu and series.epoch_s and series.epoch_s / _steps_an_epoch(series) < SMALL_STEP_S:
        return phrase("remedy.short_on_cpu")
    mixed = spec.precision not in ("fp32", "tf32")
    if on_cpu:
        return phrase("remedy.more_cores" if mixed else "remedy.more_compute")
    return phrase("remedy.faster_gpu" if mixed else "remedy.mixed_precision")
