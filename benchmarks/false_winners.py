"""How often equal series get a winner, by simulation: python benchmarks/false_winners.py

Times are drawn with 8% log-normal noise, so nothing here depends on the machine. The limit is 5%.
"""

import numpy as np

from mlhw.analysis.speedup import ratio_interval

TRIALS = 20_000
CASES = {
    "2 repeats against 2": (2, 2),
    "3 against 3": (3, 3),
    "5 against 5": (5, 5),
    "2 against 10": (2, 10),
    "3 against five other series of 3": (3,) * 6,
}


def any_winner(random: np.random.Generator, repeats: tuple[int, ...]) -> bool:
    baseline, *others = (random.lognormal(0, 0.08, count).tolist() for count in repeats)
    intervals = (ratio_interval(baseline, other, len(others)) for other in others)
    return any(interval and not interval[0] <= 1 <= interval[1] for interval in intervals)


if __name__ == "__main__":
    generator = np.random.default_rng(0)
    for case, counts in CASES.items():
        print(f"{case:36}{sum(any_winner(generator, counts) for _ in range(TRIALS)) / TRIALS:.1%}")
