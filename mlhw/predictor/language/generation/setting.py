"""A job with its names resolved: the model, the engine and the format that the arithmetic is done on."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

from mlhw.errors import InputError
from mlhw.predictor.catalog import GpuSpec
from mlhw.predictor.language.generation.engines import VLLM, Engine, find_engine, why_not_on
from mlhw.predictor.language.generation.formats import HALF_BYTES, Format, Weights, find_format, weights_of, why_not_in
from mlhw.predictor.language.jobs import Generation
from mlhw.workloads.language.shape import LanguageModel

MAX_GPUS = 8


@dataclass(frozen=True, eq=False)
class Setting:
    model: LanguageModel
    job: Generation
    engine: Engine
    format: Format
    weights: Weights

    @property
    def images(self) -> int:
        return self.job.images if self.model.vision else 0

    @property
    def prompt_tokens(self) -> int:
        """In each sequence, with those that its images become."""
        return self.job.seq_len + (self.images * self.model.vision.tokens if self.model.vision else 0)

    @property
    def context(self) -> int:
        return self.prompt_tokens + self.job.new_tokens

    @property
    def splits_matrices(self) -> bool:
        """vLLM's GPUs share each matrix if they can share the heads evenly. Otherwise each GPU holds some layers."""
        return self.engine == VLLM and self.job.n_gpus > 1 and self.model.heads % self.job.n_gpus == 0

    @property
    def cache_bytes(self) -> int:
        """The keys and values of one token in one layer."""
        return 2 * self.model.kv_heads * self.model.head_width * HALF_BYTES

    @cached_property
    def inner_width(self) -> int:
        """Of the feed-forward networks that a token passes through."""
        experts = self.model.experts
        shared = sum(linear.inputs for linear in experts.shared if linear.role == "down") if experts else 0
        return self.model.feed_forward[-1].inputs * (experts.active if experts else 1) + shared

    def attended(self, tokens: float, slack: int = 0) -> float:
        """The positions that the layers see of this many, added over the layers. `slack` lengthens a window."""
        model = self.model
        in_window = min(tokens, model.sliding_window + slack) if model.sliding_window else tokens
        return (model.layers - model.sliding_layers) * tokens + model.sliding_layers * in_window

    def refusal(self, gpu: GpuSpec) -> str | None:
        """Why this cannot be run on a GPU whatever its memory, or None if it can."""
        if self.job.n_gpus > 1 and gpu.is_alone:
            return f"A machine has only one {gpu.title}. Leave n_gpus out."
        return why_not_on(self.job.engine, gpu) or why_not_in(self.format, self.engine, gpu)


@lru_cache(maxsize=256)
def setting_of(model: LanguageModel, job: Generation) -> Setting:
    """Raises `InputError` for an engine or a format that is unknown, or that do not go together."""
    if job.n_gpus > MAX_GPUS:
        raise InputError(f"n_gpus cannot be {job.n_gpus}. Running a model is predicted on 1 to {MAX_GPUS} GPUs.")
    engine = find_engine(job.engine)
    form = find_format(job.quantisation, model, engine)
    return Setting(model, job, engine, form, weights_of(model, form, engine))
