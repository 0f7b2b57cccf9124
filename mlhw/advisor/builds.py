"""Whole computers: the guide's best build for a budget, and that build with another GPU."""

import math
from collections.abc import Sequence

from mlhw import money
from mlhw.advisor.prices import CardPrice, Prices
from mlhw.advisor.tutorial.guide import Build, Part, guide
from mlhw.predictor.catalog import MARKET_TEXT, TORCH_TEXT, GpuSpec
from mlhw.spec import Record
from mlhw.units import figure

# Our judgement, not the guide's: the other parts, and room for the spikes that a card draws above its rating.
PSU_SPARE_W = 320


class Check(Record):
    part: str
    passed: bool | None  # None where it cannot be judged
    text: str


class BuildPlan(Record):
    name: str
    gpu: str
    parts: tuple[Part, ...]
    total_usd: float | None  # None where the card has no known price
    price_note: str
    checks: tuple[Check, ...]


def best_build(builds: Sequence[Build], budget_usd: float) -> Build | None:
    """The dearest build whose parts, summed, stay within the budget."""
    return max((build for build in builds if build.total_usd <= budget_usd), key=lambda b: b.total_usd, default=None)


def psu_needed_w(build: Build, gpu: GpuSpec) -> float | None:
    if gpu.tdp_w is None:
        return None
    return 50 * math.ceil((build.n_gpus * gpu.tdp_w + build.cpu_tdp_w + PSU_SPARE_W) / 50)


def cheapest_host(builds: Sequence[Build]) -> Build:
    return min((build for build in builds if build.n_gpus == 1), key=host_usd)


def host_for(builds: Sequence[Build], gpu: GpuSpec, base: Build | None = None) -> Build:
    """`base`, or the cheapest one-card build, with a larger of the guide's power supplies if this card needs one."""
    host = base or cheapest_host(builds)
    by_power = sorted(builds, key=lambda build: build.psu_w)
    donor = next((build for build in by_power if build.psu_w >= (psu_needed_w(host, gpu) or 0)), by_power[-1])
    if donor.psu_w <= host.psu_w:
        return host
    parts = [donor.part("PSU") if part.kind == "PSU" else part for part in host.parts]
    return host.but(parts=parts, psu_w=donor.psu_w)


def host_usd(build: Build) -> float:
    """Everything but the GPU."""
    return build.total_usd - build.part("GPU").usd


def as_listed(build: Build, gpu: GpuSpec, dataset_gb: float | None) -> BuildPlan:
    return BuildPlan(
        name=f"The guide's {build.name} build",
        gpu=gpu.name,
        parts=build.parts,
        total_usd=build.total_usd,
        price_note="Parts are at the guide's prices, from about 2023, unless you edited them.",
        checks=_checks(build, gpu, dataset_gb),
    )


def variant(build: Build, gpu: GpuSpec, price: CardPrice | None, dataset_gb: float | None) -> BuildPlan:
    """The build with its GPUs swapped, and the rest checked against the new ones and the dataset."""
    name = gpu.title if build.n_gpus == 1 else f"{build.n_gpus}× {gpu.title}"
    card = Part(kind="GPU", name=name, usd=build.n_gpus * price.usd if price else 0)
    return BuildPlan(
        name=f"{build.name} build with {name}",
        gpu=gpu.name,
        parts=tuple(card if part.kind == "GPU" else part for part in build.parts),
        total_usd=host_usd(build) + card.usd if price else None,
        price_note=f"The card is at {money.price(price.usd)} ({price.label})."
        if price
        else "The card has no known price.",
        checks=_checks(build, gpu, dataset_gb),
    )


def built_round(gpu: GpuSpec, base: Build, prices: Prices, dataset_gb: float | None) -> BuildPlan:
    """`base` with this card, and a power supply to suit it."""
    host = host_for(prices.builds, gpu, base)
    plan = variant(host, gpu, prices.cards.get(gpu.name), dataset_gb)
    if host.psu_w == base.psu_w:
        return plan
    swap = f"The guide's {base.psu_w:,.0f} W supply would not carry it, so the build has one of {host.psu_w:,.0f} W."
    return plan.but(price_note=f"{plan.price_note} {swap}")


def _checks(build: Build, gpu: GpuSpec, dataset_gb: float | None) -> tuple[Check, ...]:
    checks = [_psu_check(build, gpu), *_data_checks(build, dataset_gb)]
    if not gpu.buyable:
        checks.append(Check(part="GPU", passed=False, text=f"Not a desktop card: {MARKET_TEXT[gpu.market]}."))
    elif gpu.market == "used":
        checks.append(Check(part="GPU", passed=None, text="No longer made: check second-hand prices."))
    if not gpu.supported:
        checks.append(Check(part="Software", passed=False, text=f"{gpu.title}: {TORCH_TEXT[gpu.torch_support]}."))
    return tuple(checks)


def _psu_check(build: Build, gpu: GpuSpec) -> Check:
    needed_w = psu_needed_w(build, gpu)
    if needed_w is None:
        return Check(part="PSU", passed=None, text="The card's power draw is unknown.")
    enough = needed_w <= build.psu_w
    advice = "is enough" if enough else "is too small"
    rule = f"{needed_w:,.0f} W, which is {PSU_SPARE_W} W over the rated power of its GPU and CPU, rounded up"
    return Check(part="PSU", passed=enough, text=f"{build.psu_w:,.0f} W {advice}: our rule of thumb asks for {rule}.")


def _data_checks(build: Build, dataset_gb: float | None) -> list[Check]:
    factor = guide().ram_per_dataset
    if dataset_gb is None:
        holds = f"{build.ram_gb:g} GB suits a dataset of up to {build.ram_gb / factor:g} GB held in memory."
        return [
            Check(part="RAM", passed=None, text=holds),
            Check(part="Storage", passed=None, text=f"{build.storage_gb:,.0f} GB. Give the dataset's size to check."),
        ]
    size = f"{figure(dataset_gb, 2)} GB" if dataset_gb >= 0.1 else "under 0.1 GB"
    in_ram, on_disk = factor * dataset_gb <= build.ram_gb, dataset_gb <= build.storage_gb
    ram = f"{build.ram_gb:g} GB is {'at least' if in_ram else 'less than'} twice the dataset ({size})."
    if not in_ram:
        ram += f" Fit {factor * dataset_gb:,.0f} GB, or read the data from disk as it trains."
    disk = f"{build.storage_gb:,.0f} GB {'holds' if on_disk else 'cannot hold'} the dataset ({size})."
    return [Check(part="RAM", passed=in_ram, text=ram), Check(part="Storage", passed=on_disk, text=disk)]
