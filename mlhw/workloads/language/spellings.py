"""Which shipped model a name means: "Llama 3.1 8B", llama3.1:8b, Meta-Llama-3.1-8B-Instruct or a re-upload's."""

import re
from difflib import get_close_matches
from functools import cache

from mlhw.errors import InputError
from mlhw.workloads.language.shape import LanguageModel, Quantised
from mlhw.workloads.language.shipped import Shipped, shipped, shipped_model

Words = tuple[str, ...]

# These say how a model was tuned, or who made it, and leave its shape as it is.
_TUNINGS = {"instruct", "it", "pt", "chat", "base", "hf", "latest", "meta", "google", "microsoft", "openai", "model"}
_STORAGE = re.compile(
    r"(?<![a-z0-9])(?:unsloth|bnb|awq|gptq|gguf|mlx|dynamic|bf16|fp?16|fp8|mxfp4|nf4|int[48]|[48][- ]?bits?"
    r"|i?q[2-8](?:_[01k](?:_(?:xs|[sml]))?|_xs|_nl)?)(?![a-z0-9])"
)
_GGUF_TAG = re.compile(r"\b(?:i?q[2-8]\w*|bf16|fp?16)\b")
_WORD = re.compile(r"(?:\d+x|a)?\d+(?:\.\d+)?[bmk](?![a-z])|v\d+\.\d+|\d+(?:\.\d+)?|[^\W\d_]+|[^\s\w:.()-]")
_JOINED = {"tiny llama": "tinyllama", "code llama": "codellama", "smol lm": "smollm", "gptoss": "gpt oss"}


def shipped_by_id(hub_id: str) -> Shipped | None:
    """The shipped model that its own publisher keeps under this id, as the base or a tuned version."""
    owner, _, name = hub_id.lower().partition("/")
    entry = None if _STORAGE.search(name) else _by_words().get(_words(name))
    return entry if entry and entry.hub_id.lower().startswith(f"{owner}/") else None


def is_spelled_like_shipped(typed: str) -> bool:
    """Whether the name starts with a shipped family's, or is near a shipped model's."""
    return _words(typed)[:1] in {words[:1] for words in _by_words()} or bool(suggestion(typed))


def by_spelling(typed: str, *, exactly: bool = False) -> LanguageModel | None:
    """The model meant, with a note on anything assumed. None if no shipped model fits, or several sizes do."""
    words = _words(typed)
    if entry := _by_words().get(words):
        return _stored_as_named(shipped_model(entry.name), typed)
    fitting = [] if exactly else _candidates(words)
    if not re.search(r"\d", typed):  # a family's name alone says too little, though only one of it ships
        return None
    sizes = [shipped_model(entry.name).parameters for entry in fitting]
    if not sizes or max(sizes) > 1.1 * min(sizes):
        return None
    *others, newest = fitting
    note = f"{typed} is taken to mean {newest.title}."
    if others:
        note += f" It could also be {' or '.join(entry.title for entry in others)}."
    model = shipped_model(newest.name)
    return _stored_as_named(model.model_copy(update={"notes": (note, *model.notes)}), typed)


def not_shipped(typed: str) -> InputError:
    """The error for a name that fits no shipped model or too many."""
    if fitting := _candidates(_words(typed)):
        return InputError(f"{typed!r} could be several models. Choose from: {', '.join(e.title for e in fitting)}.")
    return InputError(
        f"Unknown language model {typed!r}.{suggestion(typed)} For a model that does not ship with mlhw, give its "
        "Hugging Face id, the path of its config.json, or a size such as 7B."
    )


def suggestion(typed: str) -> str:
    """A sentence with the nearest shipped models, after a space, or nothing if none is near."""
    titles = {" ".join(words): entry.title for words, entry in _by_words().items()}
    near = get_close_matches(" ".join(_words(typed)), titles, cutoff=0.7)
    return f" Did you mean {' or '.join(dict.fromkeys(titles[name] for name in near))}?" if near else ""


def _words(name: str) -> Words:
    name = _STORAGE.sub(" ", re.sub(r"[‐-―]", "-", name[:200].lower().replace("×", "x")))
    name = re.sub(r"(?<=\d) (?=[bm]\b)", "", re.sub(r"(?<!\d)(\d)_(\d)(?![\dbm])", r"\1.\2", name))  # 8 B; phi-1_5
    text = " ".join(word for word in _WORD.findall(name) if word not in _TUNINGS)
    for apart, joined in _JOINED.items():
        text = text.replace(apart, joined)
    return tuple(text.split())


@cache
def _by_words() -> dict[Words, Shipped]:
    return {
        _words(spelling): entry
        for entry in shipped().values()
        for spelling in (entry.name, entry.title, entry.hub_id.partition("/")[2], *entry.also)
    }


def _candidates(words: Words) -> list[Shipped]:
    """The models whose names hold all these words, starting with the family's. The newest is last.

    A variant, such as Qwen2.5 Coder, is among them only if no plain model is.
    """
    fitting = {
        entry.name: entry for own, entry in _by_words().items() if own[:1] == words[:1] and set(words) <= set(own)
    }
    return [entry for entry in fitting.values() if not entry.variant] or list(fitting.values())


def _stored_as_named(model: LanguageModel, typed: str) -> LanguageModel:
    """The model with the quantisation that tags such as -bnb-4bit or -AWQ state."""
    tags = " ".join(_STORAGE.findall(typed.lower()))
    if not tags or (model.quantised and model.quantised.scheme in tags):
        return model
    bits = 8 if re.search(r"int8|8.?bit", tags) else 4
    storage = None
    if "awq" in tags or "gptq" in tags:
        storage = Quantised(scheme="awq" if "awq" in tags else "gptq", bits=bits, group_size=128)
    elif "fp8" in tags:
        storage = Quantised(scheme="fp8", bits=8)
    elif "mlx" not in tags and re.search(r"nf4|int[48]|bit", tags):
        storage = Quantised(scheme="int8", bits=8) if bits == 8 else Quantised(scheme="nf4", bits=4, group_size=64)
    changes: dict[str, object]
    if storage:
        note = f"From its name, the weights are taken to be stored as {storage.scheme} with {storage.bits} bits."
        changes = {"quantised": storage, "hub_id": None}  # the shipped id is that of other weights
    elif gguf := _GGUF_TAG.search(tags):
        note = f'"{gguf[0]}" in its name counts only for llama.cpp, and only if no quantisation is given.'
        changes = {"gguf_tag": gguf[0]}
    else:
        note = f'"{tags}" in its name is ignored. To run it quantised, give the quantisation as a setting.'
        changes = {}
    return model.model_copy(update=changes | {"name": typed, "notes": (*model.notes, note)})
