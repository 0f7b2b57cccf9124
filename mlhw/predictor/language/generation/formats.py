"""The formats of a model's weights: which one a name means, and the bytes that a model takes in it."""

from functools import cache, lru_cache
from typing import Any, NamedTuple

from mlhw.errors import InputError, unknown
from mlhw.paths import shipped_toml
from mlhw.predictor.catalog import GpuSpec
from mlhw.predictor.language.generation.engines import LITGPT, LLAMA_CPP, TRANSFORMERS, VLLM, Engine, letters
from mlhw.spec import Record
from mlhw.workloads.language.shape import LanguageModel, Linear, Quantised

HALF_BYTES = 2
_BITSANDBYTES = ("nf4", "nf4-dq", "int8")
_USUAL_GROUP = 128
_ALSO_CALLED = {
    "fp16": "F16", "float16": "F16", "bfloat16": "BF16", "gptq": "GPTQ-Int4", "awqint4": "AWQ", "mxfp4moe": "MXFP4",
    "q2": "Q2_K", "q3": "Q3_K_M", "q3k": "Q3_K_M", "q4": "Q4_K_M", "q4k": "Q4_K_M", "q5": "Q5_K_M", "q5k": "Q5_K_M",
    "q6": "Q6_K", "q8": "Q8_0", "iq4": "IQ4_XS", "gguf": "Q4_K_M",
}  # fmt: skip
# A bare width means another format in llama.cpp, in vLLM and in eager PyTorch.
_BY_WIDTH = {
    "4bit": ("Q4_K_M", "AWQ", "NF4"),
    "int4": ("Q4_K_M", "AWQ", "NF4"),
    "8bit": ("Q8_0", "FP8", "int8"),
    "16bit": ("F16", "BF16", "BF16"),
    "none": ("F16", "BF16", "BF16"),
}


class Format(Record):
    """An entry of data/catalog/quantisations.toml, which describes the fields."""

    name: str
    kernel: str
    type: str
    gguf: bool | None = None  # None where every engine reads it
    raised: tuple[tuple[str, str, float], ...] = ()
    head: str = "Q6_K"
    experts_only: bool = False
    needs: float = 0


class Weights(NamedTuple):
    """A model's bytes in one format."""

    common: float  # the layers' matrices that every token reads, with the norms
    experts: float  # all of them
    head: float
    embedding: float  # 0 where it is the head
    vision: float

    @property
    def total(self) -> float:
        return sum(self)


@cache
def formats() -> dict[str, Format]:
    found = {}
    for name, entry in _document()["formats"].items():
        raised = [(role, *change) for role, change in entry.get("raised", {}).items()]
        found[name] = Format.model_validate(entry | {"name": name, "raised": raised})
    return found


def find_format(typed: str | None, model: LanguageModel, engine: Engine) -> Format:
    """The format that a name means for this engine. With no name, the published weights' or else the usual one."""
    if typed is None and engine == LLAMA_CPP:
        typed = model.gguf_tag
    if typed is None:
        published = published_format(model)
        return published if published and reads(engine, published) else formats()[engine.usual]
    found = _named(typed, engine)
    if not reads(engine, found):
        other = "vllm or transformers" if engine == LLAMA_CPP else "llama.cpp"
        raise InputError(
            f"{found.name} is not a format for {engine.name}. Use the engine {other}, or a quantisation such as "
            f"{', '.join(engine.ladder)}."
        )
    if found.experts_only and model.experts is None:
        raise InputError(f"{found.name} is for experts, and {model.title} has none. Use {engine.ladder[-1]}, say.")
    return found


def engine_for(typed: str | None, model: LanguageModel) -> Engine:
    """The engine that a format is usually run with."""
    found = published_format(model) if typed is None else _named(typed, LLAMA_CPP)
    if found is None or reads(LLAMA_CPP, found):
        return LLAMA_CPP
    return TRANSFORMERS if found.kernel in _BITSANDBYTES else VLLM


def format_for_precision(precision: str | None) -> str | None:
    """A precision asks for weights that are not quantised, and those are run in 16 bits."""
    if precision is None:
        return None
    return "BF16" if "bf16" in precision else "F16"


def reads(engine: Engine, form: Format) -> bool:
    return form.gguf is None or form.gguf == (engine == LLAMA_CPP)


def published_format(model: LanguageModel) -> Format | None:
    """The format of a model whose configuration says that it is quantised."""
    stored = model.quantised
    if stored is None:
        return None
    names = {
        "nf4": "NF4-DQ" if stored.double_quant else "NF4",
        "gptq": "GPTQ-Int8" if stored.bits > 4 else "GPTQ-Int4",
        "int8": "int8",
    }
    return formats()[names.get(stored.scheme, stored.scheme.upper())]


def why_not_in(form: Format, engine: Engine, gpu: GpuSpec) -> str | None:
    """Why an engine cannot run this format on a GPU, or None if it can."""
    if engine == LLAMA_CPP or form.kernel == "16-bit":
        return None
    if gpu.vendor in ("Apple", "Intel"):
        kind = "a Mac" if gpu.is_mac else "an Intel GPU"
        return (
            f"mlhw predicts quantised weights on {kind} only for llama.cpp. Use that, or BF16 in place of {form.name}."
        )
    if gpu.compute_capability and gpu.compute_capability < form.needs:
        return f"The {gpu.title} is too old for {form.name} in {engine.name}. Use llama.cpp, or GPTQ-Int4."
    return None


def keeps_experts_whole(model: LanguageModel, form: Format, engine: Engine) -> bool:
    """transformers hands only nn.Linear modules to bitsandbytes, and since version 5 its experts are not such."""
    return model.experts is not None and engine == TRANSFORMERS and form.kernel in _BITSANDBYTES


@lru_cache(maxsize=256)
def weights_of(model: LanguageModel, form: Format, engine: Engine) -> Weights:
    is_gguf = engine == LLAMA_CPP
    own_bits = _published_bits(model.quantised) if form == published_format(model) else None

    def size(linear: Linear, kind: str) -> float:
        bits = _bits(kind, linear.inputs)
        if kind == form.type:
            bits = own_bits or bits
            for role, raised, share in form.raised:
                if role == linear.role:
                    bits += share * (_bits(raised, linear.inputs) - bits)
        return linear.inputs * linear.outputs * bits / 8 + (HALF_BYTES * linear.outputs if linear.bias else 0)

    kind = form.type
    if form.experts_only:
        kind = "Q8_0" if is_gguf else "16-bit"
    common = (*model.attention, *(model.experts.shared if model.experts else model.feed_forward))
    layer, experts = sum(size(linear, kind) for linear in common), 0.0
    if model.experts:
        layer += size(model.experts.router, "16-bit")
        of_experts = "16-bit" if keeps_experts_whole(model, form, engine) else form.type
        experts = model.experts.count * sum(size(linear, of_experts) for linear in model.feed_forward)
    head = form.head
    if not is_gguf:
        head = kind if engine == LITGPT else "16-bit"
    embedded = model.embedding_parameters - (model.vocabulary * model.width if model.tied else 0)
    return Weights(
        common=model.layers * layer + model.norm_parameters * HALF_BYTES,
        experts=model.layers * experts,
        head=size(model.head, head),
        embedding=embedded * _bits(kind if is_gguf else "16-bit", model.width) / 8,
        vision=model.vision.parameters * HALF_BYTES if model.vision else 0,
    )


def _named(typed: str, engine: Engine) -> Format:
    name = letters(typed)
    if name in _BY_WIDTH:
        gguf, in_vllm, eager = _BY_WIDTH[name]
        if engine.eager:
            return formats()[eager]
        return formats()[in_vllm if engine == VLLM else gguf]
    known = {letters(each): each for each in formats()} | _ALSO_CALLED
    if name not in known:
        raise unknown("quantisation", typed[:40], formats())
    return formats()[known[name]]


def _published_bits(stored: Quantised | None) -> float | None:
    """GPTQ's and AWQ's bits a weight, which follow from the configuration's own width and group."""
    if stored is None or stored.scheme not in ("gptq", "awq"):
        return None
    return stored.bits + (16 + stored.bits) / (stored.group_size or _USUAL_GROUP)


def _bits(kind: str, row: int) -> float:
    entry = _document()["types"][kind]
    return _bits(entry["otherwise"], row) if row % entry.get("block", 1) else float(entry["bits"])


@cache
def _document() -> dict[str, Any]:
    return shipped_toml("catalog/quantisations.toml")
