"""A fine-tune's settings as a few lines of transformers and peft. Whatever a user typed is written with `repr`."""

import re
from pathlib import Path
from typing import Any

from mlhw.predictor.language.finetune.parameters import Parameters
from mlhw.predictor.language.jobs import ALL_LINEAR, FineTune, offloads_weights
from mlhw.workloads.hub import hub_model
from mlhw.workloads.language.names import PREFIX
from mlhw.workloads.language.shape import LanguageModel

PLACEHOLDER = "path/or/id/of/your/model"
_TUNED = re.compile(r"\b(?:instruct|chat|it)\b", re.IGNORECASE)
_DTYPES = {"bf16": "bfloat16", "fp16": "float16"}
_OPTIMIZERS = {
    "adam": "adamw_torch",  # which is Adam, as the weight decay is 0 by default
    "adamw": "adamw_torch",
    "paged_adamw": "paged_adamw_32bit",
    "adamw_8bit": "adamw_bnb_8bit",
    "sgd_momentum": "sgd",
    "none": "sgd",
}


def snippet(model: LanguageModel, job: FineTune, epochs: int, typed: str = "") -> str:
    """Python that makes `model` and `args`, to hand to a Trainer with the data. `typed` is the user's name for it."""
    body = [*_loading(model, job, typed), *_adapters(model, job)]
    body += _call("args = TrainingArguments", _arguments(job, epochs))
    used = set(re.findall(r"^\w+ = (\w+)", "\n".join(body), re.MULTILINE))
    imports = ["import torch"]
    for module, names in (
        ("peft", ("LoraConfig", "get_peft_model", "prepare_model_for_kbit_training")),
        ("transformers", (_loader(model), "BitsAndBytesConfig", "TrainingArguments")),
    ):
        if wanted := [name for name in names if name in used]:
            imports.append(f"from {module} import {', '.join(wanted)}")
    return "\n".join([*imports, "", *body, *_reminders(job)])


def _loader(model: LanguageModel) -> str:
    return "AutoModelForImageTextToText" if model.vision else "AutoModelForCausalLM"


def _source(model: LanguageModel, typed: str) -> str:
    """What `from_pretrained` takes. A size, a lone configuration or an adapter's own folder holds no base weights."""
    if model.hub_id:
        # A tuned version shares its base's shipped shape, but not its weights.
        named = hub_model(typed.strip().removeprefix(PREFIX))
        return named.id if named and "/" in named.id and model.adapter is None else model.hub_id
    file = Path(model.name)
    return str(file.parent) if file.name == "config.json" else PLACEHOLDER


def _loading(model: LanguageModel, job: FineTune, typed: str) -> list[str]:
    compute = "float32" if job.precision in ("fp32", "tf32") else "float16" if "fp16" in job.precision else "bfloat16"
    # Beside quantised weights, the rest is loaded in the arithmetic's width, and peft may then cast it up.
    stored = compute if job.method == "qlora" else _DTYPES.get(job.precision, "float32")
    source = _source(model, typed)
    lines, arguments = [], [repr(source), f"dtype=torch.{stored}"]
    if source == model.hub_id and _TUNED.search(typed) and not _TUNED.search(source):
        lines.append("# This id is the base model's. Put the tuned version's in its place.")
    if attention := _attention(model, job):
        arguments.append(f"attn_implementation={attention!r}")
    if attention == "flash_attention_2":
        lines.append("# SDPA cannot cap this model's scores. FlashAttention 2 needs Ampere or newer.")
    if job.method == "qlora" and (model.quantised is None or model.quantised.scheme in ("mxfp4", "fp8")):
        settings = ["load_in_4bit=True", "bnb_4bit_quant_type='nf4'", f"bnb_4bit_compute_dtype=torch.{compute}"]
        if job.double_quant:
            settings.append("bnb_4bit_use_double_quant=True")
        if _uses_fsdp(job):
            settings.append(f"bnb_4bit_quant_storage=torch.{stored}")
        if model.quantised:
            lines.append(f"# bitsandbytes cannot read {model.quantised.scheme} weights: start from a 16-bit copy.")
        if model.experts:
            lines.append("# transformers 5 does not quantise experts, so there this needs LoRA's memory.")
        lines += _call("four_bits = BitsAndBytesConfig", settings)
        arguments.append("quantization_config=four_bits")
    lines += _call(f"model = {_loader(model)}.from_pretrained", arguments)
    if job.method != "full" and model.quantised and model.quantised.scheme == "nf4":
        lines += [
            "for layer in model.modules():  # the checkpoint may name a slower type",
            "    if hasattr(layer, 'compute_dtype'):",
            f"        layer.compute_dtype = torch.{compute}",
        ]
    if job.method == "qlora" and job.kbit_upcast and job.sharding != "zero3":
        lines.append("model = prepare_model_for_kbit_training(model, use_gradient_checkpointing=False)")
    return lines


def _attention(model: LanguageModel, job: FineTune) -> str | None:
    """transformers' name for the attention that was predicted, or None where its default is that."""
    if model.eager_only:
        return "eager"
    if model.attention_softcap:
        return "flash_attention_2" if job.attention == "sdpa" else "eager"
    return job.attention


def _adapters(model: LanguageModel, job: FineTune) -> list[str]:
    if job.method == "full":
        return []
    settings = [f"r={job.lora_rank}", *_targets(model, job), "task_type='CAUSAL_LM'"]
    if model.adapter and model.adapter.dropout:
        settings.append(f"lora_dropout={model.adapter.dropout}")
    if model.vision:
        settings.append("exclude_modules='.*(vision|visual|projector).*'")
    return [*_call("lora = LoraConfig", settings), "model = get_peft_model(model, lora)"]


def _targets(model: LanguageModel, job: FineTune) -> list[str]:
    """The layers that were predicted, by their own names: a user may have given Llama's for any model."""
    if job.lora_targets == ALL_LINEAR:
        return [f"target_modules={ALL_LINEAR!r}"]
    parameters = Parameters(model, job)
    bare = parameters.adapted.intersection(parameters.feed_forward if parameters.grouped_experts else ())
    settings = [f"target_modules={sorted({linear.name for linear in parameters.adapted - bare})!r}"]
    if bare:  # transformers keeps all of a layer's experts in plain tensors, which are no modules
        ranks = {f"experts.{linear.name}": parameters.rank_of(linear) for linear in sorted(bare)}
        settings += [f"target_parameters={list(ranks)!r}", f"rank_pattern={ranks!r}"]
    return settings


def _arguments(job: FineTune, epochs: int) -> list[str]:
    values: dict[str, Any] = {"per_device_train_batch_size": job.part_size}
    if job.parts > 1:
        values["gradient_accumulation_steps"] = job.parts
    values |= {"num_train_epochs": epochs, "optim": _OPTIMIZERS.get(job.optimizer, job.optimizer)}
    switches = {
        "bf16": job.precision in ("amp", "amp_bf16"),
        "fp16": job.precision == "amp_fp16" or (job.precision == "fp16" and job.method == "lora"),
        "tf32": job.precision == "tf32",
        "torch_compile": job.compile,
        "activation_checkpointing": job.checkpointing,
        "use_liger_kernel": job.chunked_loss,
        "fsdp": _uses_fsdp(job),
    }
    values |= {name: True for name, on in switches.items() if on}
    if job.optimizer == "sgd_momentum":
        values["optim_args"] = "momentum=0.9"
    if job.offload == "activations" and job.checkpointing:
        values["activation_checkpointing_kwargs"] = {"offload": True}
    if _uses_fsdp(job):
        offloads = offloads_weights(job)
        values["fsdp_config"] = {"reshard_after_forward": job.sharding == "zero3" or offloads, "cpu_offload": offloads}
    return [f"{name}={value!r}" for name, value in values.items()]


def _uses_fsdp(job: FineTune) -> bool:
    return job.sharding != "none" or offloads_weights(job)


def _reminders(job: FineTune) -> list[str]:
    lines = [f"# Cut or pack each sample to {job.seq_len:,} tokens."]
    if job.checkpointing:
        lines.append("# Before transformers 5.23, write gradient_checkpointing.")
    if job.method == "full" and job.precision == "fp16":
        lines.append("# Training float16 weights often ends in NaN. --precision amp_fp16 is the safe way.")
    if job.chunked_loss:
        lines.append("# The chunked loss is Liger's, for the families it knows: pip install liger-kernel")
    if job.offload == "activations" and not job.checkpointing:
        lines.append("# Train inside `with torch.autograd.graph.save_on_cpu(pin_memory=True):`")
    if job.n_gpus > 1 or _uses_fsdp(job):
        lines.append(f"# Start it with: torchrun --nproc-per-node {job.n_gpus} train.py")
    return lines


def _call(start: str, arguments: list[str]) -> list[str]:
    """A call on one line if a terminal has room for it, and else on a line for each argument."""
    line = f"{start}({', '.join(arguments)})"
    return [line] if len(line) <= 80 else [f"{start}(", *(f"    {argument}," for argument in arguments), ")"]
