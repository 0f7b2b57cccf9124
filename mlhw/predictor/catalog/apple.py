"""Apple's chips, and which of them a typed name means. Each size of memory makes a GPU of its own."""

import re
from functools import cache
from typing import Any, NamedTuple

from mlhw.errors import InputError
from mlhw.paths import shipped_toml
from mlhw.predictor.catalog.cards import GpuSpec
from mlhw.predictor.catalog.names import plain
from mlhw.results import Machine

_LANES_A_CORE = 128
_CHIP = re.compile(r"\bm(\d)(?:[ -]?(pro|max|ultra))?\b")
_MAC = re.compile(r"\b(apple|i?mac|macbook|mbp)\b")
_CPU_CORES = re.compile(r"\b\d+[ -]?(?:cores?|c)[ -]cpu\b")
_CORES = re.compile(r"\b(\d+)[ -]?(?:gpu[ -])?(?:cores?|c)\b")
_MEMORY = re.compile(r"\b(\d+) ?(?:gi?b|g)\b(?! ssd)")
_TIER = re.compile(r"\b(max|ultra)\b")
_BESIDE_A_CHIP = {
    "air", "and", "c", "chip", "core", "cores", "cpu", "g", "gb", "gib", "gpu", "inch", "laptop", "max", "memory",
    "mini", "my", "of", "or", "pro", "ram", "silicon", "ssd", "studio", "tb", "ultra", "unified", "with",
}  # fmt: skip


class _Typed(NamedTuple):
    """What a name says."""

    chip: str | None
    cores: int | None
    memory_gb: int | None


def is_named(name: str) -> bool:
    """Whether a name is meant for a Mac or its chip. The Tesla M4 is NVIDIA's, and an m5.large is a rented machine."""
    text = plain(name)
    if _MAC.search(text):
        return True
    return bool(_CHIP.search(text)) and set(re.findall(r"[^\W\d_]+", _CHIP.sub(" ", text))) <= _BESIDE_A_CHIP


@cache
def chips() -> tuple[GpuSpec, ...]:
    return tuple(_spec(row, size) for row in _rows() for size in row["memory_gb"])


def find_chip(name: str) -> GpuSpec:
    """The chip that "M2 Ultra" or "MacBook Air M2 16 GB" means: if in doubt, the least cores and memory."""
    typed = _read(name)
    rows = [row for row in _rows() if row["chip"] == typed.chip]
    if not rows:
        known = ", ".join(dict.fromkeys(row["chip"] for row in _rows()))
        raise InputError(
            f"{name[:100]!r} names no Apple chip that mlhw knows. Name one, as in 'M4 Pro 48 GB': {known}."
        )
    for row in rows:
        # Where a stand-in's figures fill the gaps, the owner knows better.
        guessed = row.get("guessed", ())
        if typed.cores in (None, row["cores"]) or "cores" in guessed:
            if typed.memory_gb is None:
                return _spec(row, row["memory_gb"][0])
            if typed.memory_gb in row["memory_gb"] or (typed.memory_gb and "memory_gb" in guessed):
                return _spec(row, typed.memory_gb)
    sold = "; ".join(f"{_title(row)} with {', '.join(map(str, row['memory_gb']))} GB" for row in rows)
    raise InputError(f"mlhw knows no {name[:100]!r}. It has the {sold}. The cores are the GPU's, and the GB are RAM.")


def name_of_mac(machine: Machine | None) -> str | None:
    """A Mac's chip and memory as one would type them. None for any other machine, and for a chip that is unknown."""
    # Linux on a Mac, or in a container there, may name the chip too, and has no Metal.
    if machine is None or not (machine.ram_mib and re.fullmatch(r"Darwin .* arm64", machine.os or "")):
        return None
    name = f"{machine.cpu_model} {round(machine.ram_mib / 1024)} GB"
    try:
        find_chip(name)
    except InputError:
        return None
    return name


def assumed_of_chip(name: str) -> list[str]:
    """What a typed name left open about a Mac, as phrases. Empty for any other GPU."""
    if not is_named(name):
        return []
    typed, gpu = _read(name), find_chip(name)
    rows = [row for row in _rows() if row["chip"] == typed.chip]
    phrases = []
    if typed.cores is None and sum(gpu.vram_gb in row["memory_gb"] for row in rows) > 1:
        phrases.append(f"the {typed.chip} with {gpu.sm_count} GPU cores")
    if typed.memory_gb is None and len({size for row in rows for size in row["memory_gb"]}) > 1:
        phrases.append(f"a Mac with {gpu.vram_gb:g} GB of memory, the least for that chip (add yours to its name)")
    return phrases


def _read(name: str) -> _Typed:
    text = _CPU_CORES.sub(" ", plain(name))
    found = _CHIP.findall(text)
    cores, memory = _CORES.search(text), _MEMORY.search(text)
    chip = None
    if len(set(found)) == 1:
        number, tier = found[0]
        # A "Pro" elsewhere in the name is the MacBook's, but a "Max" can only be the chip's.
        apart = _TIER.search(text)
        chip = f"M{number} {(tier or (apart[1] if apart else '')).title()}".strip()
    return _Typed(chip, int(cores[1]) if cores else None, int(memory[1]) if memory else None)


@cache
def _document() -> dict[str, Any]:
    return shipped_toml("catalog/apple.toml")


@cache
def _rows() -> tuple[dict[str, Any], ...]:
    """The chips with their gaps filled. `guessed` lists the figures that are a stand-in's."""
    rows: dict[str, dict[str, Any]] = {}
    for row in _document()["chips"]:
        other = rows[row["stand_in"]] if "stand_in" in row else {}
        guessed = {field: other[field] for field in ("cores", "mhz", "memory_gb") if field not in row}
        filled = row | guessed | {"guessed": tuple(guessed)}
        rows[_title(filled)] = filled
    return tuple(rows.values())


def _title(row: dict[str, Any]) -> str:
    return str(row["chip"]) if "cores" in row["guessed"] else f"{row['chip']} {row['cores']}-core"


def _spec(row: dict[str, Any], memory_gb: int) -> GpuSpec:
    share = _document()["gpu_share"]
    doubts = [f"This chip's {row['unconfirmed']} is unconfirmed."] if "unconfirmed" in row else []
    if "stand_in" in row:
        doubts.append(f"No source gives this chip's arithmetic, so the {row['stand_in']}'s stands in.")
    return GpuSpec(
        name=f"Apple {_title(row)} {memory_gb} GB",
        vendor="Apple",
        architecture=row["chip"].split()[0],
        mobile=False,
        vram_gb=memory_gb,
        capacity_gib=memory_gb * share["small" if memory_gb <= share["small_up_to_gb"] else "large"],
        bandwidth_gb_s=row["bandwidth_gb_s"],
        sm_count=row["cores"],
        boost_mhz=row["mhz"],
        fp32_tflops=round(2 * _LANES_A_CORE * row["cores"] * row["mhz"] / 1e6, 2),
        market="system",
        source="data/catalog/apple.toml",
        as_of=share["as_of"],
        notes=" ".join(doubts),
    )
