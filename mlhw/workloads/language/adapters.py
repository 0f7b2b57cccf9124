"""A LoRA adapter's settings, from the adapter_config.json that peft saves."""

import re

from mlhw.errors import InputError
from mlhw.workloads.language.settings import Settings
from mlhw.workloads.language.shape import Adapter, LanguageModel

_IGNORED = (
    "use_dora", "modules_to_save", "rank_pattern", "layers_to_transform", "exclude_modules", "target_parameters",
    "layer_replication", "trainable_token_indices", "lora_bias",
)  # fmt: skip


def is_adapter(config: Settings) -> bool:
    return "peft_type" in config.values


def base_name(config: Settings) -> str:
    """The base model, as the adapter names it."""
    if (kind := config.word("peft_type")).upper() != "LORA":
        raise InputError(f"{config.called} is a {kind:.40} adapter, and only LoRA is predicted. Name its base model.")
    if not (base := config.word("base_model_name_or_path").strip()):
        raise config.wrong("base_model_name_or_path", "the base model's id or path")
    return base


def with_adapter(base: LanguageModel, config: Settings, title: str) -> LanguageModel:
    targets, notes = _targets(base, config)
    ignored = [key for key in _IGNORED if config.values.get(key)]
    if config.word("bias") not in ("", "none"):
        ignored.append("bias")
    if ignored:
        notes.append(f"These settings of the adapter are ignored: {', '.join(ignored)}.")
    adapter = Adapter(rank=config.count("r", 8), targets=targets, dropout=config.number("lora_dropout", most=1))
    names = {"name": config.called, "title": f"{title} on {base.title}"}
    return base.model_copy(update={**names, "adapter": adapter, "notes": (*base.notes, *notes)})


def _targets(base: LanguageModel, config: Settings) -> tuple[tuple[str, ...], list[str]]:
    """The modules that the adapter names and the model has, in the model's order."""
    stated = config.values.get("target_modules")
    if stated == "all-linear":
        return ("all-linear",), []
    linears = (*base.attention, *base.feed_forward, *(base.experts.shared if base.experts else ()))
    modules = list(dict.fromkeys(linear.name for linear in linears))
    if not stated:
        usual = tuple(linear.name for linear in base.attention if linear.role in ("q", "v", "qkv"))
        return usual, [f"The adapter names no target_modules, so {' and '.join(usual)} are assumed."]
    if isinstance(stated, str):
        # A pattern from a stranger's file is not run, since matching it could take for ever.
        words = set(re.findall(r"\w+", stated))
        found = [name for name in modules if name in words or {name.removesuffix("_proj"), "_proj"} <= words]
        notes = [f"The adapter's pattern of target_modules is taken to mean {', '.join(found)} in every layer."]
    else:
        paths = [str(path) for path in config.items("target_modules")]
        names = {path.rpartition(".")[2] for path in paths}
        found = [name for name in modules if name in names]
        others = ", ".join(sorted(names - set(found)))
        notes = [f"The adapter's targets {others:.200} are left out."] if others else []
        if any(re.search(r"(^|\.)\d+\.", path) for path in paths):
            notes.append("The adapter names single layers, and is counted in every layer.")
    if not found:
        raise config.wrong("target_modules", f"a list with some of {', '.join(modules)}")
    return tuple(found), notes
