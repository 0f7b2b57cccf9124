"""One contender of speed.py, in a process of its own."""

import logging
import os
import sys
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset, TensorDataset

from benchmarks.speed_workloads import BATCH_SIZE, LEARNING_RATE, WORKLOADS, Turns, Workload, load
from mlhw import datasets, paths
from mlhw.engine import models
from mlhw.machine.allotment import default_threads
from mlhw.spec import RunSpec
from mlhw.workloads.loop_options import OPTIONS


class Images(Dataset[tuple[torch.Tensor, int]]):
    """What torchvision's MNIST and CIFAR10 classes do for each sample."""

    def __init__(self, data: datasets.Loaded) -> None:
        from PIL import Image
        from torchvision import transforms

        x = data.train.x
        self.images = x[:, 0] if x.shape[1] == 1 else np.ascontiguousarray(x.transpose(0, 2, 3, 1))
        self.labels = data.train.y.tolist()
        self.to_image = Image.fromarray
        self.transform = transforms.Compose([transforms.ToTensor(), transforms.Normalize(data.mean, data.std)])

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return self.transform(self.to_image(self.images[index])), self.labels[index]


class Shuffled:
    """As shuffle=True, but in the order that mlhw draws from seed 0, so that losses can be compared."""

    def __init__(self, n_rows: int) -> None:
        self.n_rows = n_rows
        self.generator = torch.Generator().manual_seed(0)

    def __len__(self) -> int:
        return self.n_rows

    def __iter__(self) -> Iterator[int]:
        yield from torch.randperm(self.n_rows, generator=self.generator).tolist()


def make_loader(data: datasets.Loaded) -> DataLoader[Any]:
    x, y = data.train
    samples: Dataset[Any] = Images(data) if x.dtype == np.uint8 else TensorDataset(torch.tensor(x), torch.tensor(y))
    return DataLoader(samples, BATCH_SIZE, sampler=Shuffled(len(y)))


def make_model(workload: Workload, data: datasets.Loaded) -> nn.Module:
    torch.manual_seed(0)
    return models.build(workload.model, data.info.input_shape, len(data.info.classes))


def textbook(workload: Workload, data: datasets.Loaded, turns: Turns, *, compiled: bool = False) -> None:
    model: Any = make_model(workload, data)
    model = torch.compile(model) if compiled else model
    loader = make_loader(data)
    optimizer = torch.optim.Adam(model.parameters(), lr=LEARNING_RATE)
    while True:
        turns.begin()
        total = 0.0
        for x, y in loader:
            x, y = x.to("cpu"), y.to("cpu")
            optimizer.zero_grad()
            loss = functional.cross_entropy(model(x), y)
            loss.backward()
            optimizer.step()
            total += loss.item() * len(y)
        turns.end(total / workload.n_train)


def with_lightning(workload: Workload, data: datasets.Loaded, turns: Turns) -> None:
    import lightning

    class Classifier(lightning.LightningModule):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = make_model(workload, data)
            self.total = 0.0

        def configure_optimizers(self) -> torch.optim.Optimizer:
            return torch.optim.Adam(self.parameters(), lr=LEARNING_RATE)

        def on_train_epoch_start(self) -> None:
            self.total = 0.0
            turns.begin()

        def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
            loss = functional.cross_entropy(self.model(batch[0]), batch[1])
            self.total += loss.item() * len(batch[1])
            return loss

        def on_train_epoch_end(self) -> None:
            turns.end(self.total / workload.n_train)

    logging.disable(logging.INFO)
    warnings.simplefilter("ignore")
    lightning.Trainer(accelerator="cpu", max_epochs=-1, barebones=True).fit(Classifier(), make_loader(data))


def with_jax(workload: Workload, data: datasets.Loaded, turns: Turns) -> None:
    from benchmarks.speed_jax import train

    weights = {name: value.numpy() for name, value in make_model(workload, data).state_dict().items()}
    train(workload, data, weights, Shuffled(workload.n_train), turns)


def with_mlhw(workload: Workload, data: datasets.Loaded, turns: Turns, *, limit: bool = False, **settings: Any) -> None:
    from mlhw.engine.clock import PhaseClock
    from mlhw.engine.training.prepare import prepare
    from mlhw.engine.training.profiling import measure_peak
    from mlhw.engine.training.train import timed_epoch
    from mlhw.events import EventWriter

    scratch = Path(os.environ["SPEED_CACHE"]) / str(os.getpid())
    log = EventWriter(scratch / "log.jsonl")
    clock = PhaseClock(log)
    spec = RunSpec(model=workload.model, dataset=workload.dataset, epochs=1000, **settings)
    with mock.patch.object(paths, "cache_dir", lambda: scratch):
        loop = prepare(spec, log, clock, data)
    while True:
        turns.begin()
        if limit:
            epoch_flops = (loop.setup.flops_per_sample or 0) * workload.n_train
            turns.end(None, epoch_flops / measure_peak(loop.backend))
        else:
            loss, train_s, _ = timed_epoch(loop, 1, log, clock)  # the very span that a run reports
            turns.end(loss, train_s)


def without_compiler(workload: Workload, data: datasets.Loaded, turns: Turns) -> None:
    os.environ["PATH"] = ""
    with_mlhw(workload, data, turns)


CONTENDERS: dict[str, Any] = {
    "textbook": textbook,
    "compile": partial(textbook, compiled=True),
    "lightning": with_lightning,
    "jax": with_jax,
    "reference": partial(with_mlhw, preset="reference"),
    "no-gcc": without_compiler,
    "tuned": partial(with_mlhw, preset="tuned"),
    "limit": partial(with_mlhw, preset="reference", limit=True),
    **{f"no-{name}": partial(with_mlhw, options={name: False}) for name in OPTIONS},
}

if __name__ == "__main__":
    torch.set_num_threads(default_threads())
    chosen = WORKLOADS[sys.argv[2]]
    if sys.argv[1] == "limit":
        chosen = chosen._replace(epochs_per_round=1)
    CONTENDERS[sys.argv[1]](chosen, load(chosen), Turns(chosen))
