"""Ways in which people write a training loop. `python loops.py NAME…` runs each in a process of its own.

They are forked from one, so that torch is imported once. Sleeps stand for the work whose share is to be found.
"""

import contextlib
import dataclasses
import gc
import os
import sys
import time
import traceback

import torch
import torch._dynamo
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

WORK_S = 0.03
torch.set_num_threads(1)
X, Y = torch.randn(100, 6), torch.randint(3, (100,))


def network():
    return nn.Sequential(nn.Linear(6, 10), nn.ReLU(), nn.Linear(10, 3))  # 103 parameters


def loader(rows=None, **options):
    return DataLoader(rows or TensorDataset(X, Y), batch_size=8, **options)  # 13 batches, the last of 4


def train(model, batches, optimizer=None, after_step=lambda: None):
    optimizer = optimizer or torch.optim.Adam(model.parameters())
    for x, y in batches:
        optimizer.zero_grad()
        functional.cross_entropy(model(x), y).backward()
        optimizer.step()
        after_step()


class SlowRows(TensorDataset):
    def __getitem__(self, index):
        time.sleep(WORK_S / 8)
        return super().__getitem__(index)


def slow_input():
    train(network(), loader(SlowRows(X, Y)))


def slow_forward():
    model = network()
    model[1].register_forward_hook(lambda *_: time.sleep(WORK_S))
    train(model, loader())


def slow_backward():
    model = network()
    model[0].weight.register_hook(lambda _: time.sleep(WORK_S))
    train(model, loader())


def slow_optimizer():
    class Thorough(torch.optim.SGD):
        __hash__ = None  # as in any class that defines __eq__

        def step(self):
            time.sleep(WORK_S)
            super().step()

    torch.optim.SGD(network().parameters(), lr=0.01)  # so that both classes' steps call the hooks
    model = network()
    train(model, loader(), Thorough(model.parameters(), lr=0.01))


def slow_other():
    train(network(), loader(), after_step=lambda: time.sleep(WORK_S))


def hidden_loader():
    train(network(), loader(SlowRows(X, Y), num_workers=2), after_step=lambda: time.sleep(2 * WORK_S))


def no_loader():
    def batches():
        for _ in range(12):
            time.sleep(WORK_S)
            yield X[:20], Y[:20]

    train(network(), batches())


def accumulate(batches):
    model = network()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for number, (x, y) in enumerate(batches, start=1):
        functional.cross_entropy(model(x), y).backward()
        if number % 3 == 0:
            optimizer.step()
            optimizer.zero_grad()


def accumulation():
    accumulate(loader(TensorDataset(X.repeat(3, 1)[:288], Y.repeat(3)[:288])))


def accumulation_without_loader():
    accumulate([(X[:5], Y[:5])] * 30)


def scaler():
    model, scale = network(), torch.amp.GradScaler("cpu", init_scale=4.0)
    optimizer = torch.optim.AdamW(model.parameters())
    for number, (x, y) in enumerate(loader(drop_last=True)):
        with torch.autocast("cpu", torch.float16):
            loss = functional.cross_entropy(model(x), y)
        optimizer.zero_grad()
        scale.scale(loss * (torch.inf if number % 4 == 1 else 1)).backward()
        scale.step(optimizer)
        scale.update()


def gan():
    maker, critic = nn.Linear(2, 6), nn.Linear(6, 1)  # 18 and 7 parameters
    makers, critics = torch.optim.Adam(maker.parameters()), torch.optim.RMSprop(critic.parameters())
    for _ in range(10):
        critics.zero_grad()
        critic(X[:16]).mean().backward()
        fake = maker(torch.randn(16, 2))
        (-critic(fake.detach()).mean()).backward()
        critics.step()
        makers.zero_grad()
        critic(fake).mean().backward()
        makers.step()


def checkpointing():
    class Saving(nn.Sequential):
        def forward(self, x):
            return checkpoint(self[2], checkpoint(self[0], x.requires_grad_(), use_reentrant=True), use_reentrant=False)

    train(Saving(*network()), loader())


def by_hand():
    weight = torch.zeros(6, 3, requires_grad=True)
    for number, (x, y) in enumerate(loader(TensorDataset(X.repeat(2, 1)[:192], Y.repeat(2)[:192])), start=1):
        functional.cross_entropy(x @ weight, y).backward()
        if number % 2 == 0:
            weight.data -= 0.1 * weight.grad
            weight.grad = None


def time_first():
    class Reader(nn.Module):
        def __init__(self):
            super().__init__()
            self.embedding, self.rnn = nn.Embedding(3, 4), nn.GRU(4, 3)

        def forward(self, tokens):
            return self.rnn(self.embedding(tokens))[0][-1]

    train(Reader(), [(torch.randint(3, (7, 5)), Y[:5])] * 8)


def padded():
    rows = [torch.ones(11, 6)] * 40
    groups = [range(start, start + 4) for start in range(0, 40, 4)]
    batches = DataLoader(rows, batch_sampler=groups, collate_fn=nn.utils.rnn.pad_sequence)
    train(network(), ((x[0], Y[:4]) for x in batches))


def second_loader():
    model, rows = network(), TensorDataset(X, Y)
    checks = [DataLoader(rows, batch_size=50)]
    train(model, loader(rows), after_step=lambda: checks and list(checks.pop()))


def step_that_raises():
    model = network()
    optimizer = torch.optim.Adam(model.parameters())
    with contextlib.suppress(ZeroDivisionError):
        optimizer.step(lambda: 1 / 0)
    train(model, loader(), optimizer)


def own_gradients():
    @dataclasses.dataclass
    class Unhashable(nn.Module):
        def __post_init__(self):
            super().__init__()
            self.layers = network()

        def forward(self, x):
            return self.layers(x)

    model = Unhashable()
    weights = list(model.layers.parameters())
    for x, y in loader():
        for weight, gradient in zip(weights, torch.autograd.grad(functional.cross_entropy(model(x), y), weights)):  # noqa: B905
            weight.data -= 0.1 * gradient


def closure():
    model = network()
    optimizer = torch.optim.LBFGS(model.parameters(), max_iter=3, lr=0.01)

    def loss():
        optimizer.zero_grad()
        (value := functional.cross_entropy(model(X), Y)).backward()
        return value

    for _ in range(8):
        optimizer.step(loss)


def teacher():
    model, frozen = network(), nn.Linear(6, 3).eval()  # 21 parameters more
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for x, _ in loader():
        with torch.no_grad():
            target = frozen(x)
        functional.mse_loss(model(x), target).backward()
        optimizer.step()


def evaluation_before_backward():
    """The teacher, called after the student, is part of every step. The evaluation is part of one."""
    model, frozen = network(), nn.Linear(6, 3)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(20):
        output = model.train()(X)
        with torch.no_grad():
            target = frozen(X)
            if step == 15:
                model.eval()(X)
        functional.mse_loss(output, target).backward()
        optimizer.step()


def full_collection():
    gc.set_threshold(10**9)  # so that none comes by itself
    counts = [gc.get_stats()[2]["collections"]]
    train(network(), loader(), after_step=lambda: counts.append(gc.get_stats()[2]["collections"]))
    assert counts[1:] == [counts[0] + 1] * 13, counts


def epochs():
    model = network()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(3):
        train(model.train(), loader(), optimizer, after_step=lambda: time.sleep(WORK_S))
        with torch.no_grad():
            for x, _ in DataLoader(TensorDataset(X[:40], Y[:40]), batch_size=20):
                model.eval()(x)
                time.sleep(0.5)


def expect_graphs(count):
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == count, torch._dynamo.utils.counters


def compiled_model():
    train(torch.compile(network(), backend="aot_eager", fullgraph=True), loader(drop_last=True))
    expect_graphs(1)


def compiled_in_place():
    model = network()
    model.compile(backend="aot_eager", fullgraph=True)
    train(model, loader(drop_last=True))


def compiled_step():
    model = network()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    @torch.compile(backend="aot_eager")
    def step(x, y):
        optimizer.zero_grad()
        functional.cross_entropy(model(x), y).backward()
        optimizer.step()

    for x, y in loader(drop_last=True):
        step(x, y)


def saved_whole():
    model = network()
    train(model, loader())
    try:
        model(torch.ones(1, 1))
    except RuntimeError:
        torch.save(model, "model.pt")
    with open("model.pt", "rb") as file:  # noqa: PTH123
        assert b"mlhw" not in file.read()


def accelerate():
    from accelerate import Accelerator

    accelerator = Accelerator(gradient_accumulation_steps=2, mixed_precision="bf16", cpu=True)
    model = network()
    rows = TensorDataset(X.repeat(2, 1)[:192], Y.repeat(2)[:192])
    model, optimizer, batches = accelerator.prepare(model, torch.optim.AdamW(model.parameters()), loader(rows))
    for x, y in batches:
        with accelerator.accumulate(model):
            accelerator.backward(functional.cross_entropy(model(x), y))
            optimizer.step()
            optimizer.zero_grad()


def trainer():
    from transformers import Trainer, TrainingArguments

    class Classifier(nn.Sequential):
        def forward(self, x, labels):
            return {"loss": functional.cross_entropy(super().forward(x), labels)}

    options = {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 2, "num_train_epochs": 1}
    settings = TrainingArguments("out", use_cpu=True, report_to="none", disable_tqdm=True, **options)
    rows = [{"x": x, "labels": y} for x, y in zip(X[:96], Y[:96], strict=True)]
    Trainer(Classifier(*network()), settings, train_dataset=rows).train()


def lightning():
    import lightning

    class Classifier(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layers = network()
            self.layers[1].register_forward_hook(lambda *_: time.sleep(WORK_S))

        def training_step(self, batch):
            return functional.cross_entropy(self.layers(batch[0]), batch[1])

        def validation_step(self, batch):
            self.layers(batch[0])

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    fitter = lightning.Trainer(max_epochs=2, accelerator="cpu", enable_progress_bar=False)
    fitter.fit(Classifier(), loader(), loader(TensorDataset(X[:16], Y[:16])))


def run(name):
    import atexit

    from mlhw.engine.script.inside import channel

    channel.send("loop", name=name)
    try:
        globals()[name]()
        atexit._run_exitfuncs()
    except BaseException:
        channel.send("error", text=traceback.format_exc())
    os._exit(0)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        if pid := os.fork():
            os.waitpid(pid, 0)
        else:
            run(name)
