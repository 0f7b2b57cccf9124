"""From a typed name, a driver's name or a run to the very GPU, or to none: never to one like it."""

import re
from functools import cache

from mlhw.errors import InputError
from mlhw.predictor.catalog import apple, names
from mlhw.predictor.catalog.cards import GpuSpec, at_power, gpus
from mlhw.predictor.catalog.slices import Profile, profile_in, slice_of
from mlhw.results import Gpu, Machine, Run

MOST_LISTED = 12
# ECC, on or off, moves what a card reports by less than this. A twin with other memory differs by more.
MEMORY_TOLERANCE = 0.15
# Before Ampere, the driver gave these cards' names to laptops' GPUs too, which are allowed far less power.
_ALSO_IN_LAPTOPS = re.compile(r"GeForce (GTX (1050 Ti|1060 6 GB|10[78]0|1650|1660 Ti)|RTX 20[678]0)|Quadro RTX [45]000")
LAPTOP_POWER_SHARE = 0.75
DYNAMIC_BOOST_W = 25  # the most that a laptop's GPU borrows from its CPU, which shops add to its limit
_WATTS = re.compile(r"(?:\b(?:at|tgp|tdp) )*(?<![\w.])(\d{1,3}(?:\.\d+)?) ?(?:w|watts?)\b(?: (?:tgp|tdp)\b)?")
_MAX_Q = re.compile(r"max[- ]?q")


def find_gpu(name: str) -> GpuSpec:
    """The GPU that "T4", "rtx 4090" or a driver's name means. Raises `InputError` with the nearest names otherwise.

    A MIG instance or a vGPU is a GPU of its own, with its share of the card's memory and speed. So is a Mac's chip
    with its memory, and a laptop's GPU at a stated power, as in "RTX 4060 laptop 45 W".
    """
    if name in _by_name():
        return _by_name()[name]
    if apple.is_named(name):
        return apple.find_chip(name)
    if watts := _WATTS.search(names.plain(name)):
        return _find_at_power(_WATTS.sub(" ", names.plain(name), count=1), float(watts[1]))
    if profile := profile_in(name):
        return _find_slice(name, profile)
    if either := _alternatives(name):
        raise _several(name, either)
    cards = names.cards_named(name)
    if gpu := names.the_one_meant(name, cards) or _max_q(name):
        return gpu
    raise _several(name, cards) if cards else _unknown(name)


@cache
def gpus_and_macs() -> tuple[GpuSpec, ...]:
    """All that a job can be asked about: the GPUs with memory of their own, and each Mac's chip and memory."""
    return (*(gpu for gpu in gpus() if gpu.vram_gb), *apple.chips())


def match_gpu(nvml_name: str, memory_mib: float | None = None) -> GpuSpec | None:
    """The GPU for a name as NVML or torch reports it, or None. `memory_mib` tells apart cards that share a name."""
    if profile_in(nvml_name):
        try:
            return _as_reported(find_gpu(nvml_name), memory_mib)
        except InputError:
            return None
    cards = [] if _alternatives(nvml_name) else names.cards_named(nvml_name)
    if not cards and (gpu := _max_q(nvml_name)):
        return gpu if memory_mib is None or _has_about(gpu, memory_mib) else None
    if memory_mib is None:
        return names.the_one_meant(nvml_name, cards)
    # The driver spells a desktop card "SUPER", and the laptop's of the same number "Super".
    if re.search(r"GeForce RTX 20\d0 Super$", nvml_name):
        return match_gpu(f"{nvml_name} laptop", memory_mib)
    # Memory tells only twins apart. The driver's plain "H100" has the NVL's 94 GB, and is another card.
    if len({names.without_size(gpu) for gpu in cards}) > 1:
        cards = [gpu for gpu in cards if gpu == names.the_one_meant(nvml_name, cards)]
    cards = [gpu for gpu in cards if gpu.market == "system" or _has_about(gpu, memory_mib)]
    return names.the_one_meant(f"{nvml_name} {cards[0].vram_gb:g} GB", cards) if cards else None


def gpu_of_card(card: Gpu) -> GpuSpec | None:
    """The GPU for a machine's card, or None."""
    gpu = match_gpu(card.name, card.memory_mib)
    if gpu and gpu.tdp_w and card.power_limit_w and _ALSO_IN_LAPTOPS.fullmatch(gpu.name):
        is_desktop = card.power_limit_w >= LAPTOP_POWER_SHARE * gpu.tdp_w
        return gpu if is_desktop else match_gpu(f"{card.name} laptop", card.memory_mib)
    return gpu


def gpu_of_mac(machine: Machine | None) -> GpuSpec | None:
    """The GPU of a machine that is a Mac, or None. Its cores are not recorded, so they are the least of that chip."""
    name = apple.name_of_mac(machine)
    return apple.find_chip(name) if name else None


def card_at(machine: Machine | None, device: str) -> Gpu | None:
    """The card that a device's name, such as cuda:1, means on a machine."""
    return next((card for card in machine.gpus if f"cuda:{card.index}" == device), None) if machine else None


def gpu_of_run(run: Run) -> GpuSpec | None:
    """The card, the slice of one or the Mac's chip that a run used, or None."""
    if run.spec.device == "mps":
        return gpu_of_mac(run.machine)
    if run.setup is None or run.spec.device_kind != "cuda":
        return None
    card, name = card_at(run.machine, run.spec.device), run.setup.device_name
    if card is None:
        return match_gpu(name)
    # Either of torch and NVML may name the whole card where the other names the slice.
    return gpu_of_card(card if profile_in(card.name) and not profile_in(name) else card.but(name=name))


def _alternatives(name: str) -> list[GpuSpec]:
    """The cards of a name that lists several, as ROCm's "MI250X/MI250" does. Otherwise none."""
    named = [cards for part in name.split("/", MOST_LISTED) if (cards := names.cards_named(part))]
    return list(dict.fromkeys(gpu for cards in named for gpu in cards)) if len(named) > 1 else []


def _find_at_power(name: str, limit_w: float) -> GpuSpec:
    if not name.strip():
        raise InputError(f"{limit_w:g} W names no GPU. Put it after a laptop's, as in 'RTX 4060 laptop {limit_w:g} W'.")
    gpu = find_gpu(name)
    power = gpu.power
    if power is None:
        way_out = "Leave it out" if gpu.mobile else "If this is one, add 'laptop' to the name. If not, leave it out"
        raise InputError(f"A power limit counts only for a laptop's own GPU, and not for the {gpu.title}. {way_out}.")
    if not power.low_w <= limit_w <= power.high_w + DYNAMIC_BOOST_W:
        raise InputError(
            f"mlhw knows the {find_gpu(power.card).title} from {power.low_w:g} to {power.high_w + DYNAMIC_BOOST_W:g} "
            f"W, and not at {limit_w:g}. Give the GPU's limit as `nvidia-smi -q -d POWER` shows it, or leave it out."
        )
    return at_power(gpu, power.but(limit_w=limit_w))


def _max_q(name: str) -> GpuSpec | None:
    """A Max-Q with no row of its own. It was the version with the least power, and since Ampere is any laptop's."""
    text, count = _MAX_Q.subn(" laptop ", names.plain(name))
    gpu = names.the_one_meant(text, names.cards_named(text)) if count else None
    if gpu and gpu.power and gpu.architecture == "Turing":
        return at_power(gpu, gpu.power.but(limit_w=gpu.power.low_w))
    return gpu


def _find_slice(name: str, profile: Profile) -> GpuSpec:
    cards = names.cards_named(profile.card)
    if meant := names.the_one_meant(profile.card, cards):
        cards = [meant]
    slices = [part for card in cards if (part := slice_of(card, profile))]
    if meant and slices:
        return slices[0]
    if slices:
        raise _several(name, slices)
    if cards:
        which = " or ".join(card.title for card in cards[:MOST_LISTED])
        raise InputError(f"mlhw knows no slice {profile.label} of the {which}. `nvidia-smi -L` lists a machine's.")
    raise InputError(
        f"{name[:100]!r} is a slice of a card that is not named, or not in the catalogue. "
        "Name both, as in 'A100 SXM4 80 GB MIG 1g.10gb' or 'NVIDIA A10-4Q'."
    )


def _as_reported(gpu: GpuSpec, memory_mib: float | None) -> GpuSpec:
    """A MIG instance with the memory that it reports. A vGPU reports memory that it cannot use."""
    # Where NVML described the instance's whole card, the estimate stands.
    if gpu.slice and gpu.slice.kind == "MIG" and memory_mib and _has_about(gpu, memory_mib):
        return gpu.but(capacity_gib=memory_mib / 1024)
    return gpu


def _has_about(gpu: GpuSpec, memory_mib: float) -> bool:
    return abs(gpu.capacity_gib * 1024 - memory_mib) < MEMORY_TOLERANCE * memory_mib


def _several(name: str, cards: list[GpuSpec]) -> InputError:
    listed = ", ".join(gpu.name for gpu in cards[:MOST_LISTED])
    if len(cards) == 1:
        return InputError(f"{name!r} could be a GPU that is not in the catalogue. If you mean the {listed}, name that.")
    return InputError(f"{name!r} could be several GPUs. Name one: {listed}.")


def _unknown(name: str) -> InputError:
    words, unknown = names.words_of(name), f"Unknown GPU {name[:100]!r}"
    if names.is_cut_short(name):
        return InputError(f"{unknown}: the name is cut short. `nvidia-smi -L` prints it whole.")
    if words & {"mig", "vgpu"}:
        return InputError(f"{unknown}. Name a slice with its profile, as in 'A100 SXM4 80 GB MIG 1g.10gb' or 'A10-4Q'.")
    if re.search(r"-\d+[ab]$", names.plain(name)):
        return InputError(f"{unknown}. A vGPU of series A or B does not run CUDA. Name one of series Q or C.")
    if names.LAPTOP in words or "maxq" in words:
        unknown += ". No desktop card can stand in for a laptop's GPU; `mlhw probe` measures one that you have"
    return InputError(f"{unknown}. The nearest names are {', '.join(gpu.name for gpu in names.nearest_cards(name))}.")


@cache
def _by_name() -> dict[str, GpuSpec]:
    return {gpu.name: gpu for gpu in gpus()}
