"""The models that the advisor takes: those of the registry, and those known only by their size."""

from mlhw import workloads
from mlhw.advisor.tutorial.guide import VramModel, guide
from mlhw.workloads.language.names import traced_name
from mlhw.workloads.language.sizes import written_size
from mlhw.workloads.registry import PUBLISHED_MODELS, REGISTRY


def offered_models() -> dict[str, str]:
    """Titles by name, for a form."""
    published = sorted(PUBLISHED_MODELS, key=lambda model: model.title)
    built_in = [model for model in REGISTRY.values() if model.usual_dataset]
    titles = {model.name: model.title for model in (*published, *built_in)}
    return titles | {name: model.name for name, model in _known_by_size().items()}


def name_of(typed: str) -> str:
    """The model that a person means by a name, a title, a path, or an id or address on the Hugging Face Hub."""
    return typed.strip().lower() if typed.strip().lower() in _known_by_size() else traced_name(typed)


def title_of(name: str) -> str:
    """What people call a model. Raises `InputError` with the nearest names for one that does not exist."""
    if name in _known_by_size():
        return _known_by_size()[name].name
    count = parameter_count(name)
    return f"A model of {count:,} parameters" if count else workloads.model_info(name).title


def parameter_count(model: str) -> int | None:
    """The size of a model known by nothing else: "7B", "350M" or "dall-e"."""
    if model in _known_by_size():
        return int(_known_by_size()[model].parameters)
    return written_size(model)


def _known_by_size() -> dict[str, VramModel]:
    """The guide's models whose layers are not public."""
    return {model.name.lower(): model for model in guide().vram_models if model.model is None}
