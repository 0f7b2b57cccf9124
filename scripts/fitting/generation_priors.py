"""What the fit of a language model's speed believes before it sees a reading, and how far a reading may move that."""

from mlhw.predictor.language.generation.speed import Section

# Each kind of work's time over its ideal one. For what is only counted, that is microseconds. They were chosen with
# the tables in view, and are all that there is for the prompts of vLLM and of eager PyTorch.
FACTORS: dict[Section, dict[str, dict[str, float]]] = {
    "generation": {
        "engine llama.cpp": {
            "weights": 1.1, "unpacking": 0.4, "cache": 1, "scores": 1, "layers": 50, "step": 100, "routing": 50,
            "exchange": 200,
        },
        "backend Metal": {"layers": 2, "routing": 2},
        "engine vLLM": {
            "weights": 1.25, "unpacking": 0.3, "cache": 1.25, "scores": 0.2, "layers": 60, "step": 1000, "routing": 50,
            "exchange": 40,
        },
        "engine eager PyTorch": {
            "weights": 1.25, "unpacking": 1, "cache": 3, "scores": 3, "layers": 150, "step": 100, "routing": 100,
            "exchange": 500, "host layers": 800, "host step": 3000,
        },
        # No reading covers LLM.int8, which has more steps for each matrix than NF4.
        "kernel int8 in eager PyTorch": {"host layers": 3},
        "kernel nf4 in eager PyTorch": {"host layers": 1.5},
        "kernel nf4-dq in eager PyTorch": {"host layers": 1.5},
    },
    "prompt": {
        "engine llama.cpp": {
            "matrices": 1, "arithmetic": 0.1, "activations": 10, "weights": 1, "attention": 2, "scores": 2,
            "far attention": 2, "experts": 1, "layers": 100,
        },
        "engine vLLM": {
            "matrices": 1.4, "arithmetic": 0.005, "activations": 5, "weights": 1.25, "attention": 2, "scores": 0.01,
            "far attention": 2, "experts": 0.5, "layers": 200,
        },
        "engine eager PyTorch": {
            "matrices": 1.4, "arithmetic": 0.005, "activations": 15, "weights": 2, "attention": 2, "scores": 0.01,
            "far attention": 2, "experts": 1, "layers": 200,
        },
    },
}  # fmt: skip

# The standard deviation of a log factor, by the first word of its trait.
_OF_TRAIT = {
    "engine": 0.5, "backend": 0.4, "library": 0.15, "kernel": 0.3, "lineage": 0.25, "architecture": 0.15, "scale": 0.3,
    "memory": 0.5, "build": 0.6,
}  # fmt: skip
# Reading the weights goes at much the same share of the bandwidth everywhere.
_OF_KIND = {"weights": 0.25}
_OF_THE_HOST = ("step", "exchange")


def spread(trait: str, kind: str) -> float:
    """How far a trait may move a kind of work. 0 where it has no bearing on it."""
    group = trait.split()[0]
    if group in ("kernel", "lineage", "architecture", "scale") and kind in _OF_THE_HOST:
        return 0
    if group == "kernel" and kind in ("cache", "scores", "attention"):
        return 0
    if trait == "build unfused attention" and kind not in ("cache", "scores", "attention", "layers"):
        return 0
    if trait.startswith("build old") and kind in ("cache", "scores"):
        return 0
    if group == "kernel" and kind in ("layers", "routing") and "vLLM" not in trait:
        return 0
    return _OF_TRAIT[group] * _OF_KIND.get(kind, 1)
