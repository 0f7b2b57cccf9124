import json
import math

import pytest
import timm
import torch
import torchvision

from mlhw import workloads
from mlhw.engine.clock import PhaseClock
from mlhw.engine.models import build, notes_on
from mlhw.engine.training.prepare import prepare
from mlhw.errors import InputError
from mlhw.events import EventWriter
from mlhw.spec import RunSpec
from mlhw.workloads.zoo import timm_names

NETWORKS = [name for name, model in workloads.MODELS.items() if not model.classical]
TINY_VIT = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}


def parameters(*arguments):
    with torch.device("meta"):
        return sum(weight.numel() for weight in build(*arguments).parameters())


def assert_trains(model, tmp_path, dataset=None):
    """Two steps of the engine's own loop move the weights from the first layer to the last."""
    dataset = dataset or ("tokens" if workloads.model_info(model).takes[0] == "tokens" else "digits")
    seq_len = 8 if dataset == "tokens" else None
    optimizer = "adam" if "resnet" in model else "sgd"  # SGD is quicker, but a deep ResNet explodes under it
    spec = RunSpec(
        model=model, dataset=dataset, seq_len=seq_len, batch_size=4, optimizer=optimizer, preset="reference", threads=1
    )
    with EventWriter(tmp_path / "log") as log:
        loop = prepare(spec, log, PhaseClock(log))
    weights = list(loop.model.parameters())
    before = [weights[0].detach().clone(), weights[-1].detach().clone()]
    assert math.isfinite(loop.train_epoch(2))
    assert not torch.equal(before[0], weights[0])
    assert not torch.equal(before[1], weights[-1])


@pytest.mark.parametrize("model", [*NETWORKS, "mlp:*-32-32-*", "timm:resnet10t", "torchvision:inception_v3"])
@pytest.mark.slow
def test_every_listed_network_takes_real_training_steps(model, tmp_path):
    assert_trains(model, tmp_path)


@pytest.mark.parametrize("model", ["lstm", "transformer"])
def test_the_sequence_models_read_images_row_by_row(model, tmp_path):
    assert_trains(model, tmp_path, "digits")


def test_a_vision_configuration_trains_from_a_file(tmp_path):
    (tmp_path / "vit.json").write_text(json.dumps({"model_type": "vit", "image_size": 16, "patch_size": 8, **TINY_VIT}))
    assert_trains(f"transformers:{tmp_path}/vit.json", tmp_path)


def test_the_lab_studys_networks_are_as_it_describes():
    assert parameters("smallcnn", (1, 28, 28), 10) == 421_642
    assert parameters("mlp", (1, 8, 8), 10) == parameters("mlp:64-128-10") == 65 * 128 + 129 * 10
    assert build("smallcnn", (3, 33, 18), 7)(torch.zeros(2, 3, 33, 18)).shape == (2, 7)


@pytest.mark.parametrize(
    ("name", "millions"), [("bert-base", 110), ("bert-large", 335), ("gpt2", 124), ("gpt2-xl", 1558)]
)
def test_the_shipped_configurations_have_their_published_sizes(name, millions):
    assert round(parameters(f"transformers:{name}") / 1e6) == millions


def test_the_names_that_need_no_import_are_the_libraries_own():
    assert set(workloads.torchvision_models()) == set(torchvision.models.list_models(torchvision.models))
    assert set(timm.list_models()) <= set(timm_names())
    assert all(map(timm.is_model, timm_names()))
    assert workloads.torchvision_models()["resnet50"].parameters == parameters("torchvision:resnet50") == 25_557_032


@pytest.mark.parametrize(
    ("model", "shape", "notes"),
    [
        ("torchvision:resnet18", (3, 32, 32), []),
        ("torchvision:alexnet", (1, 28, 28), ["grey channel", "28×28 images, so each step resizes them to 63×63"]),
        ("torchvision:squeezenet1_1", (5, 32, 32), ["mixes the data's 5"]),
        ("torchvision:vit_b_32", (3, 40, 20), ["resizes them to 64×64"]),
        ("timm:vit_tiny_patch16_224", (3, 32, 32), ["resizes them to 224×224"]),
    ],
)
def test_images_that_a_model_cannot_take_are_adapted_and_it_is_said(model, shape, notes):
    with torch.device("meta"):
        network = build(model, shape, 7)
        assert network(torch.empty(2, *shape)).shape == (2, 7)
    assert len(notes_on(network)) == len(notes)
    assert all(part in note for part, note in zip(notes, notes_on(network), strict=True))


def test_code_that_comes_with_a_configuration_is_never_run(tmp_path):
    (tmp_path / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = {"model_type": "custom", "auto_map": {"AutoConfig": "custom.Config", "AutoModel": "custom.Model"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="never run"):
        build(f"transformers:{tmp_path}")
    assert not (tmp_path / "ran").exists()


USERS_FILE = """
from torch import nn
from widths_beside import HIDDEN

def fitted(input_shape, n_classes):
    return nn.Sequential(nn.Linear(input_shape[0], HIDDEN), nn.Linear(HIDDEN, n_classes))

class WithExtras(nn.Linear):
    def __init__(self):
        super().__init__(4, 3)

    def forward(self, x):
        return {"logits": super().forward(x), "features": x}

def needy(depth): ...

def forgetful(): ...
"""


def test_a_tensor_in_a_file_beside_the_users_is_real_when_training_starts(tmp_path, monkeypatch, own_model):
    monkeypatch.syspath_prepend(tmp_path / "restores-the-path")
    (tmp_path / "scales_beside.py").write_text("import torch\nSCALE = torch.arange(64.0)")
    model = own_model("return self.fc(x.flatten(1) * SCALE)", top="from scales_beside import SCALE")
    assert_trains(model, tmp_path, "digits")


def test_a_users_factory_gets_the_arguments_that_it_takes(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path / "restores-the-path")
    (tmp_path / "net.py").write_text(USERS_FILE)
    (tmp_path / "widths_beside.py").write_text("HIDDEN = 5")
    assert parameters(f"{tmp_path}/net.py:fitted", (4,), 3) == 5 * 5 + 6 * 3
    assert_trains(f"{tmp_path}/net.py:WithExtras", tmp_path, "iris")
    for factory, message in (("needy", "missing a required argument: 'depth'"), ("forgetful", "returned NoneType")):
        with pytest.raises(InputError, match=message):
            build(f"{tmp_path}/net.py:{factory}", (4,), 3)
