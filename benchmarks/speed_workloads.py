"""The jobs that speed.py times, and the turn-taking that each contender's process follows."""

import json
import math
import os
import sys
import time
from statistics import median
from typing import NamedTuple

import numpy as np

from mlhw import datasets

BATCH_SIZE = 64
LEARNING_RATE = 1e-3


class Workload(NamedTuple):
    title: str
    model: str
    dataset: str
    n_train: int  # an "epoch" here is a pass over this many rows
    epochs_per_round: int
    rounds: int
    target: tuple[float, str]  # tuned must reach this multiple of that contender's speed

    @property
    def n_steps(self) -> int:
        return math.ceil(self.n_train / BATCH_SIZE)


_NEAR_THE_LIMIT = (0.65, "limit")
WORKLOADS = {
    "mlp": Workload("MLP on Digits", "mlp", "digits", 1347, 11, 15, (1.0, "jax")),
    "smallcnn": Workload("SmallCNN on MNIST", "smallcnn", "mnist", 32 * BATCH_SIZE, 1, 4, (4.5, "textbook")),
    "resnet18": Workload(
        "ResNet-18 on 32×32 images", "torchvision:resnet18", "mnist", 3 * BATCH_SIZE, 1, 5, _NEAR_THE_LIMIT
    ),
    "transformer": Workload(
        "The small transformer on tokens", "transformer", "tokens", 5 * BATCH_SIZE, 1, 5, _NEAR_THE_LIMIT
    ),
}


def load(workload: Workload) -> datasets.Loaded:
    data = datasets.load(workload.dataset, seed=0)
    x, y = data.train.x[: workload.n_train].copy(), data.train.y[: workload.n_train].copy()
    if "resnet" in workload.model:  # MNIST in the shape of CIFAR-10, which spares a second download
        x = np.pad(x, ((0, 0), (0, 0), (2, 2), (2, 2))).repeat(3, axis=1)
    split = datasets.Split(x, y)
    info = data.info.but(n_train=len(y), n_test=len(y), input_shape=x.shape[1:])
    channels = x.shape[1] if x.dtype == np.uint8 else 1
    return datasets.Loaded(info, split, split, data.mean * channels, data.std * channels)


class Turns:
    """Call `begin` and `end` around each epoch. `begin` waits for this process's turn, and exits after the last."""

    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self._epochs: list[tuple[float, float | None]] = []
        self._started = 0.0
        self._answers = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)  # whatever a library prints must not be taken for an answer

    def begin(self) -> None:
        if not self._epochs and not sys.stdin.readline():
            os._exit(0)
        self._started = time.perf_counter()

    def end(self, loss: float | None, seconds: float | None = None) -> None:
        self._epochs.append((seconds or time.perf_counter() - self._started, loss))
        if len(self._epochs) == self._workload.epochs_per_round:
            step_s = median(seconds for seconds, _ in self._epochs) / self._workload.n_steps
            print(json.dumps({"step_s": step_s, "loss": self._epochs[0][1]}), file=self._answers, flush=True)
            self._epochs.clear()
