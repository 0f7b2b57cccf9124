"""The confidence interval of a ratio of times: Welch's method on the logarithms of fresh-process repeats."""

import math
from collections.abc import Sequence
from statistics import fmean, variance

CONFIDENCE = 0.95


def ratio_interval(baseline: Sequence[float], candidate: Sequence[float], tests: int = 1) -> tuple[float, float] | None:
    """The 95% interval of baseline time ÷ candidate time. A side with one repeat gives none.

    `tests` is how many ratios are read together. Each is widened (Bonferroni) so that all hold at once, or the best
    of eight equal series would often look like a winner.
    """
    if min(len(baseline), len(candidate)) < 2:
        return None
    from scipy.special import stdtrit  # a tenth of the import time of scipy.stats

    logs = [[math.log(seconds) for seconds in side] for side in (baseline, candidate)]
    counts = [len(side) for side in logs]
    variances = [variance(side) for side in logs]
    quantile = 1 - (1 - CONFIDENCE) / (2 * tests)
    shares = [spread / count for spread, count in zip(variances, counts, strict=True)]
    half_width = 0.0
    if total := sum(shares):
        freedom = 1 / sum((share / total) ** 2 / (count - 1) for share, count in zip(shares, counts, strict=True))
        welch = stdtrit(freedom, quantile) * math.sqrt(total)
        # With 2 repeats against 10, Welch alone trusts a lucky pair and names twice as many false winners as it may.
        # Student's interval is a floor against that. With equal repeats it is never the wider one.
        pooled = sum(spread * (count - 1) for spread, count in zip(variances, counts, strict=True)) / (sum(counts) - 2)
        student = stdtrit(sum(counts) - 2, quantile) * math.sqrt(pooled * sum(1 / count for count in counts))
        half_width = min(float(max(welch, student)), 50)  # e**50 already means "anything", and cannot overflow
    centre = fmean(logs[0]) - fmean(logs[1])
    return math.exp(centre - half_width), math.exp(centre + half_width)
