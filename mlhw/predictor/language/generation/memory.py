"""The memory that running a model takes on each GPU, and the longest context that fits. Nothing here is fitted."""

from dataclasses import dataclass
from math import ceil, hypot

from mlhw.predictor.capacity import largest_between
from mlhw.predictor.catalog import GpuSpec
from mlhw.predictor.coefficients import coefficients
from mlhw.predictor.language.generation.engines import LLAMA_CPP
from mlhw.predictor.language.generation.formats import HALF_BYTES
from mlhw.predictor.language.generation.setting import Setting
from mlhw.predictor.language.jobs import MAX_SEQ_LEN
from mlhw.predictor.memory.footprint import FLOAT_BYTES, MIB
from mlhw.predictor.memory.gpu_peak import context_scale

# These are judgement. What PyTorch's allocator holds beyond the cache and the activations, as a share of them:
_RESERVE = 0.15
# vLLM's CUDA graphs and its buffers for sampling:
_VLLM_MIB = 700
# And the share by which the weights, the buffers and the context may be off.
_WEIGHTS_DOUBT, _BUFFERS_DOUBT, _CONTEXT_DOUBT = 0.015, 0.35, 0.4


@dataclass(frozen=True)
class GenerationMemory:
    """On the fullest GPU. The parts add up to `peak_mib`, and `low_mib` and `high_mib` bound its range."""

    weights_mib: float
    cache_mib: float  # keys and values
    buffers_mib: float  # activations, scores over the vocabulary and the engine's own
    reserve_mib: float  # what PyTorch's allocator holds beyond its tensors
    context_mib: float  # the driver's

    @property
    def tensors_mib(self) -> float:
        return self.weights_mib + self.cache_mib + self.buffers_mib

    @property
    def peak_mib(self) -> float:
        return self.tensors_mib + self.reserve_mib + self.context_mib

    @property
    def low_mib(self) -> float:
        return self.peak_mib - self._doubt_mib

    @property
    def high_mib(self) -> float:
        return self.peak_mib + self._doubt_mib

    @property
    def _doubt_mib(self) -> float:
        working_mib = self.buffers_mib + self.reserve_mib
        return hypot(_WEIGHTS_DOUBT * self.weights_mib, _BUFFERS_DOUBT * working_mib, _CONTEXT_DOUBT * self.context_mib)


def usable_mib(setting: Setting, gpu: GpuSpec) -> float:
    return min(gpu.usable_mib, setting.engine.memory_share * gpu.capacity_gib * 1024)


def memory_of(setting: Setting, gpu: GpuSpec, context: int | None = None) -> GenerationMemory:
    """The peak for the job, or for another `context` that ends with the same answer."""
    model, job, engine = setting.model, setting.job, setting.engine
    context = context or setting.context
    if setting.splits_matrices:
        share, cache_share = 1 / job.n_gpus, 1 / min(job.n_gpus, model.kv_heads)
    else:
        share = cache_share = ceil(model.layers / job.n_gpus) / model.layers
    # A window's cache also holds the tokens that are taken at once.
    cache = job.batch_size * setting.attended(context, engine.chunk or 0) * setting.cache_bytes * cache_share
    buffers = _buffer_bytes(setting, context)
    context_mib = coefficients()["memory"]["context_mib"]["base"] * context_scale(gpu)
    return GenerationMemory(
        weights_mib=_weight_bytes(setting, gpu, share) / MIB,
        cache_mib=cache / MIB,
        buffers_mib=buffers / MIB,
        reserve_mib=_RESERVE * (cache + buffers) / MIB if engine.eager else 0,
        context_mib=context_mib,
    )


def longest_context(setting: Setting, gpu: GpuSpec) -> int:
    """The most tokens in each sequence that surely fit, up to the model's own limit. 0 if the weights do not."""
    room_mib = usable_mib(setting, gpu)

    def fits(context: int) -> bool:
        return memory_of(setting, gpu, context).high_mib <= room_mib

    limit = setting.model.longest_context or MAX_SEQ_LEN
    if not fits(1):
        return 0
    return limit if fits(limit) else largest_between(fits, 1, limit)


def _weight_bytes(setting: Setting, gpu: GpuSpec, share: float) -> float:
    weights = setting.weights
    # llama.cpp looks tokens up on the CPU, whose memory is the GPU's only in a Mac or the like.
    embedding = 0 if setting.engine == LLAMA_CPP and gpu.market != "system" else weights.embedding
    layers, ends = weights.common + weights.experts, weights.head + embedding
    # The GPUs that hold the embedding and the head are given fewer layers.
    return max(layers * share, (layers + ends) / setting.job.n_gpus) + weights.vision


def _buffer_bytes(setting: Setting, context: int) -> float:
    model, job, engine = setting.model, setting.job, setting.engine
    # The most values that a token has at one time, which is in the feed-forward network.
    values = 3 * setting.inner_width + 4 * model.width
    vision = model.vision
    image = vision.patches * (2 * vision.inner + 4 * vision.width) if vision and setting.images else 0
    if engine == LLAMA_CPP:
        # It sets aside scores over the vocabulary for a whole chunk, and a mask in both 32 and 16 bits.
        chunk = min(engine.chunk or context, job.batch_size * context)
        largest = max(values, model.vocabulary + model.width)
        return (chunk * largest + image) * FLOAT_BYTES + chunk * context * (FLOAT_BYTES + HALF_BYTES)
    logits = 2 * job.batch_size * model.vocabulary * FLOAT_BYTES
    if engine.chunk:
        # vLLM sizes its cache by a trial of a whole chunk, however short the prompts are.
        share = 1 / job.n_gpus if setting.splits_matrices else 1
        return (engine.chunk * values * share + image) * HALF_BYTES + logits + _VLLM_MIB * MIB
    prompt = max(1, context - job.new_tokens)
    if model.eager_only or job.attention == "eager":
        values = max(values, 3 * model.heads * prompt)  # the scores, with their softmax in float32
    return job.batch_size * max(prompt * values, setting.images * image) * HALF_BYTES + logits
