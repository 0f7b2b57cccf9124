"""Which language model a typed name means.

The readings are tried in this order: a name in the registry or a shipped model's own, a local path, a size, a spelling
of a shipped model, and an id or address on the Hugging Face Hub. Only the last uses the network.
"""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path

from mlhw import paths
from mlhw.errors import InputError
from mlhw.workloads import hub, zoo
from mlhw.workloads.config_files import ADAPTER_FILE, read_config
from mlhw.workloads.language import adapters, files, sizes, spellings
from mlhw.workloads.language.configs import NotADecoderError, from_config
from mlhw.workloads.language.settings import Settings
from mlhw.workloads.language.shape import LanguageModel
from mlhw.workloads.language.shipped import shipped, shipped_model
from mlhw.workloads.registry import REGISTRY, full_name
from mlhw.workloads.users_code import is_users_code

PREFIX = "transformers:"
_OTHER_PREFIXES = ("mlp:", "torchvision:", "timm:")


def language_model(typed: str) -> LanguageModel:
    """The model that any spelling means. Raises `InputError` if that is no decoder-only language model."""
    name = _bare(typed)
    if _is_of_another_kind(typed):
        raise NotADecoderError(f"{name} is not a language model of transformers. Name one, such as Llama 3.1 8B.")
    if is_local_path(typed):
        return _from_file(files.require_config(paths.expand(name)))
    model = _by_name(name, any_id=_has_prefix(typed))
    if files.exists(name) and files.config_at(Path(name)):
        return _noting(model, f"The local {name} is not read. To use it, write ./{name}.")
    return model


def is_language_model(typed: str) -> bool:
    """Whether `language_model` takes this spelling."""
    try:
        language_model(typed)
    except InputError:
        return False
    return True


def needs_language_path(typed: str) -> bool:
    """Whether only the language predictor answers this rightly, or only `language_model` can say what is wrong with it.

    The registry's models and a plain `transformers:CONFIG_OR_ID` are traced instead, as is whatever is no decoder.
    """
    name, local = _bare(typed), is_local_path(typed)
    if _is_of_another_kind(typed) or (_registered(name) and not local):
        return False
    try:
        model = language_model(typed)
    except NotADecoderError:
        return False
    except InputError:
        return _is_meant_as_language_model(typed)
    if not _has_prefix(typed) or model.quantised or model.experts or model.vision or model.adapter:
        return True
    return not local and not _can_be_traced(name)


def shipped_language_models() -> dict[str, str]:
    """Titles by name, for a form."""
    return {name: entry.title for name, entry in shipped().items()}


def is_local_path(typed: str) -> bool:
    """Whether this name is read as a file or folder of this machine. None is opened to tell, or for any other name."""
    name = _bare(typed)
    if is_users_code(typed.strip()):
        return True
    if _has_prefix(typed):
        as_typed = typed.lstrip()[len(PREFIX) :]  # which is how the tracer and the engine take it
        is_there = files.exists(name) or files.exists(as_typed)
        return as_typed not in zoo.shipped_configs() and (files.is_written_as_path(name) or is_there)
    if _is_of_another_kind(typed) or _registered(name) or name in shipped():
        return False
    is_there = files.exists(name) and ("/" in name or files.config_at(Path(name)) is not None)
    return files.is_written_as_path(name) or is_there


def local_paths(typed: str) -> Iterator[Path]:
    """Each path that `language_model` reads, given before it is opened: an adapter leads on to its base."""
    if not is_local_path(typed) or is_users_code(typed.strip()):
        return
    path = paths.expand(_bare(typed))
    yield path
    file = files.require_config(path)
    yield file
    config = Settings(read_config(file), str(file))
    if adapters.is_adapter(config) and (base := files.base_file(adapters.base_name(config), file)):
        yield base


def traced_name(typed: str) -> str:
    """The name that the tracer takes for a title, a bare path, or an id or address on the Hub."""
    name = _bare(typed)
    if _is_of_another_kind(typed):
        return full_name(typed)
    if is_local_path(typed):
        return PREFIX + name
    if registered := _registered(name):
        return registered
    found = hub.hub_model(name)
    return PREFIX + found.name if found and hub.is_surely_on_hub(name) else typed.strip()


def _has_prefix(typed: str) -> bool:
    return typed.strip().lower().startswith(PREFIX)


def _bare(typed: str) -> str:
    name = typed.strip()[len(PREFIX) :] if _has_prefix(typed) else typed
    return name.strip().strip('"')  # Windows' "Copy as path" adds quotation marks


def _is_of_another_kind(typed: str) -> bool:
    name = full_name(typed)
    if _has_prefix(name):
        return is_users_code(name)
    return is_users_code(name) or name.endswith(".py") or name.startswith(_OTHER_PREFIXES) or name in REGISTRY


def _registered(name: str) -> str | None:
    """The full name of a configuration that ships for the tracer, such as GPT-2's."""
    full = full_name(name)
    return full if full in REGISTRY and full.startswith(PREFIX) else None


def _is_meant_as_language_model(typed: str) -> bool:
    """Of a name that leads to no model: whether `language_model` has the better message for it."""
    name = _bare(typed)
    if not _has_prefix(typed) and ("/" in name or is_local_path(typed)):
        return True
    if is_local_path(typed):
        file = files.config_at(paths.expand(name))
        return file is not None and file.name == ADAPTER_FILE
    if "/" in name:
        return zoo.missing_package(PREFIX) is not None or spellings.is_spelled_like_shipped(name.rpartition("/")[2])
    near_registered = get_close_matches(name.lower(), zoo.shipped_configs(), cutoff=0.75)
    return not near_registered and spellings.is_spelled_like_shipped(name)


def _can_be_traced(name: str) -> bool:
    """Whether the tracer would get a configuration for this name from the Hub."""
    found = hub.hub_model(name)
    if found is None or zoo.missing_package(PREFIX):
        return False
    if (entry := spellings.shipped_by_id(found.id)) and entry.gated:
        return False
    if "/" not in name and (sizes.written_size(name) or spellings.by_spelling(name)):
        return False
    try:
        hub.hub_config(found)
    except InputError:
        return False
    return True


def _from_file(file: Path) -> LanguageModel:
    config = Settings(read_config(file), str(file))
    if not adapters.is_adapter(config):
        return from_config(config.values, str(file), files.title_of(file))
    if base_file := files.base_file(adapters.base_name(config), file):
        base = from_config(read_config(base_file), str(base_file), files.title_of(base_file))
    else:
        base = _base_by_name(config)
    return adapters.with_adapter(base, config, files.title_of(file))


def _base_by_name(adapter: Settings) -> LanguageModel:
    """An adapter's base, without a look at this machine's files, which an adapter on the Hub must not lead to."""
    base = adapters.base_name(adapter)
    if not files.is_written_as_path(base):
        return _by_name(base, any_id=True, is_base=True)
    # The last folder is often named for the model, as is that of Hugging Face's cache above its snapshots.
    folder = re.split(r"[/\\]|--", base.partition("/snapshots/")[0].rstrip("/\\"))[-1]
    if model := spellings.by_spelling(folder, exactly=True):
        return _noting(model, f"The adapter's base, {base:.200}, is not at hand, and is taken to be {model.title}.")
    raise InputError(
        f"The base model of {adapter.called}, {base:.200}, is not at hand. Correct its base_model_name_or_path, or "
        "name the base model itself."
    )


def _by_name(name: str, *, any_id: bool, is_base: bool = False) -> LanguageModel:
    """The model of a name that is no path. With `any_id`, any unknown word is looked up on the Hub."""
    if registered := _registered(name):
        config = read_config(zoo.shipped_configs()[registered.removeprefix(PREFIX)])
        return from_config(config, registered, REGISTRY[registered].title)
    if name in shipped():
        return shipped_model(name)
    if (count := sizes.written_size(name)) is not None:
        if count < sizes.SMALLEST_TYPICAL:
            raise NotADecoderError(f"No language model is as small as {name}. Name the model, or give 10M or more.")
        return sizes.typical_model(name, count)
    if "/" not in name and (model := spellings.by_spelling(name)):
        return model
    found = hub.hub_model(name)
    if found is None and (hub.is_hub_address(name) or "://" in name):
        raise InputError(f"{name} is not the address of a model on huggingface.co. Give that, or the model's id.")
    if found is None or not (hub.is_surely_on_hub(name) or (any_id and not zoo.is_mistyped(name))):
        raise spellings.not_shipped(name)
    return _from_hub(found, is_base=is_base)


def _from_hub(found: hub.HubModel, *, is_base: bool) -> LanguageModel:
    if found == hub.HubModel(found.id) and (entry := spellings.shipped_by_id(found.id)):
        return shipped_model(entry.name)
    name, title = found.name if "/" in found.name else PREFIX + found.name, found.id.rpartition("/")[2]
    try:
        config = Settings(hub.hub_config(found), name)
    except hub.HubError as error:
        model = None if found.folder else spellings.by_spelling(title, exactly=True)
        if model is None:
            raise hub.HubError(f"{error}{spellings.suggestion(title)}") from None
        note = f"The Hub gave no configuration for {found.name}, so from its name it is taken to be {model.title}."
        return _noting(model, note).model_copy(update={"name": name, "hub_id": found.id})
    if not adapters.is_adapter(config):
        return from_config(config.values, name, title).model_copy(update={"hub_id": found.id})
    if is_base:
        raise InputError(f"The adapter's base, {found.name}, is an adapter too. Name the model beneath both.")
    return adapters.with_adapter(_base_by_name(config), config, title)


def _noting(model: LanguageModel, note: str) -> LanguageModel:
    return model.model_copy(update={"notes": (note, *model.notes)})
