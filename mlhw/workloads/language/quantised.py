"""How the published weights are stored, from a configuration's quantization_config."""

from mlhw.workloads.language.settings import Settings
from mlhw.workloads.language.shape import Quantised

_SKIPPED_KEYS = ("llm_int8_skip_modules", "modules_to_not_convert", "ignore", "ignored_layers")
_NEVER_QUANTISED = ("lm_head", "embed", "norm", "router", "vision", "visual", "multi_modal", "merger")
_AFFINE_BITS = (2, 3, 4, 5, 6, 8)


def quantised(config: Settings) -> tuple[Quantised | None, list[str]]:
    """The storage, or None for plain weights, and notes on what was approximated or ignored."""
    stated = config.part("quantization_config" if config.values.get("quantization_config") else "quantization")
    if not stated.values:
        return None, []
    method = stated.word("quant_method").lower()
    storage, notes = _storage(stated, method)
    if storage is None:
        return None, [f"Its quantisation ({method or 'unnamed'}) is unknown here, so the weights count as unquantised."]
    skipped = [str(name) for key in _SKIPPED_KEYS for name in stated.items(key)]
    skipped = [name for name in skipped if not any(part in name for part in _NEVER_QUANTISED)]
    skipped = [name for name in skipped if not name.rstrip("$").endswith("gate")]  # a router
    if skipped and not storage.experts_only:
        notes.append(f"The modules that it leaves unquantised, such as {skipped[0]:.60}, are counted as quantised.")
    return storage, notes


def _storage(stated: Settings, method: str) -> tuple[Quantised | None, list[str]]:
    if method in ("bitsandbytes", ""):
        if stated.flag("load_in_4bit") or stated.flag("_load_in_4bit"):  # fp4 takes the same room as nf4
            return Quantised(
                scheme="nf4", bits=4, group_size=64, double_quant=stated.flag("bnb_4bit_use_double_quant")
            ), []
        if stated.flag("load_in_8bit") or stated.flag("_load_in_8bit"):
            return Quantised(scheme="int8", bits=8), []
    if method == "mxfp4":
        return Quantised(scheme="mxfp4", bits=4, group_size=32, experts_only=True), []
    if method in ("fp8", "fbgemm_fp8"):
        return Quantised(scheme="fp8", bits=8), []
    if method == "compressed-tensors":
        return _compressed_tensors(stated)
    if method in ("gptq", "awq"):
        bits = stated.count("bits", stated.count("w_bit", 4, most=8), most=8)
        return Quantised(scheme="awq" if method == "awq" else "gptq", bits=bits, group_size=_group(stated, 128)), []
    if stated.values.get("bits") in _AFFINE_BITS:
        storage = Quantised(scheme="gptq", bits=stated.values["bits"], group_size=_group(stated, 128))
        return storage, [f"Its quantisation ({method or 'unnamed'}) is counted as GPTQ with {storage.bits} bits."]
    return None, []


def _compressed_tensors(stated: Settings) -> tuple[Quantised | None, list[str]]:
    groups = stated.part("config_groups")
    schemes = [weights for name in groups.values if (weights := groups.part(name).part("weights")).values]
    if not schemes:
        return None, []
    widest = max(schemes, key=lambda weights: weights.count("num_bits", 8, most=16))
    bits = widest.count("num_bits", 8, most=16)
    notes = [f"It mixes several quantisations, and all are counted with {bits} bits."] if len(schemes) > 1 else []
    if stated.values.get("kv_cache_scheme"):
        notes.append("Its quantisation of the key-value cache is ignored.")
    if bits == 8 and widest.word("type") == "float":
        return Quantised(scheme="fp8", bits=8), notes
    notes.append(f"Its compressed-tensors weights are counted as GPTQ with {bits} bits.")
    return Quantised(scheme="gptq", bits=bits, group_size=_group(widest, 0)), notes


def _group(stated: Settings, default: int) -> int | None:
    """The weights that share a scale. None, which GPTQ writes as -1, is a whole row."""
    return None if stated.values.get("group_size") == -1 else stated.count("group_size", default) or None
