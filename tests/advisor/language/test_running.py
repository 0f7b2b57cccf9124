"""The advice on running a language model, and its tables."""

import re

import pytest

from mlhw.advisor.advice import Situation
from mlhw.advisor.language.running import running_advice
from mlhw.advisor.prices import load_prices
from mlhw.advisor.question import Question
from mlhw.errors import InputError
from mlhw.predictor.catalog import find_gpu, gpus_and_macs
from mlhw.report import tables
from mlhw.workloads.language.names import language_model


def ask(model="Llama 3.1 8B", **settings):
    question = Question(model=model, inference=True, **settings)
    own = [find_gpu(question.gpu)] if question.owned else []
    return running_advice(question, language_model(model), Situation(prices=load_prices(), own_gpus=own))


def test_the_answer_leads_and_the_rest_follows():
    advice = ask(gpu="rtx 3060", owned=True)
    focus, decision = advice.running.focus, advice.decision
    assert re.fullmatch(
        r"Llama 3.1 8B runs on your RTX 3060 12 GB in Q4_K_M, at about \d\d tokens a second.", decision.headline
    )
    assert f"up to {focus.longest_context:,} tokens" in decision.reason
    assert f"A rented {decision.rent.title} (${decision.rent.usd_per_hour:.2f} an hour" in decision.reason
    assert decision.action == "own"
    assert {"llama.cpp", "weights in Q4_K_M", "one sequence at a time"} <= set(advice.assumptions)
    assert len(advice.running.gpus) == len(gpus_and_macs())
    assert advice.focus.peak_mib == pytest.approx(sum(dict(advice.focus.memory).values())) == focus.peak_mib


def test_the_time_and_the_cost_follow_from_the_speeds():
    advice = ask(gpu="RTX 4090", samples=1001, batch_size=4, new_tokens=100)
    focus = advice.running.focus
    batch_s = focus.first_token_s + 4 * 100 / focus.generated.per_s
    rented = next(offer for offer in advice.offers if offer.kind == "rent" and offer.gpu == focus.gpu)
    assert rented.time.job_s == advice.focus.time.job_s == pytest.approx(251 * batch_s)
    assert focus.usd_per_million_tokens == pytest.approx(rented.usd_per_hour * batch_s / 3600 * 1e6 / 400)


@pytest.mark.parametrize(
    ("model", "settings", "changes"),
    [
        ("Llama 3.1 8B", {"gpu": "rtx 3060", "quantisation": "f16"}, "weights in Q8_0"),
        ("Llama 3.1 8B", {"gpu": "rtx 3060", "seq_len": 8000, "batch_size": 16}, "4 sequences at a time"),
        ("Llama 3.1 8B", {"gpu": "rtx 3060", "seq_len": 100_000}, r"a context of 4\d,\d\d\d tokens"),
        ("Llama 3.1 8B", {"gpu": "T4", "engine": "vllm"}, "weights in FP8"),
        ("Llama 3.1 70B", {"gpu": "4090"}, "2 GPUs"),
        ("Llama 3.1 70B", {"gpu": "M1 Max 32-core 32 GB"}, "a Mac of 64 GB"),
    ],
)
def test_what_does_not_fit_gets_the_mildest_change_that_does(model, settings, changes):
    advice = ask(model, **settings)
    focus, remedy = advice.running.focus, advice.running.remedy
    assert (focus.fit, focus.generated, remedy.fit) == ("no", None, "yes")
    assert re.fullmatch(changes, " and ".join(remedy.changes))
    assert re.search(f"does not fit .* but (runs|would run) with {changes}, at about", advice.decision.headline)
    assert list(tables.running_memory_rows(advice)[0]) == ["Part", "As asked", "With the changes"]


def test_where_nothing_helps_no_speed_is_given():
    advice = ask("Llama 3.1 405B", gpu="M1")
    assert advice.running.remedy is None
    assert "tokens a second" not in advice.decision.headline
    assert tables.running_speed_sentence(advice) == ""


def test_a_model_too_large_for_any_one_gpu_is_rented_several_and_not_as_a_training_job():
    advice = ask("Llama 3.1 405B", engine="vllm")
    assert advice.running.focus.n_gpus == advice.decision.choice.time.n_gpus > 1
    assert advice.running.focus.fit == "yes"
    assert "train" not in " ".join([advice.recommendation, *advice.notes]).lower()


def test_the_terms_of_the_question_decide():
    assert ask().decision.action == "rent"
    often = ask(hours_per_week=80, budget=1000).decision
    assert often.action == "buy" and often.choice.upfront_usd <= 1000 and f"Buy an {often.choice.title}" in often.reason
    assert "over the budget" in ask(budget=0).decision.reason
    assert {offer.terms for offer in ask(spot=True).offers} > {offer.terms for offer in ask().offers}
    assert {offer.time.n_gpus for offer in ask(n_gpus=2).offers} == {2}


def test_a_mac_is_answered_with_what_was_assumed_and_is_never_for_sale():
    advice = ask(gpu="M2 Ultra", owned=True)
    assert advice.decision.headline.startswith("Llama 3.1 8B runs on your Apple M2 Ultra 60-core 64 GB")
    assert "60 GPU cores" in advice.assumptions[0] and "64 GB" in advice.assumptions[1]
    assert [offer.kind for offer in advice.offers if offer.gpu.startswith("Apple")] == ["own"]
    assert [row["Fit"] for row in tables.engine_rows(advice)] == ["Fits", "Does not run", "Fits"]
    with pytest.raises(InputError, match="vLLM does not run"):
        ask(gpu="M2 Ultra", engine="vllm")


@pytest.mark.parametrize(
    ("settings", "run_as"),
    [
        ({"quantisation": "awq"}, ("vLLM", "AWQ")),
        ({"quantisation": "nf4"}, ("transformers", "NF4")),
        ({"precision": "bf16"}, ("llama.cpp", "BF16")),
        ({"engine": "llama.cpp-metal", "quantisation": "8-bit"}, ("llama.cpp", "Q8_0")),
    ],
)
def test_the_engine_and_the_format_follow_from_each_other(settings, run_as):
    focus = ask(**settings).running.focus
    assert (focus.engine, focus.quantisation) == run_as


def test_what_does_not_count_or_goes_too_far_is_said():
    assert "The precision, float32, does not count" in ask(precision="fp32").notes[0]
    assert "made for a context of at most 131,072" in ask(gpu="B200", seq_len=131_072).decision.reason


def test_the_grid_and_the_list_agree_with_the_focus():
    advice = ask(gpu="rtx 3060", owned=True)
    mine = tables.running_grid_rows(advice)[0]
    assert list(mine) == ["GPU", "F16", "Q8_0", "Q4_K_M", "Q3_K_M"]
    assert (mine["GPU"], mine["F16"]) == ("Your RTX 3060 12 GB", "Does not fit")
    assert mine["Q4_K_M"] == tables.serving_cell(advice.running.focus)
    rates = [row["Tokens/s"] or 0 for row in tables.every_running_gpu_rows(advice)]
    assert rates == sorted(rates, reverse=True) and rates[-1] == 0
    assert len(tables.running_gpu_rows(advice)) == len(rates)


@pytest.mark.parametrize(
    ("settings", "expected"), [({}, "Q8_0"), ({"quantisation": "Q6_K"}, "Q6_K"), ({"engine": "vllm"}, "BF16")]
)
def test_a_gguf_tag_in_the_name_is_llama_cpps_default(settings, expected):
    assert ask("llama3.1:8b-instruct-q8_0", gpu="4090", **settings).running.focus.quantisation == expected


def test_hardware_that_the_asker_lacks_is_said_to_be_so():
    decision = ask("Llama 3.3 70B", gpu="rtx 3060", owned=True, budget=2000).decision
    assert "but would run with 4 GPUs" in decision.headline
    assert "GiB on each GPU, and a context" in decision.reason and "which is over the budget" in decision.reason
