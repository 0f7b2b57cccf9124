"""A configuration of transformers as a language model, or the reason why it is none."""

from mlhw.errors import InputError
from mlhw.workloads.config_files import Config
from mlhw.workloads.language import unlisted
from mlhw.workloads.language.decoders import decoder, with_usual_keys
from mlhw.workloads.language.families import Family, families
from mlhw.workloads.language.quantised import quantised
from mlhw.workloads.language.settings import Settings
from mlhw.workloads.language.shape import LanguageModel
from mlhw.workloads.language.vision import pairings, vision

_TEXT_PARTS = ("text_config", "llm_config", "language_config")
_LANGUAGE_HEADS = ("ForCausalLM", "LMHead", "ForConditionalGeneration")
_MOST_DENSE_SHARE = 0.1  # of the layers, that may lack the experts which the shape gives to all


class NotADecoderError(InputError):
    """The model may be sound, but only a trace can predict it."""


def from_config(values: Config, name: str, title: str) -> LanguageModel:
    """Raises `NotADecoderError` for another kind of model, and `InputError` for a value that cannot be."""
    whole = Settings(values, name)
    if not values.get("model_type"):
        raise NotADecoderError(
            f'{name} has no "model_type". Give the config.json that transformers saves with a model.'
        )
    if values.get("is_encoder_decoder"):
        raise _refusal(whole, "is an encoder-decoder")
    heads = " ".join(map(str, whole.items("architectures")))
    config, model_type = _text_part(whole)
    family, notes = families().get(model_type), []
    if family is None:
        config = with_usual_keys(config, Family())
        if reason := unlisted.obstacle(config, heads):
            raise _refusal(whole, reason)
        family, config = unlisted.like_llama(config)
        notes.append(f"The model type {model_type:.60} is unknown here, so it is read as a Llama: check its size.")
    config = with_usual_keys(config, family)
    model = decoder(config, family, model_type)
    images, image_notes = vision(whole, model.width)
    storage, storage_notes = quantised(whole if whole.values.get("quantization_config") else config)
    notes += [*model.notes, *_dense_layers(config, model), *image_notes, *storage_notes]
    if heads and not any(head in heads for head in _LANGUAGE_HEADS):
        notes.append(f"It is a {heads:.80}, and is counted with a language model's head in the place of its own.")
    if values.get("audio_config"):
        notes.append("Its audio encoder is left out.")
    changes = {"title": title, "vision": images, "quantised": storage, "notes": tuple(notes)}
    return model.model_copy(update=changes | {"tied": model.tied or whole.flag("tie_word_embeddings")})


def _text_part(whole: Settings) -> tuple[Settings, str]:
    """The decoder's keys and model_type. Qwen2-VL keeps them beside the others, and not in a part of their own."""
    pairing = pairings().get(whole.word("model_type"))
    usual = pairing.text if pairing else whole.word("model_type")
    for key in _TEXT_PARTS:
        if (part := whole.part(key)).values:
            own = part.word("model_type")
            return part, own if own and own != whole.word("model_type") else usual
    if pairing and "num_hidden_layers" not in whole.values:
        raise whole.wrong("text_config", "the configuration of the text model")
    return whole, usual


def _dense_layers(config: Settings, model: LanguageModel) -> list[str]:
    """A note on the layers that have no experts. Raises `NotADecoderError` if they are too many to pass over."""
    if model.experts is None:
        return []
    step = config.count("decoder_sparse_step", config.count("interleave_moe_layer_step", 1))
    first = config.count("first_k_dense_replace", config.count("num_dense_layers", 0))
    listed = len(config.items("mlp_only_layers")) + config.items("mlp_layer_types").count("dense")
    dense = max(model.layers - model.layers // step, first, listed)
    if dense > _MOST_DENSE_SHARE * model.layers:
        raise _refusal(config, "has experts in only some of its layers")
    lacking = "1 has" if dense == 1 else f"{dense} have"
    return [f"All {model.layers} layers are counted with experts, though {lacking} none."] if dense else []


def _refusal(config: Settings, reason: str) -> NotADecoderError:
    return NotADecoderError(
        f"{config.called} {reason}, so the settings for fine-tuning and running a language model do not apply. Leave "
        "them out to have its full training traced, or trace your own code with `mlhw advise --script`."
    )
