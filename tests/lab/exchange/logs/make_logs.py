"""Make the logs in made/ by running each real tool on tiny random data: `python make_logs.py TOOL...`.

Install the tool first. Beside its logs, `own.json` keeps its version and the epochs' seconds as the tool reported them
or, where it reports none, as a callback timed them. Sleeps make the epochs differ, so that a misreading shows.
"""

import json
import os
import shutil
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

import numpy as np

MADE = Path(__file__).resolve().parent / "made"
SLEEPS = (1.6, 0.5, 0.8, 1.1, 0.6)
X = np.random.default_rng(0).normal(size=(48, 4)).astype("float32")
Y = (X[:, 0] > 0).astype("int64")
os.environ.update(YOLO_OFFLINE="1", MLFLOW_DISABLE_TELEMETRY="true", MLFLOW_ALLOW_FILE_STORE="true", HF_HUB_OFFLINE="1")


def keep(tool, package, files, **own):
    """Copy the logs, without the host and the process that an event file's name holds."""
    shutil.rmtree(MADE / tool, ignore_errors=True)
    for source, name in files.items():
        target = MADE / tool / name
        if ".tfevents." in target.name:
            target = target.with_name(".".join(target.name.split(".")[:4]) + ".host")
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, target)
    (MADE / tool / "own.json").write_text(json.dumps({"version": version(package), **own}) + "\n")


def events_in(folder):
    return {file: Path("events") / file.relative_to(folder) for file in Path(folder).rglob("*.tfevents.*")}


def loader():
    import torch

    return torch.utils.data.DataLoader(list(zip(X, Y, strict=True)), batch_size=8)


def train_epoch(model, epoch, on_step=lambda step, loss: None):
    import torch

    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for step, (x, y) in enumerate(loader(), start=6 * epoch):
        time.sleep(SLEEPS[epoch] / 6)
        loss = torch.nn.functional.cross_entropy(model(x), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        on_step(step, loss.item())
    return loss.item(), float((model(torch.tensor(X)).argmax(1).numpy() == Y).mean())


def tensorboard():
    """PyTorch's SummaryWriter, stopped after three epochs and resumed, and TensorBoard's own CSV export."""
    import torch
    from tensorboard.backend.event_processing import data_provider, plugin_event_multiplexer
    from tensorboard.context import RequestContext
    from tensorboard.plugins import base_plugin
    from tensorboard.plugins.scalar import scalars_plugin
    from torch.utils.tensorboard import SummaryWriter

    model, seconds, accuracies = torch.nn.Linear(4, 2), [], []
    for epochs in (range(3), range(3, 5)):
        with SummaryWriter("run") as writer:
            for epoch in epochs:
                began = time.time()
                _, accuracy = train_epoch(model, epoch, lambda step, loss: writer.add_scalar("Loss/train", loss, step))
                writer.add_scalar("Accuracy/test", accuracy, epoch)
                seconds.append(time.time() - began)
                accuracies.append(accuracy)
        time.sleep(12)
    runs = plugin_event_multiplexer.EventMultiplexer({"run": "run"}).Reload()
    context = base_plugin.TBContext(data_provider=data_provider.MultiplexerDataProvider(runs, "run"))
    text, _ = scalars_plugin.ScalarsPlugin(context).scalars_impl(RequestContext(), "Accuracy/test", "run", "", "csv")
    Path("export.csv").write_text(text, newline="")
    files = {**events_in("run"), "export.csv": "run-run-tag-Accuracy_test.csv"}
    keep("tensorboard", "tensorboard", files, seconds=seconds, accuracies=accuracies)


def mlflow():
    import mlflow
    import torch

    mlflow.set_tracking_uri("mlruns")
    model, seconds, accuracies = torch.nn.Linear(4, 2), [], []
    train_epoch(model, 1)
    with mlflow.start_run(run_name="first try") as run:
        mlflow.log_params({"batch_size": 8, "model": "linear", "device": "cpu", "lr": 0.1})
        for epoch in range(4):
            began = time.time()
            loss, accuracy = train_epoch(model, epoch)
            mlflow.log_metrics({"train_loss": loss, "val_accuracy": accuracy}, step=epoch)
            seconds.append(time.time() - began)
            accuracies.append(accuracy)
    meta = Path("mlruns/0", run.info.run_id, "meta.yaml")
    lines = meta.read_text().splitlines(keepends=True)
    meta.write_text("".join(line for line in lines if not line.startswith(("artifact_uri", "user_id"))))
    files = {file: file for file in (meta, *meta.parent.glob("metrics/*"), *meta.parent.glob("params/*"))}
    keep("mlflow", "mlflow-skinny", files, seconds=seconds, accuracies=accuracies)


def lightning():
    import torch
    from lightning.pytorch import LightningModule, Trainer, callbacks, loggers

    seconds, accuracies = [], []

    class Net(LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 2)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

        def training_step(self, batch):
            time.sleep(SLEEPS[self.current_epoch] / 6)
            loss = torch.nn.functional.cross_entropy(self.layer(batch[0]), batch[1])
            self.log("train_loss", loss, on_epoch=True)
            return loss

        def validation_step(self, batch):
            self.log("val_acc", (self.layer(batch[0]).argmax(1) == batch[1]).float().mean())

        def test_step(self, batch):
            self.log("test_acc", (self.layer(batch[0]).argmax(1) == batch[1]).float().mean())

        def on_train_epoch_start(self):
            self.began = time.time()

        def on_train_epoch_end(self):
            seconds.append(time.time() - self.began)
            accuracies.append(self.trainer.callback_metrics["val_acc"].item())
            if self.logs_time:
                self.log("epoch_time", seconds[-1])

    own = {}
    for name, logger in (("csv", loggers.CSVLogger(".", "csv")), ("events", loggers.TensorBoardLogger(".", "tb"))):
        net = Net()
        net.logs_time = name == "csv"
        monitor = callbacks.LearningRateMonitor()
        trainer = Trainer(max_epochs=4, logger=logger, log_every_n_steps=2, callbacks=[monitor], accelerator="cpu")
        trainer.fit(net, loader(), loader())
        trainer.test(net, loader())
        own[name] = {"seconds": seconds[-4:], "accuracies": accuracies[-4:]}
    keep("lightning", "lightning", {"csv/version_0/metrics.csv": "metrics.csv", **events_in("tb")}, **own)


def ultralytics():
    """A classifier that is interrupted in its fourth epoch, and resumed."""
    from PIL import Image
    from ultralytics import YOLO

    for part in ("train", "val"):
        for n in range(8):
            Path(f"data/{part}/{n % 2}").mkdir(parents=True, exist_ok=True)
            Image.new("RGB", (32, 32), (200 * (n % 2), 9 * n, 0)).save(f"data/{part}/{n % 2}/{n}.png")
    seconds, accuracies = {}, {}

    def note(trainer):
        seconds.setdefault(trainer.epoch, trainer.epoch_time)
        accuracies.setdefault(trainer.epoch, trainer.metrics["metrics/accuracy_top1"])

    def begin(trainer):
        if trainer.epoch == 3 and not trainer.resume:
            raise KeyboardInterrupt
        time.sleep(3 * SLEEPS[trainer.epoch])

    def train(weights, **settings):
        model = YOLO(weights)
        model.add_callback("on_fit_epoch_end", note)
        model.add_callback("on_train_epoch_start", begin)
        model.train(**settings)

    out = Path.cwd() / "runs"
    try:
        train("yolo11n-cls.yaml", data="data", epochs=5, imgsz=32, batch=4, project=out, plots=False, amp=False)
    except KeyboardInterrupt:
        train(out / "train/weights/last.pt", resume=True)
    # The callback comes once more, for the closing validation.
    own = {"seconds": list(seconds.values())[:5], "accuracies": list(accuracies.values())[:5]}
    keep("ultralytics", "ultralytics", {out / "train/results.csv": "results.csv"}, **own)


def timm():
    """The package has no train.py, so this calls the function that writes summary.csv as that script does."""
    import torch
    from timm.utils import update_summary

    model, accuracies = torch.nn.Linear(4, 2), []
    for epoch in range(3):
        loss, accuracy = train_epoch(model, epoch)
        held_out = {"loss": loss, "top1": 100 * accuracy, "top5": 100.0}
        update_summary(epoch, {"loss": loss}, held_out, "summary.csv", lr=0.1 / (epoch + 1))
        accuracies.append(accuracy)
    keep("timm", "timm", {"summary.csv": "summary.csv"}, accuracies=accuracies)


def fastai():
    import torch
    from fastai.callback.progress import CSVLogger
    from fastai.data.core import DataLoaders
    from fastai.learner import Callback, Learner
    from fastai.metrics import accuracy

    seconds = []

    class Slow(Callback):
        def before_epoch(self):
            time.sleep(4 * SLEEPS[self.epoch])

        def after_epoch(self):
            seconds.append(time.time() - self.recorder.start_epoch)

    Slow.order = 70  # after the recorder
    data = DataLoaders(loader(), loader())
    learner = Learner(data, torch.nn.Linear(4, 2), torch.nn.CrossEntropyLoss(), metrics=accuracy)
    learner.fit(4, 0.05, cbs=[CSVLogger(), Slow()])
    accuracies = [row[-1] for row in learner.recorder.values]
    keep("fastai", "fastai", {"history.csv": "history.csv"}, seconds=seconds, accuracies=accuracies)


def keras():
    """With TensorFlow, which its TensorBoard callback needs."""
    import keras

    class Timer(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            self.began = time.time()
            time.sleep(SLEEPS[epoch])

        def on_epoch_end(self, epoch, logs=None):
            seconds.append(time.time() - self.began)

    def fit(*callbacks, **settings):
        model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2, "softmax")])
        model.compile("sgd", "sparse_categorical_crossentropy", metrics=["accuracy"])
        return model.fit(X, Y, 8, 4, callbacks=list(callbacks), **settings).history

    seconds = []
    fit(keras.callbacks.CSVLogger("unvalidated.csv"))
    board = keras.callbacks.TensorBoard("tb", write_graph=False)
    history = fit(Timer(), keras.callbacks.CSVLogger("training.csv"), board, validation_split=0.25)
    files = {"training.csv": "training.csv", "unvalidated.csv": "unvalidated.csv", **events_in("tb")}
    keep("keras", "keras", files, seconds=seconds, accuracies=history["val_accuracy"])


def transformers():
    """A whole run, one resumed after its first epoch, and the events of the first."""
    import transformers as hf

    class Timer(hf.TrainerCallback):
        def on_epoch_begin(self, args, state, control, **_):
            self.began = time.time()

        def on_step_begin(self, args, state, control, **_):
            time.sleep(2 * SLEEPS[int(state.epoch)] / 6)

        def on_epoch_end(self, args, state, control, **_):
            seconds.append(time.time() - self.began)

    def accuracy(result):
        time.sleep(0.4)
        return {"accuracy": float((result.predictions.argmax(1) == result.label_ids).mean())}

    rows = [{"input_ids": [1 + int(y), 3], "label": int(y)} for y in Y]
    config = hf.BertConfig(vocab_size=4, hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8)
    own = {}
    for name, checkpoint, report_to in (("whole", None, "tensorboard"), ("resumed", "whole/checkpoint-6", "none")):
        seconds = []
        each_epoch = {"eval_strategy": "epoch", "save_strategy": "epoch", "logging_steps": 4, "learning_rate": 0.02}
        settings = hf.TrainingArguments(name, num_train_epochs=3, report_to=report_to, use_cpu=True, **each_epoch)
        model = hf.BertForSequenceClassification(config)
        trainer = hf.Trainer(
            model, settings, train_dataset=rows, eval_dataset=rows, compute_metrics=accuracy, callbacks=[Timer()]
        )
        trainer.train(checkpoint)
        trainer.save_state()
        accuracies = [entry["eval_accuracy"] for entry in trainer.state.log_history if "eval_accuracy" in entry]
        own[name] = {"seconds": seconds, "accuracies": accuracies}
    files = {f"{name}/trainer_state.json": f"{name}/trainer_state.json" for name in (*own, "whole/checkpoint-12")}
    (events,) = Path("whole").rglob("*.tfevents.*")
    if hf.__version__.startswith("4."):  # which shows a resume in another way
        keep("transformers-4", "transformers", {name: name for name in files if name.startswith("resumed")}, **own)
    else:
        keep("transformers", "transformers", {**files, events: f"events/{events.name}"}, **own)


if __name__ == "__main__":
    for tool in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            globals()[tool]()
