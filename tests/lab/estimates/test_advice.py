"""Whole answers. The runs here are made up, to check what the advisor does with stored ones."""

import uuid
from datetime import UTC, datetime

import pytest

from mlhw import datasets
from mlhw.advisor import prices
from mlhw.advisor.question import Question
from mlhw.errors import InputError
from mlhw.lab.estimates import advice, cpu_rates, forecasts, guide_checks
from mlhw.machine.snapshot import machine_name
from mlhw.predictor.catalog import find_gpu
from mlhw.results import Epoch, Gpu, Machine, Notice, Run, Setup
from mlhw.spec import RunSpec
from mlhw.store import runs
from tests.in_process import mlhw, mlhw_json

BERT = {"model": "transformers:bert-base", "seq_len": 512, "classes": 2, "precision": "amp"}
CNN = RunSpec(model="torchvision:resnet50", dataset="cifar10", batch_size=512, device="cuda")


def ask(**question):
    return advice.answer(Question.parse(question), measure=False)


def on(found, gpu):
    return next(answer for answer in found.gpus if answer.name == find_gpu(gpu).name)


def store(spec, epoch_s, **changes):
    run = Run(
        id=f"r-{uuid.uuid4().hex[:8]}",
        spec=spec,
        created_at=datetime.now(UTC),
        status="succeeded",
        wall_s=10 + 3 * epoch_s,
        machine=Machine(name=machine_name(), gpus=(Gpu(index=0, name="Tesla T4", memory_mib=15360),)),
        setup=Setup(device_name="CPU" if spec.device == "cpu" else "Tesla T4", data=datasets.describe(spec.dataset)),
        epochs=[Epoch(epoch=number, train_s=epoch_s) for number in (1, 2, 3)],
    ).but(**changes)
    runs.add([run])
    return run


def test_one_fine_tune_is_rented_on_demand_and_constant_use_is_bought():
    once = ask(**BERT, budget=2000, free=False).decision
    assert once.reason.endswith("Times are predicted.")
    assert (once.action, once.choice.terms, once.choice.time.n_gpus) == ("rent", "on demand", 1)
    assert once.choice.run_usd < 5
    always = ask(**BERT, budget=2000, hours_per_week=120).decision
    assert always.action == "buy"
    assert "launch price" in always.reason
    assert always.choice.upfront_usd * 1.2 <= 2000  # not the $1,999 card that no shop has at that price


def test_only_supported_cards_that_a_person_can_get_are_offered():
    offers = ask(**BERT).offers
    assert all(find_gpu(offer.gpu).supported for offer in offers)
    assert {find_gpu(offer.gpu).market for offer in offers if offer.kind == "buy"} == {"new"}
    assert {offer.terms for offer in offers if offer.kind == "rent"} == {"on demand", "free"}


def test_a_whole_machines_price_serves_only_that_many_gpus_and_is_called_an_assumption():
    prices.set_rentals([prices.Rental(provider="Whole", gpu="L4", min_gpus=8, usd_per_hour=0.01)])
    (offer,) = (offer for offer in ask(**BERT).offers if offer.provider == "Whole")
    assert offer.time.n_gpus == 8 and "we assume 8 GPUs at least" in offer.price_note


def test_spot_and_marketplace_prices_count_only_when_asked_for_and_carry_a_warning():
    plain, cheap = ask(**BERT, free=False), ask(**BERT, spot=True, free=False)
    assert cheap.decision.choice.run_usd < plain.decision.choice.run_usd
    assert any("one host's ask" in note or "taken back" in note for note in cheap.notes)


def test_a_second_hand_card_competes_once_it_has_a_price():
    prices.set_card_prices({"rtx 4090": 300})
    assert ask(**BERT, hours_per_week=40).decision.headline == "Buy an RTX 4090."


def test_a_whole_computer_costs_the_budget_more():
    card, computer = (ask(**BERT, budget=1000, whole_computer=whole).decision.buy for whole in (False, True))
    assert card is not None
    assert computer is None


def test_a_job_that_does_not_fit_gets_five_remedies_and_a_card_that_does():
    found = ask(model="transformers:bert-large", gpu="rtx 3060")
    assert found.focus.fit == "no"
    assert len(found.remedies) == 5
    assert all(remedy.peak_mib < found.focus.peak_mib and remedy.job_s > 0 for remedy in found.remedies)
    assert found.remedies[4].change == "BERT-base"
    assert on(found, found.cheapest_card.gpu).fit == "yes"


def test_a_batch_too_large_for_any_gpu_is_accumulated():
    decision = ask(model="transformers:gpt2-xl", seq_len=1024, batch_size=512, samples=2000).decision
    assert decision.choice.split
    assert f"in {decision.choice.time.accumulation} parts" in decision.headline


def test_a_card_that_is_owned_is_kept():
    assert ask(**BERT, gpu="rtx 3090", owned=True).decision.headline == "Use the RTX 3090 that you have."


def test_an_owned_card_that_pytorch_dropped_is_left_out_and_said_to_be():
    found = ask(model="resnet18", gpu="K80", owned=True)
    assert found.decision.action == "rent" and "PyTorch no longer runs on your K80." in found.notes


def test_too_large_a_batch_for_inference_is_not_blamed_on_the_model():
    found = ask(model="resnet18", batch_size=100_000, inference=True)
    assert "holds it at this batch size" in found.recommendation and found.remedies[0].fit == "yes"


def test_a_parameter_count_gives_only_a_lower_bound():
    found = ask(model="dall-e")
    assert "lower bound" in found.recommendation
    assert "The smallest GPU to hold that has 48 GB" in ask(model="dall-e", inference=True).recommendation
    assert on(found, "4090").peak_mib > 12e9 * 16 / 2**20
    assert {(answer.fit, answer.step_ms) for answer in found.gpus} == {("no", None), ("tight", None)}


def test_a_classical_model_needs_no_gpu():
    assert ask(model="forest").decision.action == "cpu"


def test_linear_regression_takes_a_target_of_a_few_whole_numbers_as_a_run_would(tmp_path):
    (tmp_path / "ratings.csv").write_text("size,rating\n" + "".join(f"{n * 7 % 11}.5,{n % 3}\n" for n in range(33)))
    assert ask(model="linear", dataset=str(tmp_path / "ratings.csv")).decision.action == "cpu"


@pytest.mark.parametrize(
    ("question", "message"),
    [
        ({}, "Name a model"),
        ({"model": "torchvision:resnet51"}, "resnet50"),
        ({"model": "mlp", "gpu": "rtx 4091"}, "RTX 4090"),
        ({"model": "mlp", "gpu": "780M"}, "integrated"),
        ({"model": "mlp", "owned": True}, "needs the GPU's name"),
        ({"model": "mlp", "hours_per_week": 169}, "hours_per_week cannot be"),
        ({"model": "mlp", "budget": float("nan")}, "budget cannot be"),
        ({"model": "resnet50", "seq_len": 128}, "does not read tokens"),
        ({"model": "smallcnn", "dataset": "iris"}, "learns from images"),
    ],
)
def test_a_bad_question_names_its_cause(question, message):
    with pytest.raises(InputError, match=message):
        ask(**question)


def test_a_stored_run_gives_the_job_and_other_settings_override_it():
    run = store(CNN.but(epochs=7), 30)
    work = ask(run=run.id, precision="amp").work
    assert (work.job.batch_size, work.epochs, work.samples, work.job.precision) == (512, 7, 50_000, "amp")


def test_a_stored_run_cannot_start_a_python_file(tmp_path):
    file = tmp_path / "net.py"
    file.write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\ndef build(): ...")
    run = store(CNN.but(model=f"{file}:build"), 30)
    with pytest.raises(InputError, match="Python file"):
        advice.advise(run=run.id)
    assert advice.observations(trace=True) == []
    assert not (tmp_path / "ran").exists()


def test_runs_on_a_gpu_correct_that_gpu_alone():
    job = {"model": CNN.model, "dataset": CNN.dataset, "batch_size": 512}
    before, other_before = ask(**job), ask(**BERT)
    predicted_s = on(before, "T4").time.epoch_s
    store(CNN, 4 * predicted_s)
    store(CNN, 99 * predicted_s, notices=[Notice(code="disturbed", text="")])
    after, other_after = ask(**job), ask(**BERT)
    assert [seen.ratio for seen in after.observations] == [pytest.approx(4)]
    assert on(after, "T4").time.epoch_s == pytest.approx(4 * predicted_s)
    assert on(other_after, "T4").step_ms == pytest.approx(2 * on(other_before, "T4").step_ms)  # half way, in logs
    assert on(after, "L4").time == on(before, "L4").time


def test_a_slow_host_does_not_correct_a_job_that_keeps_the_gpu_busy():
    store(RunSpec(device="cuda"), 5)
    found = ask(**BERT)
    assert len(found.observations) == 1
    assert on(found, "T4").correction is None


def test_a_cuda_graphs_run_is_not_held_to_an_eager_loops_memory_or_launches():
    graph = Setup(device_name="Tesla T4", data=datasets.describe("digits"), options={"capture": True})
    store(RunSpec(device="cuda"), 0.001, setup=graph, peak_gpu_mib=66)
    own_script, ours = ask(model="mobilenet_v2", batch_size=1), ask(model="mlp", batch_size=8)
    assert [(seen.measured_mib, seen.predicted_mib) for seen in ours.observations] == [(66, None)]
    assert on(own_script, "T4").time.bound == "launch" and on(own_script, "T4").correction is None
    assert on(ours, "T4").correction.factor < 1
    for preset, noted in (("tuned", True), ("reference", False)):
        assert ("CUDA graph" in str(forecasts.forecast(RunSpec(preset=preset), "T4").notes)) == noted


def test_a_forecast_prefers_this_machines_own_runs_and_says_so():
    spec = RunSpec(model="smallcnn", dataset="mnist", epochs=3)
    with pytest.raises(InputError, match="not been timed"):
        forecasts.forecast(spec, trace=False)
    run = store(spec, 8)
    store(spec, 80, machine=Machine(name="elsewhere"))
    store(spec.but(batch_size=8), 80)
    found = forecasts.forecast(spec.but(epochs=10, seed=4), trace=False)
    assert (found.provenance, found.run_ids, found.epoch_s, found.job_s) == ("measured", (run.id,), 8, 90)
    assert "earlier runs" in found.sentence
    answer = ask(run=run.id)
    assert answer.cpu.time.provenance == "measured" and "This CPU's time is measured" in answer.recommendation


def test_a_forecast_for_a_catalogue_gpu_agrees_with_the_advice():
    found = forecasts.forecast(CNN, "T4", trace=False)
    answer = on(ask(model=CNN.model, dataset=CNN.dataset, batch_size=512), "T4")
    assert (found.provenance, found.fit, found.epoch_s) == ("predicted", "yes", answer.time.epoch_s)
    assert found.job_low_s < found.job_s < found.job_high_s
    assert found.job_s > CNN.epochs * found.epoch_s


def test_a_forecast_without_tracing_never_waits_for_one():
    with pytest.raises(InputError, match="not been traced"):
        forecasts.forecast(RunSpec(model="mlp:*-77-*"), "T4", trace=False)


def test_every_vram_and_gpu_epoch_figure_of_the_guide_has_ours_beside_it():
    checks = guide_checks.vram_checks()
    assert len(checks) == 6
    assert all(
        check.stated.parameters * 3.9 / 2**20 < check.inference.peak_mib < check.training.peak_mib for check in checks
    )
    epochs = {check.stated.device: check.fp32.epoch_s for check in guide_checks.epoch_checks() if check.stated.gpu}
    assert epochs["GTX 1660 Ti"] > epochs["RTX 3060"] > epochs["RTX 3090"] > epochs["RTX 4090"] > epochs["4× A100 80GB"]


@pytest.mark.slow
def test_the_command_answers_a_model_alone_and_digits_needs_no_gpu():
    found = mlhw_json("advise", "--model", "mlp")
    assert found["recommendation"].startswith("Your CPU is enough.")
    assert "the dataset Digits" in found["assumptions"]
    assert len(found["gpus"]) > 100
    assert all(gpu["fit"] == "yes" and gpu["peak_mib"] > 0 and gpu["step_ms"] > 0 for gpu in found["gpus"])
    assert cpu_rates.cached_cpu_rates() is not None

    text = mlhw("advise", "--model", "bert-large", "--gpu", "t4", "--budget", 2000, "--all").stdout
    for expected in ("Rent ", "Assumed", "does not fit a T4", "CUDA context", "Gradient checkpointing", "Budget build"):
        assert expected in text
    assert "RTX 4090" in mlhw("advise", "--model", "mlp", "--gpu", "rtx 4091", status=2).stderr
