"""How a model is called in a traced step, and the loss that is assumed for what it returns."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from mlhw.engine.trace.recorder import Recorder
from mlhw.engine.trace.rules import DeviceRules
from mlhw.engine.trace.shapes import tensors_in

_LANGUAGE_HEADS = ("LMHeadModel", "ForCausalLM", "ForMaskedLM", "ForConditionalGeneration")
_TARGETS = ("targets", "target", "labels", "y")
_PADDING = 128  # rows by which a head may be longer than the vocabulary
_LOGITS_HELD = 3  # the log-probabilities, their gradient and the scores' gradient, as backward starts
_WAY_OUT = "To predict the step as you really take it, use `mlhw advise --script`."


class _Loss(NamedTuple):
    words: str
    compute: Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Objective:
    """What a model is trained on. By default, a transformers model's own loss, or else one on its output."""

    vocabulary: int | None = None  # an output that is this wide scores tokens
    targets: str | None = None  # the argument that takes each position's target
    notes: tuple[str, ...] = ()
    untraced_sample_bytes: int = 0

    def output_of(self, model: nn.Module, inputs: Tensor, *, training: bool) -> Any:
        keywords = _keywords(model, inputs, training=training)
        if training and self.targets:
            keywords[self.targets] = inputs
        return model(inputs, **keywords)

    def loss_of(self, output: Any) -> Tensor:
        """The model's own loss, or else the sum of those that its heads suggest."""
        if (own := self._own_loss(output)) is not None:
            return own
        heads = _heads(output)
        if not heads:
            raise ValueError("its output does not depend on any trainable parameter")
        losses = [self._loss_for(head).compute(head) for head in heads]
        return sum(losses[1:], losses[0])

    def _own_loss(self, output: Any) -> Tensor | None:
        if isinstance(output, Mapping):
            own = output.get("loss")
            return own if isinstance(own, Tensor) else None
        return next((head for head in _heads(output) if not head.dim()), None) if self.targets else None

    def _loss_for(self, head: Tensor) -> _Loss:
        if head.shape[1:] == (1,):
            return _Loss("squared error on", _squared_error)
        if head.dim() == 2 or (head.dim() == 3 and self._scores_tokens(head)):
            return _Loss("cross-entropy on", _cross_entropy)
        return _Loss("the mean of", torch.mean)

    def _scores_tokens(self, head: Tensor) -> bool:
        return self.vocabulary is not None and 0 <= head.shape[-1] - self.vocabulary < _PADDING

    def _described(self, output: Any) -> str:
        if self._own_loss(output) is not None:
            return "the model's own"
        return ", plus ".join(f"{self._loss_for(head).words} its output of {_shape(head)}" for head in _heads(output))


def users_objective(model: nn.Module, inputs: Tensor, *, classifies: bool) -> Objective:
    """The objective for a user's model, found by calling it, with notes on what had to be assumed."""
    tables = [layer.num_embeddings for layer in model.modules() if isinstance(layer, nn.Embedding)]
    predicts_tokens = tables and not inputs.is_floating_point() and not classifies
    plain = Objective(vocabulary=max(tables) if predicts_tokens else None)
    output = _tried(plain, model, inputs)
    if plain._own_loss(output) is not None:
        return Objective(notes=("In training, the loss is the model's own, with its input as the labels.",))
    heads = _heads(output)
    stated = f"In training, the loss is taken to be {plain._described(output)}."
    last_only = next((head for head in heads if plain.vocabulary and _is_one_position(plain, head, inputs)), None)
    if last_only is None:
        return Objective(plain.vocabulary, notes=(stated,) if heads else ())
    tokens = inputs.shape[1]
    doubt = f"the model scores only the last position of {tokens:,}: its output is {_shape(last_only)}"
    if taught := _with_targets(plain, model, inputs):
        loss = taught._described(_tried(taught, model, inputs))
        note = (
            f"Called without targets, {doubt}. Training usually scores them all, so it is called with "
            f"`{taught.targets}` for every position, and the loss is {loss}. {_WAY_OUT}"
        )
        return Objective(taught.vocabulary, taught.targets, (note,))
    note = (
        f"Is this how it trains? As called here, {doubt}. If training scores them all, it takes longer and needs far "
        f"more memory. The top of the peak's range allows for that, and the times do not. {_WAY_OUT}"
    )
    untraced = _LOGITS_HELD * (tokens - 1) * last_only.shape[-1] * torch.float32.itemsize
    return Objective(plain.vocabulary, None, (stated, note), untraced)


def _is_one_position(objective: Objective, head: Tensor, inputs: Tensor) -> bool:
    is_one_row = head.dim() in (2, 3) and head.numel() == len(inputs) * head.shape[-1]
    return is_one_row and inputs.shape[1] > 1 and objective._scores_tokens(head)


def _with_targets(plain: Objective, model: nn.Module, inputs: Tensor) -> Objective | None:
    """The objective that passes targets, if the model takes one for each position and then scores them."""
    accepted = inspect.signature(model.forward).parameters
    taught = Objective(plain.vocabulary, next((name for name in _TARGETS if name in accepted), None))
    if taught.targets is None:
        return None
    try:
        heads = _heads(_tried(taught, model, inputs))
    except (RuntimeError, ValueError):  # its targets have another shape
        return None
    return None if not heads or any(_is_one_position(plain, head, inputs) for head in heads) else taught


def _tried(objective: Objective, model: nn.Module, inputs: Tensor) -> Any:
    rules = DeviceRules(Recorder(len(inputs)))
    with torch.enable_grad(), rules.recorder, rules, rules.emulated_autocast():
        return objective.output_of(model.train(), inputs, training=True)


def _keywords(model: nn.Module, inputs: Tensor, *, training: bool) -> dict[str, Any]:
    """Further arguments for a transformers model: labels if it computes its own loss, or a seq2seq target."""
    if not hasattr(model, "config"):
        return {}
    inner: Any = model
    inner = inner.get_base_model() if hasattr(inner, "get_base_model") else inner  # peft passes its arguments on
    accepted = inspect.signature(inner.forward).parameters
    keywords: dict[str, Any] = {}
    if training and "use_cache" in accepted:
        keywords["use_cache"] = False
    if training and "labels" in accepted and type(inner).__name__.endswith(_LANGUAGE_HEADS):
        keywords["labels"] = inputs
    elif "decoder_input_ids" in accepted:
        keywords["decoder_input_ids"] = inputs
    return keywords


def _heads(output: Any) -> list[Tensor]:
    if isinstance(output, Mapping):
        output = [value for key, value in output.items() if "logits" in key] or list(output.values())
    return [tensor for tensor in tensors_in([output]) if tensor.requires_grad]


def _cross_entropy(scores: Tensor) -> Tensor:
    rows = scores.flatten(0, 1) if scores.dim() == 3 else scores
    return functional.cross_entropy(rows, rows.new_empty(len(rows), dtype=torch.int64))


def _squared_error(column: Tensor) -> Tensor:
    return functional.mse_loss(column.flatten().float(), column.new_empty(len(column), dtype=torch.float32))


def _shape(head: Tensor) -> str:
    return "×".join(["batch", *map(str, head.shape[1:])]) if head.dim() else "one number"
