"""Whole answers for a Mac, a laptop and an Intel card. The machines and the runs are made up."""

import pytest

from mlhw.advisor import prices
from mlhw.errors import InputError
from mlhw.lab.estimates import advice, forecasts, questions
from mlhw.machine.snapshot import machine_name
from mlhw.predictor.catalog import find_gpu
from mlhw.report import tables
from mlhw.results import Gpu, Machine
from tests.in_process import mlhw_json
from tests.lab.estimates.test_advice import BERT, CNN, ask, on, store

AIR, PRO = "MacBook Air M2 16 GB", "Apple M2 Pro 16-core 32 GB"
JOB = {"model": CNN.model, "dataset": CNN.dataset, "batch_size": CNN.batch_size}
ONLY_ON_CARDS = ("CUDA", "TF32", "nvidia-smi", "8-bit", "8bit", "paged", "QLoRA", "liger", "offload")


def use_machine(monkeypatch, **parts):
    machine = Machine(name=machine_name(), **parts)
    for module in (advice, forecasts, questions):
        monkeypatch.setattr(module, "snapshot", lambda: machine)
    return machine


@pytest.fixture
def mac(monkeypatch):
    return use_machine(monkeypatch, os="Darwin 24.1.0 arm64", cpu_model="Apple M2 Pro", ram_mib=32 * 1024)


def cards_words(*parts):
    return [word for word in ONLY_ON_CARDS if word in str(parts)]


def spread(answer):
    return answer.time.job_high_s / answer.time.job_low_s


def test_a_mac_is_answered_only_when_it_is_named():
    assert not any(find_gpu(answer.name).is_mac for answer in ask(model="resnet50").gpus)
    found = ask(model="resnet50", gpu=AIR)
    assert [answer.name for answer in found.gpus if find_gpu(answer.name).is_mac] == ["Apple M2 8-core 16 GB"]
    assert found.assumptions[0] == "the M2 with 8 GPU cores"
    assert found.focus.name not in [offer.gpu for offer in found.offers]


@pytest.mark.parametrize("inference", [False, True])
def test_a_macs_memory_has_a_cards_tensors_no_context_and_a_wider_range(inference):
    found = ask(model="resnet50", gpu=AIR, owned=True, inference=inference)
    chip, card = found.focus, on(found, "RTX 4090")
    assert chip.memory == card.memory.but(context_mib=0)
    assert chip.peak_high_mib / chip.peak_mib > card.peak_high_mib / card.peak_mib
    assert "No published reading covers PyTorch's memory on a Mac" in " ".join(chip.notes)
    assert [offer.kind for offer in found.offers if offer.gpu == chip.name] == ["own"]
    assert chip.scaling == ()


def test_training_on_a_mac_holds_the_attention_scores():
    found = ask(**BERT, batch_size=8, gpu="M2 Max 96 GB")
    assert found.focus.memory.activations_mib > 1.3 * on(found, "RTX 4090").memory.activations_mib


@pytest.mark.parametrize("job", [JOB, {"model": "transformers:bert-large", "seq_len": 512}])
def test_nothing_said_of_a_mac_is_only_for_cards(job):
    found = ask(**job, gpu="M1 8 GB", owned=True)
    said = (tables.card_notes(found.focus), tables.memory_rows(found.focus), tables.remedy_rows(found))
    assert cards_words(*said) == []


def test_this_mac_is_a_gpu_in_hand_and_its_runs_are_forecast(mac):
    found = ask(**JOB)
    assert [offer.gpu for offer in found.offers if offer.kind == "own"] == [PRO]
    assert "the M2 Pro with 16 GPU cores" in found.assumptions
    forecast = forecasts.forecast(CNN.but(device="mps"), trace=False)
    assert (forecast.device_name, forecast.replayed) == (PRO, False)
    assert forecast.epoch_s == pytest.approx(on(found, PRO).time.epoch_s, rel=0.1)


def test_a_named_mac_is_forecast_without_a_graph():
    forecast = forecasts.forecast(CNN.but(device="cpu"), AIR, trace=False)
    assert (forecast.device_name, forecast.replayed) == ("Apple M2 8-core 16 GB", False)


def test_a_run_on_this_mac_corrects_its_times(mac):
    run = store(CNN.but(device="mps"), 1e4, machine=mac)
    assert on(ask(**JOB), PRO).correction.run_ids == (run.id,)


def test_an_owners_name_replaces_what_the_machine_tells(monkeypatch, mac):
    def in_hand(gpu):
        return [offer.gpu for offer in ask(model="resnet50", gpu=gpu, owned=True).offers if offer.kind == "own"]

    assert in_hand("M2 Pro 19-core 32 GB") == ["Apple M2 Pro 19-core 32 GB"]
    use_machine(monkeypatch, gpus=[Gpu(index=0, name="NVIDIA GeForce RTX 4060 Laptop GPU", memory_mib=8188)])
    assert in_hand("RTX 4060 laptop 45 W") == ["GeForce RTX 4060 Mobile 45 W"]


def test_rows_name_a_mac_a_laptops_power_and_an_arc(tmp_path):
    names = ("Apple M1 Pro 16-core", "RTX 4060 laptop 45 W", "Arc B580")
    cases = tmp_path / "cases.csv"
    cases.write_text("model,batch_size,gpu\n" + "".join(f"resnet50,32,{name}\n" for name in names))
    rows = mlhw_json("predict", str(cases))["rows"]
    assert all(row["pred_step_ms"] and row["pred_peak_mib"] for row in rows)
    for row, says in zip(rows, ("M1 Pro 16-core 16 GB", "at 45 W", "Intel GPU"), strict=True):
        assert says in row["note"]


@pytest.mark.parametrize("model", ["Llama 3.2 3B", "Llama 3.1 8B"])
def test_a_fine_tune_on_a_mac_uses_only_what_a_mac_runs(model):
    found = ask(model=model, gpu="M3 Pro 18 GB", owned=True)
    tune, chip = found.fine_tune, found.focus
    on_the_mac = [plan for plan in tune.grid if plan.gpu == chip.name]
    assert (tune.method, chip.memory.context_mib) == ("lora", 0)
    assert chip.fit == ("yes" if "3B" in model else "no")
    assert [plan.method for plan in on_the_mac] == ["full", "lora"]
    assert cards_words(chip.notes, tune.code, tune.remedy, [plan.changes for plan in on_the_mac]) == []
    assert [row["QLoRA"] for row in tables.grid_rows(found) if "Apple" in row["GPU"]] == ["Not predicted"]
    assert spread(chip) > 1.5 * spread(on(found, "RTX 4090"))


@pytest.mark.parametrize(
    ("setting", "way_out"),
    [
        ({"method": "qlora"}, "method lora"),
        ({"optimizer": "paged_adamw"}, "adamw or adafactor"),
        ({"offload": "activations"}, "leave that out"),
        ({"chunked_loss": True}, "leave it out"),
        ({"precision": "tf32"}, "fp32 or bf16"),
    ],
)
def test_what_a_mac_cannot_fine_tune_is_refused_if_it_is_named_and_else_passed_over(mac, setting, way_out):
    with pytest.raises(InputError, match=f"not predicted on a Mac.*{way_out}"):
        ask(model="Llama 3.2 3B", gpu=AIR, **setting)
    found = ask(model="Llama 3.2 3B", **setting)
    assert found.decision.action == "rent"
    assert any("not predicted on a Mac" in note for note in found.notes)


def test_a_mac_in_hand_does_not_stop_qlora_on_a_named_card(mac):
    assert ask(model="Llama 3.1 8B", gpu="RTX 3060").fine_tune.method == "qlora"


@pytest.mark.parametrize(
    "job", [{"model": "resnet50"}, {"model": "Llama 3.2 1B"}, {"model": "Llama 3.2 1B", "inference": True}]
)
def test_an_arc_and_a_laptop_have_wider_ranges_and_say_why(job):
    found = ask(**job, gpu="Arc B580", budget=300, hours_per_week=100)
    assert spread(found.focus) > 1.3 * spread(on(found, "RTX 4060"))
    assert "Intel" in " ".join(found.focus.notes)
    assert "Arc B580" not in [offer.gpu for offer in found.offers]
    laptop, stated = on(found, "RTX 4060 laptop"), ask(**job, gpu="RTX 4060 laptop 45 W").focus
    assert "35 to 115 W" in " ".join(laptop.notes)
    assert spread(stated) < spread(laptop)
    assert stated.time.job_s > laptop.time.job_s


@pytest.mark.parametrize(("gpu", "warned"), [(AIR, True), ("Arc B580", True), ("4060 laptop", True), ("4060", False)])
def test_advice_to_keep_a_little_measured_gpu_says_that_it_is_unsure(gpu, warned):
    found = ask(model="resnet50", samples=500, gpu=gpu, owned=True)
    assert found.decision.action == "own"
    assert any("less sure than most" in note for note in found.notes) == warned


def test_an_arc_runs_quantised_weights_only_in_llama_cpp():
    with pytest.raises(InputError, match=r"Intel GPU only for llama\.cpp"):
        ask(model="Llama 3.1 8B", gpu="Arc B580", engine="vllm", quantisation="AWQ")


def test_a_mac_has_no_price():
    with pytest.raises(InputError, match="whole computer"):
        prices.set_card_prices({AIR: 1000})
