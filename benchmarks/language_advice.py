"""How long the advisor takes to answer for a shipped language model on the whole catalogue. The target is 1 s.

Each question is asked in a fresh process, so no prediction is cached. Imports and opening the database are timed
apart: a dashboard pays for them once. A question is asked of no GPU in particular, and of a small card of one's own,
for which the advisor must search for what fits.

    python benchmarks/language_advice.py [MODEL ...]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import product

TARGET_S = 1.0
MODELS = (
    "SmolLM2 135M",
    "Llama 3.1 8B",
    "Llama 3.3 70B",
    "Gemma 3 27B",
    "Mixtral 8x7B",
    "Qwen3 30B-A3B",
    "gpt-oss 120B",
)
OWN_CARD = {"gpu": "RTX 3060 12 GB", "owned": True}
QUESTIONS: dict[str, dict[str, object]] = {
    "fine-tune": {},
    "fine-tune, own card": OWN_CARD,
    "run": {"inference": True},
    "run, own card": {"inference": True, **OWN_CARD},
}


def time_one(model: str, asked: str) -> None:
    started = time.perf_counter()
    from mlhw.advisor.question import Question
    from mlhw.lab.estimates import advice
    from mlhw.lab.runs import history

    history.list_runs(limit=1)
    marks = [started, time.perf_counter()]
    for seq_len in (1024, 2048):
        found = advice.answer(Question.parse({"model": model, "seq_len": seq_len, **QUESTIONS[asked]}), measure=False)
        marks.append(time.perf_counter())
    gpus = found.running.gpus if found.running else found.gpus
    print(json.dumps([len(gpus), *(marks[n + 1] - marks[n] for n in range(3))]))


def main(models: list[str]) -> int:
    slowest_s = 0.0
    print(f"{'model':22}{'question':21}{'GPUs':>5}{'start-up':>10}{'first':>8}{'another length':>16}")
    with tempfile.TemporaryDirectory() as home:
        for model, asked in product(models or MODELS, QUESTIONS):
            command = [sys.executable, __file__, "--one", model, asked]
            output = subprocess.check_output(command, env={**os.environ, "MLHW_HOME": home})
            gpus, start_s, first_s, next_s = json.loads(output)
            print(f"{model:22}{asked:21}{gpus:5}{start_s:9.2f}s{first_s:7.2f}s{next_s:15.2f}s")
            slowest_s = max(slowest_s, first_s, next_s)
    print(f"Slowest answer: {slowest_s:.2f} s, against a target of {TARGET_S:g} s.")
    return int(slowest_s > TARGET_S)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        time_one(*sys.argv[2:4])
    else:
        sys.exit(main(sys.argv[1:]))
