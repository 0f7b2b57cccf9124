"""The image encoder and projector of a vision-language model, from data/models/language/vision.toml."""

from functools import cache
from typing import Any, Literal

from pydantic import Field

from mlhw.paths import shipped_toml
from mlhw.spec import Record
from mlhw.workloads.language.settings import Settings
from mlhw.workloads.language.shape import Vision

ASSUMED_SIDE = 896  # pixels, for an encoder that takes images at their own size. It is Gemma 3's fixed size
_SIZE_KEYS = (
    "num_hidden_layers",
    "hidden_size",
    "intermediate_size",
    "num_attention_heads",
    "image_size",
    "patch_size",
)
_USUAL_KEYS = {"depth": "num_hidden_layers", "num_heads": "num_attention_heads"}


class Encoder(Record):
    """The defaults describe a plain vision transformer."""

    sizes: tuple[int, ...] = ()  # the defaults of _SIZE_KEYS
    defaults: dict[str, Any] = Field(default_factory=dict)
    width_key: str = "hidden_size"
    gated: bool = False
    rms: bool = False  # its norms have no bias
    biases: bool = True
    patch_bias: bool = True
    frames: int = 1  # in a patch, for video
    class_token: bool = False
    outer_norms: int = 1  # outside the layers
    pooling_head: bool = False  # unless vision_use_head is false
    any_size: bool = False  # it has no table of positions for one size of image


class Pairing(Record):
    text: str  # model_type of the decoder and of the encoder, where the configuration names no other
    encoder: str
    # A merged projector reads a square of neighbouring patches as one token.
    projector: Literal["linear", "pooled", "two_layers", "merged_linear", "merged_two_layers", "merge_then_two_layers"]
    tiles: bool = False  # its processor cuts a large image into several
    newline: bool = False  # it learns an embedding for the end of a row of patches
    defaults: dict[str, Any] = Field(default_factory=dict)


@cache
def _facts() -> dict[str, Any]:
    return shipped_toml("models/language/vision.toml")


def pairings() -> dict[str, Pairing]:
    """By the model_type of the whole model."""
    return {model_type: Pairing(**entry) for model_type, entry in _facts()["models"].items()}


def vision(whole: Settings, text_width: int) -> tuple[Vision | None, list[str]]:
    """The model's image encoder, if it has one whose sizes are known, and notes on what was assumed."""
    stated, notes = whole.part("vision_config"), []
    pairing = pairings().get(whole.word("model_type"))
    if not stated.values:
        missing = pairing is not None or any(key in whole.values for key in ("img_processor", "visual"))
        return None, ["Its configuration has no vision_config, so images are left out."] if missing else []
    encoders = _facts()["encoders"]
    entry = encoders.get(stated.word("model_type")) or (encoders[pairing.encoder] if pairing else {})
    encoder = Encoder(**entry)
    config = _with_usual_keys(stated, encoder)
    if pairing is None:
        if not all(type(config.values.get(key)) is int for key in _SIZE_KEYS if key != "image_size"):
            return None, ["Its image encoder is unknown here, so its weights and the images are left out."]
        pairing = Pairing(text="", encoder="", projector="two_layers")
        notes.append("Its image encoder and projector are unknown here, and are taken to be like LLaVA's.")
    whole = whole.with_defaults(pairing.defaults)

    side = config.count("image_size", ASSUMED_SIDE)
    if encoder.any_size or not config.values.get("image_size"):
        side = min(side, ASSUMED_SIDE)
        notes.append(f"It reads images at their own size, and each is taken to be {side}×{side} pixels.")
    if pairing.tiles:
        notes.append(f"It cuts a large image into tiles of {side}×{side} pixels. Count each tile as an image.")
    patches = (side // config.count("patch_size", most=side)) ** 2
    merged = config.count("spatial_merge_size", whole.count("spatial_merge_size", whole.count("scale_factor", 1))) ** 2
    width = config.count("hidden_size")
    projector = _projector_parameters(whole, config, pairing, text_width, merged)
    shape = Vision(
        parameters=_encoder_parameters(config, encoder, patches) + projector,
        width=width,
        inner=_inner(config),
        layers=config.count("num_hidden_layers", most=10_000),
        heads=config.count("num_attention_heads", most=width),
        patches=patches + 1 if encoder.class_token else patches,
        tokens=whole.count("mm_tokens_per_image", max(1, patches // merged)),
    )
    return shape, notes


def _with_usual_keys(stated: Settings, encoder: Encoder) -> Settings:
    renamed = _USUAL_KEYS | {encoder.width_key: "hidden_size"}
    own = {
        renamed.get(key, key): value for key, value in stated.values.items() if key != "hidden_size" or key in renamed
    }
    return Settings(dict(zip(_SIZE_KEYS, encoder.sizes, strict=False)) | encoder.defaults | own, stated.called)


def _inner(config: Settings) -> int:
    return config.count("intermediate_size", int(config.number("mlp_ratio", 4) * config.count("hidden_size")))


def _encoder_parameters(config: Settings, encoder: Encoder, patches: int) -> int:
    width, inner = config.count("hidden_size"), _inner(config)
    norm = width if encoder.rms else 2 * width
    widening = 2 if encoder.gated else 1
    layer = 4 * width * width + (widening + 1) * width * inner + 2 * norm
    if encoder.biases:
        layer += 5 * width + widening * inner
    total = config.count("num_hidden_layers") * layer + encoder.outer_norms * norm
    total += config.count("num_channels", 3) * encoder.frames * config.count("patch_size") ** 2 * width
    total += config.count("num_position_embeddings", 0 if encoder.any_size else patches) * width
    if encoder.patch_bias:
        total += width
    if encoder.class_token:
        total += 2 * width  # itself and its position
    if encoder.pooling_head and config.values.get("vision_use_head", True):
        total += layer - norm + width  # a layer with one norm, and the query that it learns
    return total


def _projector_parameters(whole: Settings, config: Settings, pairing: Pairing, text: int, merged: int) -> int:
    width = config.count("hidden_size")
    square = merged * width
    if pairing.projector == "linear":
        return (width + 1) * text
    if pairing.projector == "pooled":
        return width * text + width
    if pairing.projector == "merged_linear":
        return square * text
    if pairing.projector == "merged_two_layers":
        one = (square + 1) * (square + text)
        return one + len(config.items("deepstack_visual_indexes")) * (one + 2 * square)
    read = whole.values.get("vision_feature_layer")
    total = (width * (len(read) if isinstance(read, list) else 1) + text) * text
    if whole.flag("multimodal_projector_bias"):
        total += 2 * text
    if pairing.newline:
        total += text
    return total + (square + 1) * width if pairing.projector == "merge_then_two_layers" else total
