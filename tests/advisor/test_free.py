"""Colab's and Kaggle's free GPUs come before anything paid."""

import pytest

from mlhw.advisor import prices
from mlhw.advisor.question import Question
from mlhw.lab import estimates
from mlhw.report import tables

RESNET = {"model": "torchvision:resnet50", "samples": 100_000}


def asked(**settings):
    return estimates.answer(Question(**settings), measure=False)


def lasting(hours, **settings):
    """The advice on a job that takes a T4 so long."""
    epoch_s = asked(**RESNET, gpu="t4").focus.time.epoch_s
    return asked(model=RESNET["model"], samples=round(100_000 * hours * 3600 / epoch_s), epochs=1, **settings)


def provider(advice):
    choice = advice.decision.choice
    return choice.provider if choice and choice.terms == "free" else None


def test_a_job_that_fits_one_session_is_told_so_before_anything_paid():
    found = lasting(1)
    assert found.recommendation.startswith("Use Colab's free T4. Training takes about 60 min, within one session of 12")
    assert "If you would rather pay, renting" in found.recommendation
    assert (found.decision.action, found.decision.choice.run_usd) == ("rent", 0)
    assert found.decision.rent.run_usd > 0
    assert tables.shortlist_rows(found)[0]["Choice"] == "Use Colab's free T4"


def test_a_long_run_goes_to_the_provider_with_a_quota_and_a_longer_one_is_paid_for():
    assert [provider(lasting(hours)) for hours in (6, 11.5, 50)] == ["Kaggle", None, None]
    assert "resume from checkpoints" in lasting(20).notes[0]
    assert not any("free" in note for note in lasting(50).notes)


def test_no_budget_is_needed_and_free_gpus_can_be_left_out():
    assert provider(lasting(1, budget=0)) == "Colab"
    found = lasting(1, free=False)
    assert found.decision.choice == found.decision.rent
    assert not any(offer.terms == "free" for offer in found.offers)


def test_weekly_use_must_stay_within_a_published_quota():
    assert [provider(lasting(1, hours_per_week=hours)) for hours in (1, 40)] == ["Kaggle", None]


@pytest.mark.parametrize("settings", [{"gpu": "rtx 4090", "owned": True}, {"precision": "bf16"}])
def test_a_better_card_in_hand_or_a_precision_that_the_t4_lacks_rules_it_out(settings):
    assert provider(lasting(1, **settings)) is None


def test_the_cards_and_limits_can_be_edited():
    colab, kaggle = prices.load_prices().free
    prices.set_free(colab.but(session_h=None))
    assert provider(lasting(1)) == "Kaggle"
    prices.set_free(kaggle.but(gpu="l4"))
    assert lasting(1).decision.headline == "Use Kaggle's free L4."
    assert lasting(1).decision.choice.price_note == "its limits are from today"


def test_a_fine_tune_is_told_of_a_free_gpu_by_its_own_method_or_by_another():
    small = asked(model="Qwen2.5 0.5B", samples=1000)
    assert small.decision.headline.startswith("Use Colab's free T4")
    unsure = asked(model="Llama 3.1 8B", samples=500)
    assert unsure.recommendation.startswith("You need not pay: QLoRA") and "pay: Rent an" in unsure.recommendation
    large = asked(model="Llama 3.1 8B", method="lora", samples=500, epochs=1)
    assert provider(large) is None
    assert large.notes[0].startswith("You need not pay: QLoRA fits one session of a free T4")
