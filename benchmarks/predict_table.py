"""How long `mlhw predict` takes for 400 rows of 100 models, from an empty cache. The target is 10 minutes.

python benchmarks/predict_table.py
"""

import csv
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from mlhw.workloads.zoo import timm_names

TARGET_S = 600
N_MODELS = 100
SETTINGS = (
    ("Tesla T4", 16, "fp32"),
    ("GeForce RTX 3090", 64, "amp_fp16"),
    ("GeForce RTX 4090", 48, "fp32"),
    ("H100 SXM5 80 GB", 256, "amp_bf16"),
)


def main() -> int:
    # No two from one family, so that few shapes are shared between traces.
    families = list({re.split(r"[^a-z]", name)[0]: name for name in reversed(timm_names())}.values())
    models = [families[n * len(families) // N_MODELS] for n in range(N_MODELS)]
    with tempfile.TemporaryDirectory() as folder:
        cases, output = Path(folder) / "cases.csv", Path(folder) / "predictions.csv"
        with cases.open("w", newline="") as file:
            rows = [(f"timm:{model}", *setting) for model in models for setting in SETTINGS]
            csv.writer(file).writerows([("model", "gpu", "batch_size", "precision"), *rows])
        started = time.perf_counter()
        command = [sys.executable, "-m", "mlhw", "predict", str(cases), "-o", str(output)]
        subprocess.run(command, check=True, env={**os.environ, "MLHW_HOME": folder})
        wall_s, used = time.perf_counter() - started, os.times()
        with output.open(newline="") as file:
            for note in {row["note"] for row in csv.DictReader(file) if not row["pred_step_ms"]}:
                print(note)
    cpu_s = used.children_user + used.children_system
    print(f"{len(rows)} rows of {len(set(models))} models: {wall_s:.0f} s, of which {cpu_s:.0f} s on a core.")
    return int(wall_s > TARGET_S)


if __name__ == "__main__":
    sys.exit(main())
