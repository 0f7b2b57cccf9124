"""Runs with chosen times, for checking arithmetic and wording. None of them was measured."""

from mlhw.analysis.findings import analyse
from mlhw.events import new_id, now
from mlhw.lab.exchange.recorder import stated_spec
from mlhw.results import Epoch, Fit, Machine, Run, ScriptSteps, Setup
from mlhw.spec import LEFT_TO_SCRIPT, RunSpec, Script
from mlhw.workloads.dataset_info import DatasetInfo


def run(times=(1.0, 1.0, 1.0), *, accuracy=0.9, on="here", cores=2, data="abc", setup=None, more=None, **spec):
    spec = RunSpec(**{"epochs": len(times) or 3, **spec})
    info = DatasetInfo(
        name=spec.dataset,
        kind="image",
        input_shape=(1, 8, 8),
        classes=tuple("0123456789"),
        n_train=1000,
        n_test=500,
        fingerprint=f"{spec.dataset}-{data}",
    )
    used = {"device_name": "Some CPU" if spec.device == "cpu" else "Tesla T4", "threads": spec.threads or cores}
    accuracies = accuracy if isinstance(accuracy, list) else [accuracy] * len(times)
    fields = {
        "status": "succeeded",
        "machine": Machine(name=on, allotted_cores=cores),
        "setup": Setup(**{**used, "data": info, **(setup or {})}),
        "epochs": [
            Epoch(epoch=at + 1, train_s=seconds, loss=1 / (at + 1), accuracy=accuracies[at])
            for at, seconds in enumerate(times)
        ],
    }
    return Run(id=new_id(), spec=spec, created_at=now(), **{**fields, **(more or {})})


def regression(times=(1.0, 1.0, 1.0), *, r2=0.8, **options):
    """A run whose target is a quantity. Without `times`, it is a classical model's."""
    made = run(times, **options)
    scores = r2 if isinstance(r2, list) else [r2] * len(times)
    return made.but(
        setup=made.setup.but(data=made.setup.data.but(classes=())),
        epochs=[epoch.but(accuracy=None, r2=score) for epoch, score in zip(made.epochs, scores, strict=True)],
        fit=None if times else Fit(fit_s=0.1, predict_s=0.01, r2=r2),
        predictions=((1.0, 1.5), (2.0, 1.75), (-3.0, -2.0)),
    )


def classifier(confusion, classes=None, **options):
    """A run that ended with this confusion matrix, and had its accuracy in every epoch."""
    n_test = sum(map(sum, confusion))
    made = run(accuracy=sum(row[at] for at, row in enumerate(confusion)) / n_test, **options)
    data = made.setup.data.but(classes=classes or [f"c{at}" for at in range(len(confusion))], n_test=n_test)
    return made.but(setup=made.setup.but(data=data), confusion=confusion)


def imported(times, *, device_name="Tesla T4", source="mine.csv", accuracy=0.9, **stated):
    """A run as a table of epochs gives it, which states no setting but these."""
    spec, unstated = stated_spec({"epochs": len(times), **stated})
    more = {"source": source, "unstated": unstated, "machine": None, "setup": Setup(device_name=device_name)}
    return run(times, accuracy=accuracy, more=more).but(spec=spec)


def script(
    step_s=0.1, *args, path="/home/ana/train.py", on="here", device="cpu", torch="2.9.1", epochs=(), more=None, **found
):
    """A run of a user's script, which is whole if it has `epochs`. `found` are fields of its steps or its setup."""
    shares = {"input": 0.1, "forward": 0.3, "backward": 0.45, "optimizer": 0.1, "other": 0.05}
    steps = {"device": device, "steps": 50, "step_s": step_s, "shares": shares, "optimizers": ["Adam"]}
    steps |= {"samples_per_step": 64, "steps_per_epoch": 100, "models": [{"name": "Net", "n_parameters": 5000}]}
    setup = {"device_name": "Some CPU" if device == "cpu" else "Tesla T4", "threads": 2, "precision": "fp32"}
    setup |= {"loader_workers": 0, "n_parameters": 5000, "model_fingerprint": "abc"}
    for name, value in found.items():
        (steps if name in ScriptSteps.model_fields else setup)[name] = value
    fields = {
        "status": "succeeded",
        "machine": Machine(name=on, allotted_cores=2, versions={"torch": torch}),
        "setup": Setup(**setup),
        "script_steps": ScriptSteps(**steps),
        "epochs": [Epoch(epoch=at, train_s=seconds) for at, seconds in enumerate(epochs, 1)],
        "peak_ram_mib": 400,
    }
    spec = RunSpec(script=Script(path=path, args=args, whole=bool(epochs)), device=device)
    return Run(id=new_id(), spec=spec, created_at=now(), unstated=LEFT_TO_SCRIPT, **{**fields, **(more or {})})


def on_cluster_and_colab(wobble=(0.99, 1.0, 1.01), **on_gpu):
    """One script on a cluster's CPU and on Colab's GPU, each with its own folder, torch, paths and device flag."""
    shares = {"input": 0.6, "forward": 0.1, "backward": 0.15, "optimizer": 0.05, "other": 0.1}
    colab = {"path": "/content/train.py", "on": "colab", "device": "cuda:0", "torch": "2.8.0+cu126", "shares": shares}
    cpu = [script(0.1 * by, "--data", "/scratch/ana/mnist", "--no-cuda", "--lr", "0.1", on="cluster") for by in wobble]
    return cpu + [script(0.01 * by, "--lr=0.1", "--data=/content/mnist", **colab, **on_gpu) for by in wobble]


def only(runs, **options):
    (experiment,) = analyse(runs, **options).experiments
    return experiment


def repeats(steady_s, *, first_s=None, epochs=4, wobble=(0.99, 1.0, 1.01), **options):
    times = [first_s or steady_s, *[steady_s] * (epochs - 1)]
    return [run([seconds * by for seconds in times], seed=seed, **options) for seed, by in enumerate(wobble)]
