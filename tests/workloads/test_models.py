import json
import subprocess
import sys

import pytest

from mlhw import datasets, workloads
from mlhw.errors import InputError
from mlhw.spec import RunSpec


def check(dataset="digits", **values):
    spec = RunSpec(dataset=dataset, **values)
    workloads.check_pair(spec, datasets.describe(dataset, seq_len=spec.seq_len))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("smalcnn", "Did you mean smallcnn"),
        ("random-forest", "Did you mean forest"),
        ("resnet50", "Did you mean torchvision:resnet50"),
        ("bert-base", "Did you mean transformers:bert-base"),
        ("torchvision:resnet5", "Did you mean resnet50"),
        ("torchvison:resnet50", "Did you mean torchvision:"),
        ("timm:convnext_tny", "Did you mean convnext_tiny"),
        ("timm:hf-hub:someone/model", "Unknown timm model"),
        ("transformers:bert-bse", "Did you mean bert-base"),
        ("transformers:", "Choose from: bert-base"),
        ("transformers:absent.json", "no configuration file at absent.json"),
        ("absent.py:build", "absent.py cannot be read"),
        ("model.py", "model.py:build_model"),
        *((f"mlp:{widths}", "does not list widths") for widths in ("", "64", "64-0-10", "64--10", "*-*-*", "६४-10")),
        ("mlp:" + "-".join(["8"] * 1002), "up to 1,000 layers"),
    ],
    ids=lambda value: value[:30],
)
def test_a_wrong_name_gets_the_way_out(name, message):
    with pytest.raises(InputError, match=message):
        workloads.model_info(name)


@pytest.mark.slow
def test_names_are_checked_without_importing_torch():
    names = ["torchvision:vgg16", "timm:resnet18.a1_in1k", "timm:gluon_resnet50_v1b", "transformers:gpt2", "forest"]
    script = f"import sys, mlhw.workloads as w; [w.model_info(n) for n in {names}]; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_star_takes_its_width_from_the_data():
    assert workloads.mlp_widths("mlp:*-256-256-*", (1, 28, 28), 10) == [784, 256, 256, 10]
    assert workloads.mlp_widths("mlp", (4,), 3) == [4, 128, 3]
    assert workloads.mlp_widths("mlp:64-10", (1, 8, 8), 10) == [64, 10]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"model": "mlp:784-128-10"}, r"784 inputs, but the data has 64. Write 'mlp:\*-128-\*'"),
        ({"model": "mlp:64-128-3"}, "3 classes, but the data has 10"),
        ({"model": "mlp:*-200000-200000-*"}, "the limit is 10,000,000,000"),
        ({"model": "smallcnn", "dataset": "iris"}, "learns from images, and iris is tabular"),
        ({"model": "forest", "dataset": "tokens"}, "such as lstm"),
        ({"model": "transformers:bert-base"}, "learns from tokens"),
        ({"model": "transformers:bert-base", "dataset": "tokens", "seq_len": 513}, "--seq-len 512 or less"),
        ({"model": "forest", "device": "cuda"}, "CPU only"),
        ({"model": "svm", "precision": "amp"}, "--precision does not apply"),
        ({"model": "knn", "task": "probe"}, "no batches or epochs"),
    ],
)
def test_a_pair_that_cannot_train_is_refused(values, message):
    with pytest.raises(InputError, match=message):
        check(**values)


@pytest.mark.parametrize("dataset", ["digits", "iris", "tokens"])
def test_every_offered_model_passes_the_check(dataset):
    offered = workloads.models_for(datasets.describe(dataset))
    assert len(offered) >= 4
    for model in offered:
        check(dataset, model=model.name)


def test_a_missing_zoo_extra_is_named(monkeypatch):
    monkeypatch.setattr("mlhw.workloads.zoo.find_spec", lambda name: None)
    for model, dataset in (("timm:resnet18", "digits"), ("transformers:gpt2", "tokens")):
        with pytest.raises(InputError, match=r"mlhw\[zoo\]"):
            check(dataset, model=model)
    assert [model.name for model in workloads.models_for(datasets.describe("tokens"))] == ["lstm", "transformer"]


def test_a_users_file_is_checked_without_being_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.py").write_text("open('ran', 'w')\ndef build_net(): ...\n")
    (tmp_path / "broken.py").write_text("def build(:\n")
    check(model="net.py:build_net")
    with pytest.raises(InputError, match="Did you mean build_net"):
        check(model="net.py:build")
    with pytest.raises(InputError, match=r"not valid Python.*line 1"):
        check(model="broken.py:build")
    assert not (tmp_path / "ran").exists()
    assert workloads.with_absolute_path("net.py:build_net") == f"{tmp_path}/net.py:build_net"


def test_a_configuration_file_is_read_and_held_against_the_data(tmp_path):
    file = tmp_path / "config.json"
    for content, message in (
        ("{", "cannot be read as a JSON"),
        ("[]", 'no "model_type"'),
        (json.dumps({"model_type": "bert", "vocab_size": 99}), "knows 99 tokens, and the data uses 1,000"),
    ):
        file.write_text(content)
        with pytest.raises(InputError, match=message):
            check("tokens", model=f"transformers:{tmp_path}")
