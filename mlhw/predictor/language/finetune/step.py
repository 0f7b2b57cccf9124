"""Trace one forward and backward pass of a language model: embedding, images, layers, head and loss."""

from collections import Counter
from functools import lru_cache
from typing import NamedTuple

from mlhw.predictor.language.finetune import operators as ops
from mlhw.predictor.language.finetune.layers import Layer, Modules, Sequences, is_eager
from mlhw.predictor.language.finetune.parameters import Parameters
from mlhw.predictor.language.finetune.tape import FLOAT, Gradients, Kernel, Tape, Tensor
from mlhw.predictor.language.jobs import FineTune
from mlhw.predictor.memory.allocator import SMALL
from mlhw.workloads.language.shape import LanguageModel, Linear, Vision

_TRACED_LAYERS = 3  # the first, one that stands for all between, and the last
_LOSS_CHUNKS = 8  # torchtune's; other stacks' chunks are smaller still
_CHUNK_TOKENS = 1024


class Pass(NamedTuple):
    """One forward and backward pass over the sequences that are on the GPU at once."""

    numbers: list[int]  # of the large tensors, as each is made or freed,
    requests: list[int]  # and its bytes, or 0 for its release
    peak_bytes: float  # of activations and gradients
    logits_bytes: float  # the most that the head and the loss add
    offloaded_bytes: float  # activations in RAM
    kernels: dict[Kernel, float]


def sequence_length(model: LanguageModel, job: FineTune) -> int:
    """Positions in a sequence. They include its images', and there is always some text."""
    return max(job.seq_len, job.images * model.vision.tokens + 2) if model.vision else job.seq_len


@lru_cache(maxsize=1024)
def parameters_of(model: LanguageModel, job: FineTune) -> Parameters:
    return Parameters(model, job)


@lru_cache(maxsize=1024)
def as_traced(model: LanguageModel, job: FineTune) -> FineTune:
    """The job without the settings that leave its pass as it is, so that a search's many jobs share few traces."""
    same: dict[str, object] = {"optimizer": "adamw"}
    if job.sharding == "none":
        same["n_gpus"] = 1
    if not is_eager(model, parameters_of(model, job)):
        same["precision"] = job.precision.replace("fp16", "bf16")
    return job.model_copy(update=same)


def trace(model: LanguageModel, job: FineTune) -> Pass:
    return _trace(model, as_traced(model, job))


@lru_cache(maxsize=256)
def _trace(model: LanguageModel, job: FineTune) -> Pass:
    step = _Step(parameters_of(model, job))
    step.run()
    tape = step.tape
    kernels = {Kernel(*fields): calls for fields, calls in tape.kernels.items()}
    return Pass(tape.numbers[:], tape.requests[:], tape.peak_bytes, step.logits_bytes, step.offloaded_bytes, kernels)


class _Step:
    def __init__(self, parameters: Parameters) -> None:
        self.parameters, self.model, self.job = parameters, parameters.model, parameters.job
        self.tape = Tape()
        self.sequences = Sequences(self.job.part_size, sequence_length(self.model, self.job))
        self.outer = Modules(self.tape, parameters, self.model)
        self.logits_bytes = self.offloaded_bytes = 0.0
        self._kept: list[object] = []  # what outlives the pass, such as gradients

    def run(self) -> None:
        loss = self._loss(self._hidden_states())
        assert loss.node is not None, "Every method trains something."
        self.tape.backward(loss.node, Tensor(self.tape, 1, FLOAT))

    def _hidden_states(self) -> Tensor:
        model, sequences = self.model, self.sequences
        table = self.outer.weight("embedding", model.vocabulary * model.width)
        # Checkpointing makes the embedding's result need a gradient, even where the embedding is frozen.
        embedded = ops.embedding(table, sequences.tokens * model.width, needs_gradient=self.job.checkpointing)
        if model.vision and self.job.images:
            embedded = ops.add(embedded, self._image_features(model.vision))
        if model.learned_positions:
            embedded = ops.mapped(embedded, passes_back=0)
        if is_eager(model, self.parameters):
            self._kept.append(Tensor(self.tape, sequences.tokens * sequences.length, embedded.width))  # the mask
        return self.outer.norm(self._through_layers(embedded, model, sequences), "last", model.width)

    def _image_features(self, vision: Vision) -> Tensor:
        """The image encoder's result. Only full fine-tuning trains it."""
        patches = Sequences(self.sequences.batch * self.job.images, vision.patches, causal=False)
        table = self.outer.weight("patches", vision.width)
        embedded = ops.embedding(table, patches.tokens * vision.width, needs_gradient=False)
        features = self._through_layers(embedded, _encoder(self.model, vision), patches)
        return ops.mapped(features, saves="input", elements=patches.batch * vision.tokens * self.model.width)

    def _through_layers(self, hidden: Tensor, shape: LanguageModel, sequences: Sequences) -> Tensor:
        # The first layer is like the others only under checkpointing, where its input always needs a gradient.
        traced = _TRACED_LAYERS - 1 if self.job.checkpointing else _TRACED_LAYERS
        skipped, typical = max(0, shape.layers - traced), traced - 2
        for index in range(shape.layers - skipped):
            layer = Layer(self.tape, self.parameters, shape, sequences)
            self._kept.append(layer)
            before = Counter(self.tape.live.values())
            self.tape.repeats = 1 + skipped if index == typical else 1
            if self.job.checkpointing:
                hidden = self.tape.checkpoint(layer, hidden, stops_early=self.parameters.libraries.transformers_5)
            else:
                hidden = layer(hidden)
            self.tape.repeats = 1
            if index == typical and skipped:
                saved = list((Counter(self.tape.live.values()) - before).elements())
                hidden = self._like_layers(hidden, layer, saved, skipped)
        return hidden

    def _like_layers(self, source: Tensor, traced: Layer, saved_sizes: list[int], count: int) -> Tensor:
        """Stand for `count` more layers, each of which saves what the traced one did, and has such gradients."""
        tape, weights = self.tape, [weight for weight in traced.weights.values() if weight.trained]
        gradient_sizes = [round(weight.elements * weight.kept_share * weight.width) or 1 for weight in weights]
        if self.job.parts > 1:  # the traced layer's own gradients are among what it left
            saved_sizes = list((Counter(saved_sizes) - Counter(gradient_sizes)).elements())
            self._kept += self._allocated(gradient_sizes * count)
            gradient_sizes = []
        if source.node is None:
            return source
        if self.job.offload == "activations":
            self.offloaded_bytes += sum(saved_sizes) * traced.shape.layers
            saved_sizes = []
        saved = [self._allocated(saved_sizes) for _ in range(count)]
        small_bytes = sum(size for size in saved_sizes if size <= SMALL)

        def backward(gradient: Tensor) -> Gradients:
            while saved:
                saved.pop()
                tape.count_small(-small_bytes)
                self._kept += self._allocated(gradient_sizes)
            return [gradient]

        return tape.link(ops.kept(source), [source], backward)

    def _allocated(self, sizes: list[int]) -> list[Tensor]:
        """Tensors of these bytes. The small ones, which waste nothing and may be thousands, are only counted."""
        self.tape.count_small(sum(size for size in sizes if size <= SMALL))
        return [Tensor(self.tape, size, 1) for size in sizes if size > SMALL]

    def _loss(self, hidden: Tensor) -> Tensor:
        model, outer = self.model, self.outer
        key = "embedding" if self.parameters.tied else "head"
        elements = self.sequences.tokens * model.vocabulary
        if self.job.chunked_loss:
            return self._chunked_loss(hidden, key, elements)
        logits = outer.linear(hidden, model.head, key=key)
        if model.logit_softcap:
            logits = ops.mapped(logits)
            logits = ops.mapped(logits, saves="result")
            logits = ops.mapped(logits)
            self.logits_bytes += logits.size_bytes
        if outer.fused:
            self.logits_bytes += 2 * logits.size_bytes
            return ops.mapped(logits, saves="input", elements=1, width=FLOAT)
        if self.parameters.stack.holds_logits:
            self._kept.append(ops.kept(logits))
            self.logits_bytes += logits.size_bytes
        parameters = self.parameters
        is_widened = parameters.libraries.shared_loss or parameters.autocast or model.norm != "layer"
        width = FLOAT if is_widened else logits.width
        self.logits_bytes += 3 * elements * width
        return ops.picked(ops.softmax(ops.cast(logits, width), width, log=True))

    def _chunked_loss(self, hidden: Tensor, key: str, elements: int) -> Tensor:
        """The head and the loss, on one chunk of the tokens that stands for them all."""
        tape, model, tokens = self.tape, self.model, self.sequences.tokens
        chunks = max(_LOSS_CHUNKS, tokens / _CHUNK_TOKENS)
        kept_bytes = elements * self.parameters.stack.kept_logit_bytes
        self.logits_bytes = kept_bytes + 3 * FLOAT * elements / chunks
        others = Tensor(tape, kept_bytes * (1 - 1 / chunks), 1)
        chunk = ops.part_of(hidden, hidden.elements / chunks)
        tape.repeats = chunks
        logits = self.outer.linear(chunk, model.head, key=key)
        loss = ops.picked(ops.softmax(ops.cast(logits, FLOAT), FLOAT, log=True), others)
        tape.repeats = 1
        return loss


def _encoder(model: LanguageModel, vision: Vision) -> LanguageModel:
    """An image encoder's layers, as the shape of a model."""
    width = vision.width
    return LanguageModel(
        name=model.name,
        title=model.title,
        family="vision",
        layers=vision.layers,
        width=width,
        heads=vision.heads,
        kv_heads=vision.heads,
        head_width=width // vision.heads,
        vocabulary=1,
        attention=(
            Linear("q", "", width, width),
            Linear("k", "", width, width),
            Linear("v", "", width, width),
            Linear("o", "", width, width),
        ),
        feed_forward=(Linear("up", "", width, vision.inner), Linear("down", "", vision.inner, width)),
        head=model.head,
        norm="layer",
        rotary_share=0,
    )
