"""The language models whose shapes ship with mlhw, from data/models/language/shapes.toml."""

from functools import cache
from typing import Any

from pydantic import Field

from mlhw.paths import shipped_toml
from mlhw.spec import Record
from mlhw.workloads.config_files import Config
from mlhw.workloads.language.configs import from_config
from mlhw.workloads.language.families import SIZE_KEYS
from mlhw.workloads.language.shape import LanguageModel


class Shipped(Record):
    name: str
    title: str
    hub_id: str
    gated: bool = False  # the Hub gives its configuration only to those who accepted a licence
    variant: bool = False  # not meant unless its name is spelled out
    also: tuple[str, ...] = ()
    parameters: int | None = None  # as published, without an image encoder
    model_type: str
    sizes: tuple[int, ...]
    config: dict[str, Any] = Field(default_factory=dict)
    around: dict[str, Any] = Field(default_factory=dict)  # the keys that do not describe the text model

    @property
    def text_config(self) -> Config:
        return {"model_type": self.model_type, **dict(zip(SIZE_KEYS, self.sizes, strict=True)), **self.config}

    @property
    def whole_config(self) -> Config:
        return self.around | ({"text_config": self.text_config} if "vision_config" in self.around else self.text_config)


@cache
def shipped() -> dict[str, Shipped]:
    return {name: Shipped(name=name, **entry) for name, entry in shipped_toml("models/language/shapes.toml").items()}


@cache
def shipped_model(name: str) -> LanguageModel:
    entry = shipped()[name]
    return from_config(entry.whole_config, name, entry.title).model_copy(update={"hub_id": entry.hub_id})
