"""The keywords that public functions take through `**settings`, which their signatures do not show."""

from operator import attrgetter

import pytest

from mlhw import lab

# A model known only by its size needs no trace and no timing of the CPU.
BY_SIZE = "7B"
RESNET = "torchvision:resnet50"
RECORDER_SETTINGS = {
    "model": "smallcnn",
    "dataset": "mnist",
    "epochs": 7,
    "preset": "reference",
    "precision": "amp",
    "batch_size": 48,
    "lr": 0.5,
    "optimizer": "sgd",
    "seed": 3,
    "threads": 5,
    "target": "label",
    "accumulation": 2,
    "checkpointing": True,
    "image_size": 96,
    "seq_len": 32,
    "loader_workers": 4,
    "nproc": 6,
    "options": {"resident": True},
    "task": "probe",
    "machine": "node-7",
}


@pytest.mark.parametrize(
    ("keyword", "value", "path", "expected"),
    [
        ("samples", 1234, "work.samples", 1234),
        ("epochs", 17, "work.epochs", 17),
        ("batch_size", 48, "work.job.batch_size", 48),
        ("image_size", 96, "work.job.image_size", 96),
        ("seq_len", 256, "work.job.seq_len", 256),
        ("classes", 7, "work.job.n_classes", 7),
        ("precision", "bf16", "work.job.precision", "bf16"),
        ("optimizer", "sgd", "work.job.optimizer", "sgd"),
        ("accumulation", 4, "work.job.accumulation", 4),
        ("checkpointing", True, "work.job.checkpointing", True),
        ("inference", True, "work.job.training", False),
        ("dataset_gb", 250, "work.dataset_gb", 250),
        ("gpu", "T4", "focus.name", "Tesla T4"),
    ],
)
def test_advise_takes_the_job(keyword, value, path, expected):
    assert attrgetter(path)(lab.advise(BY_SIZE, **{keyword: value})) == expected


@pytest.mark.usefixtures("stored_home")
def test_advise_takes_a_run():
    (forest,) = lab.list_runs(search="forest")
    assert lab.advise(run=forest.id).work.job.model == "forest"


@pytest.mark.usefixtures("stored_home")
def test_advise_takes_a_dataset_and_its_target():
    work = lab.advise("forest", dataset="plants", target="soil").work
    assert (work.dataset, work.job.n_classes) == ("plants", 2)


@pytest.mark.slow
@pytest.mark.usefixtures("long_run")
def test_advise_takes_the_terms_of_the_decision():
    def offers(kind, **settings):
        return [offer for offer in lab.advise(RESNET, **settings).offers if offer.kind == kind]

    assert not any(offer.within_budget for offer in offers("buy", budget=10))
    assert offers("buy", hours_per_week=40)[0].run_usd < offers("buy")[0].run_usd
    assert offers("buy", whole_computer=True)[0].upfront_usd > offers("buy")[0].upfront_usd
    assert "Tesla T4" in [offer.gpu for offer in offers("own", gpu="T4", owned=True)]
    assert "spot" in [offer.terms for offer in offers("rent", spot=True)]


def test_a_recorder_takes_each_setting_of_a_run():
    with lab.Recorder("cpu", **RECORDER_SETTINGS) as recorder, recorder.epoch():
        pass
    assert {name: getattr(recorder.run.spec, name) for name in RECORDER_SETTINGS} == RECORDER_SETTINGS
