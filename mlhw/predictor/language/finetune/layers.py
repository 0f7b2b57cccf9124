"""A transformer's layer on the tape, operator for operator as transformers, peft and bitsandbytes run it."""

from typing import NamedTuple

from mlhw.predictor.language.finetune import operators as ops
from mlhw.predictor.language.finetune.operators import Weight
from mlhw.predictor.language.finetune.parameters import Parameters
from mlhw.predictor.language.finetune.tape import FLOAT, HALF, Tape, Tensor
from mlhw.predictor.language.jobs import shard_share
from mlhw.workloads.language.shape import Experts, LanguageModel, Linear

_TRACED_EXPERTS = 2  # where Python runs them one by one. Each stands for an equal share of them all


class Sequences(NamedTuple):
    batch: int
    length: int
    causal: bool = True

    @property
    def tokens(self) -> int:
        return self.batch * self.length


class Modules:
    """The modules that hold parameters. Each instance has weights of its own, so a layer is one instance."""

    def __init__(self, tape: Tape, parameters: Parameters, shape: LanguageModel) -> None:
        self.tape, self.parameters, self.shape, self.job = tape, parameters, shape, parameters.job
        self.fused = self.job.compile or parameters.stack.fused_layers
        self.weights: dict[object, Weight] = {}

    def weight(self, key: object, elements: float, *, adapter: bool = False) -> Weight:
        if key not in self.weights:
            parameters, job = self.parameters, self.job
            self.weights[key] = Weight(
                self.tape,
                elements,
                parameters.adapter_width if adapter else parameters.width,
                trained=adapter or parameters.full,
                kept_share=kept_gradient_share(parameters),
                accumulates=job.parts > 1,
            )
        return self.weights[key]

    def for_product(self, source: Tensor) -> Tensor:
        """A product's operand, as autocast passes it."""
        return ops.cast(source, HALF) if self.parameters.autocast else source

    def linear(self, source: Tensor, linear: Linear, *, copies: float = 1, key: object = None) -> Tensor:
        """A matrix with its adapter, if it has one. `copies` are experts, among which the rows are divided."""
        parameters, key = self.parameters, key or linear
        sizes, is_text = (linear.inputs, linear.outputs), self.shape is parameters.model
        weight = self.weight(key, copies * linear.inputs * linear.outputs)
        is_packed, is_adapted = is_text and parameters.is_quantised(linear), is_text and linear in parameters.adapted
        if is_adapted and parameters.grouped_experts and copies > 1:
            matrix = ops.merged(weight, self._adapters(linear, copies, key), parameters.rank_of(linear))
            elements = source.elements / linear.inputs * linear.outputs
            return ops.batched_product(source, matrix, elements, 2 * elements * linear.inputs)
        if is_packed:
            packed = ops.Packed(parameters.packed_bytes, parameters.libraries.packed_saves_input)
            result = ops.linear(ops.cast(source, parameters.compute_width), weight, *sizes, packed=packed)
            result = ops.cast(result, source.width)
        else:
            result = ops.linear(self.for_product(source), weight, *sizes)
        if not is_adapted:
            return result
        width = result.width
        if is_packed:
            result = ops.mapped(result, passes_back=0)  # peft clones it
            update = self._update(source, linear, *self._adapters(linear, copies, key))
            return ops.add(result, update if parameters.autocast else ops.cast(update, width))
        result = ops.add(result, self._update(source, linear, *self._adapters(linear, copies, key)))
        return ops.cast(result, width)

    def _adapters(self, linear: Linear, copies: float, key: object) -> tuple[Weight, Weight]:
        each = copies * self.parameters.rank_of(linear)
        down = self.weight((key, "A"), each * linear.inputs, adapter=True)
        return down, self.weight((key, "B"), each * linear.outputs, adapter=True)

    def _update(self, source: Tensor, linear: Linear, down: Weight, up: Weight) -> Tensor:
        """What LoRA adds to a matrix's result."""
        parameters, rank, adapter = self.parameters, self.job.lora_rank, self.parameters.model.adapter
        if not (parameters.autocast and parameters.packed_bytes):
            source = ops.cast(source, down.width)
        if parameters.stack.adapter_dropout or (adapter and adapter.dropout):
            source = ops.dropout(source)
        narrow = ops.linear(self.for_product(source), down, linear.inputs, rank, kind="adapter")
        update = ops.linear(narrow, up, rank, linear.outputs, kind="adapter")
        return update if self.fused else ops.mapped(update)

    def norm(self, source: Tensor, key: str, size: int) -> Tensor:
        weight, width = self.weight(key, size), source.width
        if self.fused:
            return ops.scaled(source, weight, fused_norm=True, width=width)
        if self.shape.norm == "layer":
            return ops.scaled(ops.cast(source, FLOAT) if self.parameters.autocast else source, weight, fused_norm=True)
        source = ops.cast(source, FLOAT)
        variance = ops.mapped(ops.mapped(source, saves="input", passes_back=3), elements=source.elements / size)
        source = ops.multiply(source, ops.mapped(ops.mapped(variance), saves="result"))
        if self.shape.norm == "rms_float32":
            return ops.cast(ops.scaled(source, weight), width)
        return ops.scaled(ops.cast(source, width), weight)


def kept_gradient_share(parameters: Parameters) -> float:
    """How much of the gradients stays on each GPU."""
    job = parameters.job
    if job.offload == "params+optimizer":
        return 0
    return shard_share(job)


class Layer(Modules):
    def __init__(self, tape: Tape, parameters: Parameters, shape: LanguageModel, sequences: Sequences) -> None:
        super().__init__(tape, parameters, shape)
        self.sequences = sequences

    def __call__(self, source: Tensor) -> Tensor:
        shape = self.shape
        hidden = self.norm(source, "before attention", shape.width)
        if shape.norms == 1:
            return ops.add(
                ops.add(self._dropped(self._attention(hidden)), self._dropped(self._feed_forward(hidden))), source
            )
        hidden = self._attention(hidden)
        if shape.norms == 4:
            hidden = self.norm(hidden, "after attention", shape.width)
        residual = ops.add(source, self._dropped(hidden))
        hidden = self.norm(residual, "before the network", shape.width)
        hidden = self._feed_forward(hidden)
        if shape.norms == 4:
            hidden = self.norm(hidden, "after the network", shape.width)
        return ops.add(residual, self._dropped(hidden))

    def _dropped(self, source: Tensor) -> Tensor:
        return ops.dropout(source) if self.shape.residual_dropout else source

    def _attention(self, source: Tensor) -> Tensor:
        shape = self.shape
        *projections, output = shape.attention
        if len(projections) == 1:
            joined = self.linear(source, projections[0])
            each = self.sequences.tokens * shape.head_width
            query, key, value = (
                ops.part_of(joined, each * heads) for heads in (shape.heads, shape.kv_heads, shape.kv_heads)
            )
        else:
            query, key, value = (self.linear(source, linear) for linear in projections)
        if shape.qk_norm:
            query = self.norm(query, "queries", shape.head_width)
            key = self.norm(key, "keys", shape.head_width)
        if shape.rotary_share:
            query, key = self._rotated(query), self._rotated(key)
        eager = is_eager(shape, self.parameters)
        if shape.kv_heads < shape.heads and (eager or self.parameters.stack.repeats_keys):
            key, value = ops.mapped(key, elements=query.elements), ops.mapped(value, elements=query.elements)
        if eager:
            return self.linear(self._eager_attention(query, key, value), output)
        query, key, value = map(self.for_product, (query, key, value))
        flops = 4 * query.elements * keys_attended(shape, self.sequences)
        return self.linear(ops.fused_attention(query, key, value, flops, shape.head_width), output)

    def _rotated(self, source: Tensor) -> Tensor:
        if self.fused:
            return ops.mapped(source)
        width = max(source.width, self.parameters.width)  # of the angles
        turned = ops.mapped(ops.mapped(source, passes_back=2), width=width)
        return ops.add(ops.mapped(source, width=width), turned)

    def _eager_attention(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        shape, length = self.shape, self.sequences.length
        flops, width = 2 * query.elements * length, query.width
        scores = self.sequences.tokens * shape.heads * length
        weights = ops.mapped(ops.batched_product(self.for_product(query), self.for_product(key), scores, flops))
        if shape.attention_softcap:
            weights = ops.mapped(weights)
            weights = ops.mapped(weights, saves="result")
            weights = ops.mapped(weights)
        if self.sequences.causal:
            weights = ops.mapped(weights, width=max(weights.width, self.parameters.width), passes_back=0)
        if shape.eager_only:  # gpt-oss appends its sinks, takes off each row's largest score, and stays in 16 bits
            weights = ops.mapped(ops.mapped(weights, passes_back=0), passes_back=0)
            weights = ops.mapped(ops.softmax(weights, weights.width))
        elif shape.norm == "layer":
            weights = ops.softmax(weights, FLOAT if self.parameters.autocast else weights.width)
        elif self.job.precision.endswith("fp16"):  # only from float16 does CUDA's kernel widen as it goes
            weights = ops.cast(ops.softmax(weights, FLOAT), width)
        else:
            weights = ops.cast(ops.softmax(ops.cast(weights, FLOAT), FLOAT), width)
        if shape.attention_dropout:
            weights = ops.dropout(weights)
        return ops.mapped(
            ops.batched_product(self.for_product(weights), self.for_product(value), query.elements, flops)
        )

    def _feed_forward(self, source: Tensor) -> Tensor:
        experts = self.shape.experts
        if experts is None:
            return self._network(source, self.shape.feed_forward)
        choices = ops.softmax(self.linear(source, experts.router), FLOAT)
        shares = ops.mapped(choices, elements=self.sequences.tokens * experts.active)
        shares = ops.cast(shares, source.width)
        if self.parameters.grouped_experts:
            result = self._experts(source, shares, experts, 1, 0)
        else:
            groups = min(experts.count, _TRACED_EXPERTS)
            self.tape.pieces = experts.count / groups
            result = self._experts(source, shares, experts, groups, 0)
            for group in range(1, groups):
                result = ops.add(result, self._experts(source, shares, experts, groups, group))
            self.tape.pieces = 1
        return ops.add(result, self._network(source, experts.shared, key="shared")) if experts.shared else result

    def _experts(self, source: Tensor, shares: Tensor, experts: Experts, groups: int, group: int) -> Tensor:
        """What one of so many equal groups of the experts adds to the tokens that chose them."""
        routed = ops.mapped(source, elements=source.elements * experts.active / groups)
        routed = self._network(routed, self.parameters.feed_forward, copies=experts.count / groups, key=group)
        if self.parameters.grouped_experts:
            routed = ops.mapped(routed, saves="input")  # back into the tokens' order
        return ops.mapped(ops.multiply(routed, shares), elements=source.elements, width=source.width)

    def _network(self, source: Tensor, linears: tuple[Linear, ...], copies: float = 1, key: object = None) -> Tensor:
        def through(operand: Tensor, linear: Linear) -> Tensor:
            return self.linear(operand, linear, copies=copies, key=(linear, key))

        first, *others, down = linears
        inner = through(source, first)
        if others:
            inner = inner if self.fused else self._activated(inner)
            inner = ops.multiply(inner, through(source, others[0]))
        elif first.role == "gate_up":
            gate, up = ops.part_of(inner, inner.elements / 2), ops.part_of(inner, inner.elements / 2)
            if self.shape.activation == "clamped" and not self.fused:
                up = ops.mapped(ops.mapped(up, saves="input"), passes_back=0)
            inner = ops.multiply(gate if self.fused else self._activated(gate), up)
        else:
            inner = self._activated(inner)
        return through(inner, down)

    def _activated(self, source: Tensor) -> Tensor:
        if self.fused or self.shape.activation == "fused":
            return ops.mapped(source, saves="input")
        if self.shape.activation == "clamped":
            source = ops.mapped(source, saves="input")
            return ops.multiply(source, ops.mapped(ops.mapped(source), saves="result"))
        cube = ops.mapped(ops.cast(source, FLOAT) if self.parameters.autocast else source, saves="input")
        curve = ops.mapped(ops.mapped(ops.add(source, ops.mapped(cube))), saves="result")
        return ops.multiply(ops.mapped(source), ops.mapped(curve, passes_back=0))


def is_eager(shape: LanguageModel, parameters: Parameters) -> bool:
    """Whether attention holds its scores. Soft caps need that too, unless the job names a fused kernel."""
    attention = parameters.job.attention
    return attention == "eager" or shape.eager_only or (attention is None and shape.attention_softcap)


def keys_attended(shape: LanguageModel, sequences: Sequences) -> float:
    """How many keys a query meets in a fused kernel, on average over the positions and the layers."""
    length = sequences.length
    if not sequences.causal:
        return length
    window = min(shape.sliding_window or length, length)
    sliding_share = shape.sliding_layers / shape.layers
    return sliding_share * (window - window**2 / (2 * length)) + (1 - sliding_share) * length / 2
