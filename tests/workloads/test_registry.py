import pytest

from mlhw.workloads.registry import REGISTRY, full_name, smaller_relatives
from mlhw.workloads.zoo import is_like_bert


@pytest.mark.parametrize("model", REGISTRY.values(), ids=REGISTRY)
def test_an_entry_is_found_by_its_name_and_its_title_and_names_only_what_exists(model):
    assert full_name(model.name) == full_name(f" {model.title.upper()} ") == model.name
    assert set(smaller_relatives(model.name)) <= REGISTRY.keys()
    assert (model.builder is not None) == (model.family == "builtin")


def test_relatives_run_from_the_largest_to_the_smallest():
    expected = ["torchvision:densenet121", "torchvision:resnet50", "torchvision:resnet18"]
    assert smaller_relatives("torchvision:resnet152") == expected
    assert smaller_relatives("timm:resnet152") == []


def test_a_models_kind_comes_from_its_configuration_and_not_from_its_path(tmp_path):
    for folder, model_type in (("robert", "gpt2"), ("mine", "roberta")):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "config.json").write_text(f'{{"model_type": "{model_type}"}}')
    assert is_like_bert(f"transformers:{tmp_path}/mine")
    assert not is_like_bert(f"transformers:{tmp_path}/robert")
    assert not is_like_bert("robert/net.py:build")
    assert is_like_bert("transformers:FacebookAI/roberta-base")
    assert not is_like_bert("transformers:distilbert/distilgpt2")
