"""Answers that must agree with each other, and with what a person would advise."""

import json

import pytest

from mlhw import datasets
from mlhw.advisor import prices
from mlhw.advisor.question import Question
from mlhw.errors import InputError
from mlhw.lab.estimates import workload_for
from mlhw.report import tables
from mlhw.results import Setup
from mlhw.spec import RunSpec
from tests.lab.estimates.test_advice import ask, store


def test_an_encoder_is_fine_tuned_unless_pretraining_is_asked_for():
    tuned, pretrained = ask(model="bert-base"), ask(model="bert-base", pretraining=True)
    assert (tuned.work.job.n_classes, pretrained.work.job.n_classes) == (2, None)
    assert "a fine-tune's classifier of 2 classes, not pre-training" in tuned.assumptions
    assert tuned.gpus[0].peak_mib < pretrained.gpus[0].peak_mib
    with pytest.raises(InputError, match="Pre-training has no classes"):
        ask(model="bert-base", pretraining=True, classes=3)


@pytest.mark.parametrize(
    ("model_type", "head", "classes"),
    [("electra", "ElectraForPreTraining", 2), ("bert", "BertForQuestionAnswering", None), ("gpt2", "GPT2Model", None)],
)
def test_the_head_follows_the_configuration_and_not_its_path(tmp_path, model_type, head, classes):
    file = tmp_path / "robert.json"
    file.write_text(json.dumps({"model_type": model_type, "architectures": [head], "vocab_size": 99}))
    assert workload_for(Question(model=f"transformers:{file}")).job.n_classes == classes


@pytest.mark.parametrize("budget", [2000, 6000])
def test_checking_the_advised_card_leaves_its_build_as_it_was(budget):
    question = {"model": "bert-base", "budget": budget, "hours_per_week": 25}
    advised = ask(**question)
    assert advised.decision.action == "buy"
    assert ask(**question, gpu=advised.decision.choice.gpu).builds == advised.builds


def test_a_checked_card_gets_a_power_supply_that_carries_it_and_the_swap_is_said():
    plan = ask(model="bert-base", budget=2000, gpu="rtx 5090").builds[-1]
    assert next(check.passed for check in plan.checks if check.part == "PSU")
    assert "650 W supply would not carry it" in plan.price_note


def test_a_tiny_job_is_offered_neither_several_gpus_nor_a_purchase():
    found = ask(model="mlp", gpu="T4", hours_per_week=100)
    assert found.decision.action == "cpu"
    assert [row["GPUs"] for row in tables.scaling_rows(found.focus)] == ["1"]
    assert "Several GPUs would not help" in tables.card_notes(found.focus)
    assert {offer.time.n_gpus for offer in found.offers} == {1}
    assert len(tables.scaling_rows(ask(model="resnet50").focus)) == 4


def test_a_job_of_centuries_is_offered_nothing():
    found = ask(model="bert-large", samples=10**12, gpu="rtx 5090", owned=True, hours_per_week=10)
    assert found.decision.headline == "This job is too long for one machine."
    assert tables.shortlist_rows(found) == []


def test_a_job_of_seconds_is_tried_on_the_cpu_and_one_of_minutes_in_a_free_notebook():
    assert ask(model="resnet18", samples=500).decision.action == "cpu"
    assert ask(model="resnet18", samples=50_000).decision.headline == "Use Colab's free T4."


MNIST = {"model": "smallcnn", "dataset": "mnist"}


def on_this_cpu(preset, epoch_s, **options):
    data = datasets.describe("mnist").but(fingerprint="made-up")
    setup = Setup(device_name="CPU", data=data, options=options)
    return store(RunSpec(**MNIST, preset=preset, epochs=10), epoch_s, setup=setup)


def test_the_cpu_meets_the_gpus_in_one_loop_and_its_tuned_loop_is_a_choice_of_its_own():
    plain = on_this_cpu("reference", 600)
    assert ask(run=plain.id).decision.action == "rent"
    on_this_cpu("tuned", 6, capture=True)
    found = ask(run=plain.id)
    assert (found.cpu.time.epoch_s, found.work.job.replay, found.work.job.textbook_loader) == (600, "off", True)
    assert found.decision.headline == "Your CPU is enough, with a better loop."
    assert "tuned loop, which the GPUs' times are not for" in found.decision.reason.partition(". ")[0]
    choices = [row["Choice"] for row in tables.shortlist_rows(found)]
    assert {"Use this CPU", "Use this CPU, with a tuned loop"} <= set(choices)


def test_the_first_sentence_names_kernels_that_only_the_cpu_had():
    run = on_this_cpu("tuned", 2, capture=True, skip_zeros=True)
    found = ask(run=run.id)
    assert found.work.job.may_replay
    for text in (found.decision.reason, tables.cpu_sentences(found.cpu, found.focus)):
        assert "kernels that the GPUs lack" in text.partition(". ")[0]


def test_a_step_that_the_cpu_could_not_replay_is_not_priced_as_a_cuda_graph():
    found = ask(run=on_this_cpu("tuned", 2, capture=False).id)
    assert (found.cpu.time.provenance, found.work.job.may_replay) == ("measured", False)


def test_a_run_on_other_data_of_the_same_name_is_not_this_jobs_time():
    on_this_cpu("tuned", 2)
    assert ask(**MNIST).cpu is None


def test_a_slice_is_answered_for_by_its_own_memory_and_takes_no_price():
    name = "NVIDIA A100-SXM4-80GB MIG 1g.10gb"
    for model in ("bert-large", "7B"):
        focus = ask(model=model, gpu=name, owned=True).focus
        assert (focus.fit, focus.scaling) == ("no", ()) and focus.usable_mib < 10 * 1024
    with pytest.raises(InputError, match="whole cards"):
        prices.set_card_prices({name: 100})
