"""Whole answers about fine-tuning. They check what the advisor does with predictions, and not the predictions."""

from pathlib import Path

import pytest

from mlhw import lab, money
from mlhw.advisor.question import Question
from mlhw.lab import estimates
from mlhw.lab.estimates import advice, questions
from mlhw.predictor.catalog import find_gpu
from mlhw.predictor.language.finetune.prediction import predict_fine_tune
from mlhw.report import tables
from mlhw.results import Gpu, Machine
from mlhw.units import duration
from mlhw.workloads.language.names import language_model
from tests.promises.commands import printed, printed_json

LLAMA = "Llama 3.1 8B"


def cell(found, gpu, method):
    return next(plan for plan in found.fine_tune.grid if (plan.gpu, plan.method) == (find_gpu(gpu).name, method))


def test_the_answer_leads_with_the_own_card_and_a_rental_for_the_same_work():
    found = lab.advise(LLAMA, gpu="rtx 3060", owned=True)
    mine, rent = cell(found, "3060", "qlora"), found.decision.rent
    assert found.recommendation.startswith(f"QLoRA fits your RTX 3060 12 GB at batch {mine.micro_batch}")
    rented = f"a rented {rent.title} takes about {duration(rent.time.job_s, 2)}, for {money.about_price(rent.run_usd)}."
    assert found.decision.headline.endswith(f"in about {duration(mine.job_s, 2)}; {rented}")
    assert cell(found, rent.gpu, "qlora").run_usd == pytest.approx(rent.run_usd)
    assert "QLoRA, as LoRA does not fit this GPU's memory" in found.assumptions
    assert {(offer.gpu, offer.time.job_s) for offer in found.offers if offer.kind == "own"} == {(mine.gpu, mine.job_s)}


def test_an_owners_budget_gets_an_answer_whether_it_is_spent_or_not():
    kept = lab.advise(LLAMA, gpu="rtx 3060", owned=True, budget=2000)
    cards = [offer for offer in kept.offers if offer.kind == "buy" and offer.within_budget]
    fastest = min(cards, key=lambda card: card.time.job_s)
    assert kept.notes[0].startswith("You need not spend your $2,000") and fastest.upfront_usd <= 2000
    assert f"{fastest.title} at {money.price(fastest.upfront_usd)}" in kept.notes[0] and "hours a week" in kept.notes[0]
    spent = lab.advise(LLAMA, gpu="rtx 3060", owned=True, budget=2000, hours_per_week=60).decision
    assert spent.action == "buy" and f"{spent.choice.title}, which is worth buying, takes" in spent.headline


def test_the_card_in_this_machine_is_the_one_in_question(monkeypatch):
    machine = Machine(name="desk", gpus=(Gpu(index=0, name="NVIDIA GeForce RTX 3060", memory_mib=12288),))
    for module in (advice, questions):
        monkeypatch.setattr(module, "snapshot", lambda: machine)
    found = lab.advise(LLAMA)
    assert found.recommendation.startswith("QLoRA fits your RTX 3060")
    assert estimates.workload_for(Question(model=LLAMA)) == found.work


def test_the_focus_is_the_predictors_answer_for_the_job_that_is_reported():
    found = lab.advise(LLAMA, gpu="4090", tokens=1_000_000, epochs=2)
    job = found.work.job
    direct = predict_fine_tune(language_model(LLAMA), job, find_gpu("4090"))
    assert (job.method, job.precision, found.fine_tune.remedy) == ("lora", "bf16", None)
    assert found.focus.peak_mib == direct.memory.peak_mib
    assert found.fine_tune.tokens == pytest.approx(2_000_000, rel=0.001)
    assert found.focus.time.job_s == pytest.approx(found.fine_tune.tokens / direct.tokens_per_s, rel=0.01)
    assert direct.with_job(accumulation=job.accumulation // 2).fit != "yes"  # so the part is the largest that fits


def test_a_t4_gets_float16_and_stays_on_offer_unless_bfloat16_is_asked_for():
    found = lab.advise("SmolLM2 135M", gpu="T4", samples=1000)
    assert found.work.job.precision == "fp16" and "float16 weights, as this GPU has no bfloat16" in found.assumptions
    assert cell(found, "T4", "lora").free and any(offer.gpu == "Tesla T4" for offer in found.offers)
    assert "mixed float16" in cell(found, "T4", "full").changes
    fixed = lab.advise("SmolLM2 135M", gpu="T4", samples=1000, precision="bf16")
    assert fixed.work.job.precision == "bf16" and all(offer.gpu != "Tesla T4" for offer in fixed.offers)


def test_what_is_stated_stays_in_the_focus_and_only_the_remedy_changes_it():
    stated = {"method": "lora", "batch_size": 8, "checkpointing": False, "lora_rank": 16}
    found = lab.advise(LLAMA, gpu="4090", **stated)
    remedy = found.fine_tune.remedy
    assert {name: getattr(found.work.job, name) for name in stated} == stated
    assert (found.focus.fit, found.work.job.accumulation) == ("no", 1)
    assert remedy.changes == (f"accumulation in {8 // remedy.micro_batch} parts", "checkpointing")
    assert remedy.slowdown == pytest.approx(remedy.job_s / found.focus.time.job_s) and remedy.slowdown > 1.1
    assert f"per_device_train_batch_size={remedy.micro_batch}," in found.fine_tune.code
    assert not any(phrase.startswith(("batch", "rank", "LoRA")) for phrase in found.assumptions)


def test_a_lighter_method_is_the_last_resort_and_is_never_set_against_the_one_asked_about():
    found = lab.advise(LLAMA, gpu="rtx 3060", owned=True, method="full")
    assert found.fine_tune.remedy.method == "qlora"
    assert found.recommendation.startswith("Full fine-tuning does not fit your RTX 3060 12 GB, but QLoRA does")
    assert "; full fine-tuning on a rented" in found.decision.headline
    assert found.decision.action == "rent" and all(offer.kind != "own" for offer in found.offers)


@pytest.mark.slow
def test_a_model_too_large_for_one_gpu_is_sharded_over_rented_ones():
    found = lab.advise("Llama 3.1 70B", method="full")
    choice, job = found.decision.choice, found.work.job
    assert (job.n_gpus, job.sharding, found.focus.fit) == (choice.time.n_gpus, "zero3", "yes")
    assert job.n_gpus > 1 and f"{job.n_gpus} GPUs" in found.assumptions
    assert {answer.fit for answer in found.gpus} == {"no"} and found.decision.buy is None


def test_nothing_is_said_to_fit_a_card_that_pytorch_dropped():
    found = lab.advise("SmolLM2 135M", gpu="K80", owned=True)
    assert found.recommendation.startswith("PyTorch no longer runs on your K80; LoRA on Colab's free T4")


def test_several_cards_cost_several_times_as_much():
    one, two = (lab.advise("SmolLM2 135M", n_gpus=count, samples=1000) for count in (1, 2))
    prices = [{offer.gpu: offer.upfront_usd for offer in found.offers if offer.kind == "buy"} for found in (one, two)]
    assert prices[0] and prices[1] == {gpu: 2 * usd for gpu, usd in prices[0].items()}
    assert {offer.time.n_gpus for offer in two.offers} == {2}


@pytest.mark.slow
def test_the_terminal_shows_either_task_and_json_has_the_jobs_own_fields():
    asked = "advise --model 'Llama 3.1 8B' --gpu 3060 --owned"
    shown, document = " ".join(printed(f"{asked} --all").split()), printed_json(asked)
    assert shown.startswith(document["recommendation"])
    assert all(text in shown for text in ("Your RTX 3060 12 GB", "With the changes", "load_in_4bit=True"))
    assert (document["work"]["job"]["method"], document["work"]["job"]["lora_rank"]) == ("qlora", 16)
    assert lab.Advice.model_validate(document).work.job.method == "qlora"
    assert "Key-value cache" in printed(f"{asked} --inference --all")
    assert printed_json(f"{asked} --engine vllm")["work"]["job"]["engine"].lower() == "vllm"


def test_the_memory_table_adds_up_to_the_peak():
    rows = tables.fine_tune_memory_rows(lab.advise(LLAMA, gpu="3060"))
    for column in ("As asked", "With the changes"):
        sizes = {row["Part"]: row[column].replace(",", "").split() for row in rows}
        mib = {part: float(number) * (1024 if unit == "GiB" else 1) for part, (number, unit) in sizes.items()}
        peak_mib, _ = mib.pop("Peak"), mib.pop("Usable")
        assert sum(mib.values()) == pytest.approx(peak_mib, rel=0.01)


def test_a_size_gets_a_full_answer_for_a_typical_model_with_builds():
    found = lab.advise("7B", budget=3000)
    assert found.decision.action == "rent" and found.decision.buy.upfront_usd <= 3000
    assert "typical model" in found.recommendation and found.parameters == pytest.approx(7e9, rel=0.03)
    assert found.builds and all("in about" in plan.checks[0].text or not plan.checks[0].passed for plan in found.builds)


@pytest.mark.parametrize("prefix", ["", "transformers:"])
def test_four_bit_weights_are_counted_as_they_are_published(written, small_llama, prefix):
    shape = {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32, "vocab_size": 128256}
    heads = {"num_attention_heads": 32, "num_key_value_heads": 8}
    stored = {"quant_method": "bitsandbytes", "load_in_4bit": True, "bnb_4bit_quant_type": "nf4"}
    found = lab.advise(prefix + written("4bit.json", small_llama | shape | heads | {"quantization_config": stored}))
    adapters_mib = 4 * found.fine_tune.trainable_parameters / 2**20
    assert found.focus.memory.weights_mib - adapters_mib == pytest.approx(5750, rel=0.01)
    assert find_gpu(found.decision.choice.gpu).vram_gb <= 48
    assert {plan.method for plan in found.fine_tune.grid} == {"qlora"}


def test_all_experts_take_memory_and_only_the_chosen_take_time(written, small_llama):
    shape = {"model_type": "mixtral", "architectures": ["MixtralForCausalLM"], "hidden_size": 256, "vocab_size": 1000}
    shape |= {"intermediate_size": 1024, "num_hidden_layers": 2, "num_local_experts": 8}
    asked = {"gpu": "3060", "batch_size": 64, "seq_len": 512}
    two, eight = (
        lab.advise(
            "transformers:" + written(f"{active}.json", small_llama | shape | {"num_experts_per_tok": active}), **asked
        )
        for active in (2, 8)
    )
    assert (two.parameters, two.fine_tune.active_parameters, two.fine_tune.method) == (13_427_968, 3_990_784, "full")
    assert two.focus.memory.weights_mib == pytest.approx(2 * 13_427_968 / 2**20)
    assert eight.focus.step_ms > 2 * two.focus.step_ms


def test_an_adapters_folder_gives_its_own_settings_on_a_frozen_base(written, small_llama):
    written("base/config.json", small_llama)
    settings = {
        "peft_type": "LORA",
        "base_model_name_or_path": "../base",
        "r": 8,
        "target_modules": ["q_proj", "v_proj"],
    }
    found = lab.advise(str(Path(written("adapter/adapter_config.json", settings)).parent))
    assert (found.fine_tune.method, found.fine_tune.trainable_parameters) == ("lora", 53_248)
    assert found.focus.memory.gradients_mib == pytest.approx(4 * 53_248 / 2**20)
    assert "the adapter's rank 8" in found.assumptions


def test_the_images_of_a_vision_language_model_count(written, small_llama):
    encoder = {"model_type": "clip_vision_model", "hidden_size": 256, "intermediate_size": 1024, "patch_size": 14}
    encoder |= {"num_hidden_layers": 4, "num_attention_heads": 4, "image_size": 224}
    model = "transformers:" + written(
        "vl.json", {"model_type": "llava", "text_config": small_llama, "vision_config": encoder}
    )
    seen, blind = (lab.advise(model, gpu="4090", seq_len=512, images=images) for images in (None, 0))
    assert "1 image of 256 tokens in each sample" in seen.assumptions
    assert seen.focus.memory.activations_mib > 1.03 * blind.focus.memory.activations_mib
    assert seen.focus.step_ms > blind.focus.step_ms


@pytest.mark.parametrize(("method", "is_conditional"), [("qlora", True), ("lora", False)])
def test_the_headline_says_when_it_rests_on_quantised_experts(written, small_llama, method, is_conditional):
    experts = {"model_type": "mixtral", "num_local_experts": 4, "num_experts_per_tok": 2}
    found = lab.advise(written("experts.json", small_llama | experts), gpu="T4", method=method, samples=100)
    assert ("needs a stack that quantises experts" in found.decision.headline) is is_conditional
    assert any(row["LoRA"].endswith(", free") for row in tables.grid_rows(found))


def test_a_long_sequence_gets_a_chunked_loss_before_larger_gpus_unless_that_is_ruled_out():
    chunked, whole = (
        lab.advise(LLAMA, seq_len=32_000, **stated).decision.rent for stated in ({}, {"chunked_loss": False})
    )
    assert "a chunked loss" in chunked.time.changes
    assert "a chunked loss" not in whole.time.changes
    assert chunked.run_usd < 0.7 * whole.run_usd
