"""tests/frozen/0.1.0/home is a home folder that mlhw 0.1.0 wrote, less its database and caches. Never edit it.

Its logs hold every type of event. The CPU's and the system's names were replaced, and two runs say that they are made
up. `home.json` is what that version read.
"""

import json
from pathlib import Path

import pytest

from mlhw import lab
from tests.support import within

EXPECTED = json.loads((Path(__file__).parents[1] / "frozen" / "0.1.0" / "home.json").read_bytes())

pytestmark = pytest.mark.usefixtures("stored_home")


def assert_same(record, expected):
    assert within(record.model_dump(mode="json"), expected) == expected


def test_every_run_is_listed():
    assert [row.id for row in lab.list_runs()] == [run["id"] for run in EXPECTED["runs"]]


@pytest.mark.parametrize("expected", EXPECTED["runs"], ids=lambda run: run["name"])
def test_an_event_log_opens_whole(expected):
    assert_same(lab.get_run(expected["id"]), expected)


def test_a_saved_comparison_opens_whole():
    assert_same(lab.get_study("Plants"), EXPECTED["study"])


def test_the_named_dataset_and_the_upload_are_listed(stored_home):
    upload = stored_home / EXPECTED["upload"]
    own = [(entry.name, entry.origin, entry.ready) for entry in lab.list_datasets() if entry.origin != "built-in"]
    assert own == [("plants", "added", True), (str(upload), "uploaded", True)]


def test_the_named_dataset_keeps_its_target_and_its_fingerprint():
    found = lab.inspect_dataset("plants")
    # A column of measurements can be predicted too, which the release that stored this could not do.
    assert_same(found.but(targets=[name for name in found.targets if name != "length_cm"]), EXPECTED["dataset"])


@pytest.mark.slow
@pytest.mark.usefixtures("long_run")
def test_advice_uses_the_edited_prices():
    advice = lab.advise("torchvision:resnet50", budget=3000, hours_per_week=40, gpu="RTX 4070 Ti", spot=True)
    prices = EXPECTED["prices"]

    card = prices["card"]
    (purchase,) = (offer for offer in advice.offers if offer.kind == "buy" and offer.gpu == card["gpu"])
    assert purchase.upfront_usd == card["usd"]
    assert purchase.usd_per_hour == pytest.approx((card["tdp_w"] + prices["host_w"]) / 1000 * prices["usd_per_kwh"])
    assert advice.decision.break_even.years == prices["years"]

    part = prices["part"]
    build = next(build for build in advice.builds if part["build"] in build.name)
    assert [each.usd for each in build.parts if each.kind == part["kind"]] == [part["usd"]]

    rental = prices["rental"]
    assert rented_from(rental["provider"], advice) == (rental["gpu"], rental["spot_usd_per_hour"])
    on_demand = lab.advise("torchvision:resnet50")
    assert rented_from(rental["provider"], on_demand) == (rental["gpu"], rental["usd_per_hour"])


def rented_from(provider, advice):
    (offer,) = (offer for offer in advice.offers if offer.provider == provider and offer.time.n_gpus == 1)
    return offer.gpu, offer.usd_per_hour
