"""The shape of a decoder-only language model: all that its time and memory depend on."""

from typing import Literal, NamedTuple

from mlhw.spec import Record

Role = Literal["q", "k", "v", "qkv", "o", "gate", "up", "gate_up", "down", "router", "head"]


class Linear(NamedTuple):
    """A matrix of the model. `name` is the module's in transformers, which is what LoRA's targets name."""

    role: Role
    name: str
    inputs: int
    outputs: int
    bias: bool = False

    @property
    def parameters(self) -> int:
        return (self.inputs + 1 if self.bias else self.inputs) * self.outputs


class Experts(Record):
    """A mixture of experts, in the place of each layer's one feed-forward network."""

    count: int
    active: int  # for each token
    router: Linear
    shared: tuple[Linear, ...] = ()  # a feed-forward network that every token passes through as well


class Vision(Record):
    """The image encoder of a vision-language model, with its projector."""

    parameters: int
    width: int
    inner: int
    layers: int
    heads: int
    patches: int  # positions in the encoder for one image
    tokens: int  # positions in the language model for one image


class Quantised(Record):
    """How the published weights are stored, from the configuration's `quantization_config`."""

    scheme: Literal["nf4", "int8", "gptq", "awq", "mxfp4", "fp8"]  # nf4 and int8 are bitsandbytes'
    bits: int
    group_size: int | None = None  # weights that share a scale
    double_quant: bool = False
    experts_only: bool = False


class Adapter(Record):
    """The LoRA settings in an adapter's folder."""

    rank: int
    targets: tuple[str, ...]  # modules' names, or ("all-linear",)
    dropout: float = 0


class LanguageModel(Record):
    """It is hashable, so predictions are cached on it."""

    name: str  # resolves to this model again, from any folder
    title: str
    family: str  # transformers' model_type, of the text model
    hub_id: str | None = None

    layers: int
    width: int
    heads: int
    kv_heads: int
    head_width: int
    vocabulary: int
    longest_context: int | None = None
    attention: tuple[Linear, ...]  # one layer's, in the order of use: q, k, v, o or qkv, o
    feed_forward: tuple[Linear, ...]  # one layer's or one expert's: gate, up, down; gate_up, down; or up, down
    head: Linear
    tied: bool = False  # the head and the embedding are one matrix
    experts: Experts | None = None
    sliding_window: int | None = None
    sliding_layers: int = 0  # how many of the layers attend only within the window

    norm: Literal["rms", "rms_float32", "layer"] = "rms"  # rms_float32 also applies its weight in float32, as Gemma's
    norms: Literal[1, 2, 4] = 2  # in a layer. With 1, attention and the feed-forward network read the same input
    qk_norm: bool = False  # over each head's queries and keys
    activation: Literal["fused", "gelu_formula", "clamped"] = "fused"  # gelu_new is several operators; so is gpt-oss's
    rotary_share: float = 1  # of a head's width
    learned_positions: int = 0  # rows in a table of positions
    attention_softcap: bool = False
    logit_softcap: bool = False
    eager_only: bool = False  # transformers has no fused attention for it
    attention_dropout: bool = False
    residual_dropout: bool = False
    other_parameters: int = 0  # small vectors that the fields above miss, such as sinks; below 0 for norms with fewer

    vision: Vision | None = None
    quantised: Quantised | None = None
    gguf_tag: str | None = None  # the format that its name states, as in llama3.1:8b-instruct-q8_0
    adapter: Adapter | None = None
    typical: bool = False  # only a size was named, and this is a typical model of that size
    notes: tuple[str, ...] = ()  # sentences on whatever was assumed or ignored

    @property
    def norm_parameters(self) -> int:
        """Of all the layers' norms and the last one, with the other small vectors."""
        each = 2 * self.width if self.norm == "layer" else self.width
        in_layer = self.norms * each + (2 * self.head_width if self.qk_norm else 0)
        return self.layers * in_layer + each + self.other_parameters

    @property
    def embedding_parameters(self) -> int:
        return (self.vocabulary + self.learned_positions) * self.width

    @property
    def head_parameters(self) -> int:
        """Those that the head does not share with the embedding."""
        return self.head.parameters - (self.vocabulary * self.width if self.tied else 0)

    @property
    def expert_parameters(self) -> int:
        """Of one expert in each layer, or of each layer's one feed-forward network."""
        return self.layers * sum(linear.parameters for linear in self.feed_forward)

    @property
    def parameters(self) -> int:
        vision = self.vision.parameters if self.vision else 0
        return self._with_experts(self.experts.count if self.experts else 1) + vision

    @property
    def active_parameters(self) -> int:
        """Those that a token of text passes through."""
        return self._with_experts(self.experts.active if self.experts else 1)

    def _with_experts(self, count: int) -> int:
        common = (*self.attention, self.experts.router, *self.experts.shared) if self.experts else self.attention
        in_layers = self.layers * sum(linear.parameters for linear in common) + count * self.expert_parameters
        return in_layers + self.norm_parameters + self.embedding_parameters + self.head_parameters
