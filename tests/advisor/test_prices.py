from concurrent.futures import ThreadPoolExecutor

import pytest

from mlhw.advisor import builds, prices
from mlhw.advisor.tutorial.guide import guide
from mlhw.advisor.tutorial.rating import rate_machine
from mlhw.errors import InputError
from mlhw.predictor.catalog import find_gpu
from mlhw.results import Gpu, Machine

RTX_4090 = "GeForce RTX 4090"


def test_shipped_prices_are_dated_sourced_and_called_launch_prices():
    shipped = prices.load_prices()
    assert shipped.cards[RTX_4090].label == "2022 launch price"
    assert all(rental.as_of.startswith("2026") and rental.source != prices.YOURS for rental in shipped.rentals)


def test_an_edit_persists_and_can_be_undone():
    prices.set_card_prices({"rtx 4090": 2100})
    prices.set_part_prices({"Budget/RAM": 300})
    edited = prices.load_prices()
    assert (edited.cards[RTX_4090].usd, edited.cards[RTX_4090].label) == (2100, "your price, from today")
    assert edited.builds[0].total_usd == 1430
    prices.set_card_prices({"rtx 4090": None})
    assert prices.load_prices().cards[RTX_4090].usd == 1599
    prices.reset_prices()
    assert prices.load_prices().builds[0].total_usd == 1230
    assert "Budget/RAM" in prices.edits_path().with_suffix(".json.old").read_text()


@pytest.mark.parametrize("usd", [0, -5, float("nan"), float("inf"), "cheap"])
def test_a_bad_price_is_refused_and_earlier_edits_stay(usd):
    prices.set_card_prices({"T4": 500})
    with pytest.raises(InputError, match="usd cannot be"):
        prices.set_card_prices({"rtx 3090": 700, "rtx 4090": usd})
    assert list(prices.load_prices().edits.cards) == ["Tesla T4"]


def test_edits_made_at_once_are_all_kept():
    names = ["rtx 3060", "rtx 3070", "rtx 3090", "rtx 4070", "rtx 4080", "rtx 4090"]
    with ThreadPoolExecutor(len(names)) as pool:
        list(pool.map(lambda name: prices.set_card_prices({name: 400}), names))
    assert len(prices.load_prices().edits.cards) == len(names)


def test_a_damaged_file_is_named_and_never_overwritten(home):
    home.mkdir()
    prices.edits_path().write_text('{"cards": ')
    with pytest.raises(InputError, match=r"prices\.json cannot be read"):
        prices.set_card_prices({"T4": 500})
    assert prices.edits_path().read_text() == '{"cards": '


@pytest.mark.parametrize(("budget", "name"), [(1229, None), (1230, "Budget"), (2400, "Mid-range"), (1e6, "Multi-GPU")])
def test_the_best_build_goes_by_summed_parts_and_not_the_headline(budget, name):
    assert getattr(builds.best_build(guide().builds, budget), "name", None) == name


def checks(build, gpu, dataset_gb):
    plan = builds.variant(guide().builds[build], find_gpu(gpu), None, dataset_gb)
    return {check.part: check.passed for check in plan.checks}


def test_a_variant_is_checked_for_power_ram_and_storage():
    assert checks(0, "rtx 5060", 16) == {"PSU": True, "RAM": True, "Storage": True}
    assert checks(0, "rtx 5090", 17) == {"PSU": False, "RAM": False, "Storage": True}
    assert checks(0, "rtx 5060", 3000)["Storage"] is False
    assert checks(3, "rtx 5090", 1)["PSU"] is False  # two of them
    assert checks(2, "H100 SXM", 1)["GPU"] is False


def test_the_power_rule_is_called_our_own():
    psu = builds.variant(guide().builds[0], find_gpu("rtx 5090"), None, None).checks[0]
    assert psu.text.startswith("650 W is too small: our rule of thumb asks for 1,000 W")  # 575 + 65 + 320


def test_a_variant_swaps_only_the_cards_price():
    card = find_gpu("rtx 5070")
    plan = builds.variant(guide().builds[0], card, prices.load_prices().cards[card.name], None)
    assert plan.total_usd == 1230 - 400 + 549 == sum(part.usd for part in plan.parts)


def test_edits_that_were_set_aside_are_never_overwritten():
    kept = []
    for usd in (501, 502):
        prices.set_card_prices({"T4": usd})
        kept.append(prices.reset_prices())
    assert "501" in kept[0].read_text() and "502" in kept[1].read_text()


def test_a_computer_round_a_card_gets_a_power_supply_to_suit():
    small, large = (builds.host_for(guide().builds, find_gpu(name)) for name in ("rtx 5060", "rtx 5090"))
    assert (small.psu_w, builds.host_usd(small), large.psu_w, builds.host_usd(large)) == (650, 830, 1000, 930)


def test_a_machine_is_rated_by_its_name_plate_though_it_reports_less():
    machine = Machine(name="desk", ram_mib=31_900, gpus=(Gpu(index=0, name="Tesla T4", memory_mib=15_360),))
    tiers = {rating.part: rating.tier for rating in rate_machine(machine, cores=8, disk_gb=500)}
    assert tiers == {"CPU": "Development", "RAM": "Recommended", "GPU": "High", "Storage": "Below the lowest"}
