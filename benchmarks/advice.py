"""How long the advisor takes to answer for the whole catalogue. The target is 0.5 s for a shipped model.

Each model is asked about in a fresh process, so no prediction is cached. Imports and opening the database are timed
apart: a dashboard pays for them once.

    python benchmarks/advice.py [MODEL ...]
"""

import json
import os
import subprocess
import sys
import tempfile
import time

TARGET_S = 0.5


def time_one(model: str) -> None:
    started = time.perf_counter()
    from mlhw.advisor.question import Question
    from mlhw.lab.estimates import advice
    from mlhw.lab.runs import history

    history.list_runs(limit=1)
    marks = [started, time.perf_counter()]
    for batch_size in (32, 48):
        found = advice.answer(Question(model=model, batch_size=batch_size, budget=2000), measure=False)
        marks.append(time.perf_counter())
    print(json.dumps([len(found.gpus), *(marks[n + 1] - marks[n] for n in range(3))]))


def main(models: list[str]) -> int:
    from mlhw.workloads.registry import PUBLISHED_MODELS

    slowest_s = 0.0
    print(f"{'model':34}{'GPUs':>5}{'start-up':>10}{'first':>8}{'another batch':>15}")
    with tempfile.TemporaryDirectory() as home:
        for model in models or [model.name for model in PUBLISHED_MODELS]:
            command = [sys.executable, __file__, "--one", model]
            output = subprocess.check_output(command, env={**os.environ, "MLHW_HOME": home})
            gpus, start_s, first_s, next_s = json.loads(output)
            print(f"{model:34}{gpus:5}{start_s:9.2f}s{first_s:7.2f}s{next_s:14.2f}s")
            slowest_s = max(slowest_s, first_s, next_s)
    print(f"Slowest answer: {slowest_s:.2f} s, against a target of {TARGET_S} s.")
    return int(slowest_s > TARGET_S)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        time_one(sys.argv[2])
    else:
        sys.exit(main(sys.argv[1:]))
