"""Search for the settings with which a fine-tune fits a GPU: those left open first, and then the mildest changes."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, cast

from mlhw.predictor.catalog import GpuSpec
from mlhw.predictor.job import varied
from mlhw.predictor.language.finetune.coverage import why_not_on
from mlhw.predictor.language.finetune.memory import gathers_weights, held_by
from mlhw.predictor.language.finetune.prediction import FineTunePrediction, predict_fine_tune
from mlhw.predictor.language.finetune.step import trace
from mlhw.predictor.language.jobs import FineTune, Method, offloads_weights
from mlhw.predictor.memory.footprint import MIB
from mlhw.predictor.remedies import MAX_PARTS
from mlhw.workloads.language.shape import LanguageModel

# Our judgement of the RAM that offloading may take: what a desktop of 64 GB can spare, or twice the GPUs' memory.
HOST_MIB, HOST_PER_GPU_MIB = 48 * 1024, 2
LIGHTER: dict[Method, tuple[Method, ...]] = {"full": ("lora", "qlora"), "lora": ("qlora",), "qlora": ()}

# The settings that save memory, from the harshest change to the mildest.
_SAVERS = (
    *("offload", "sharding", "optimizer", "precision", "kbit_upcast", "double_quant"),
    *("chunked_loss", "checkpointing", "attention", "accumulation"),
)
_SHARDINGS = ("none", "zero2", "zero3")
_SMALLER_OPTIMIZERS = {
    "adam": ("adamw_8bit", "paged_adamw_8bit"),
    "adamw": ("adamw_8bit", "paged_adamw_8bit"),
    "paged_adamw": ("paged_adamw_8bit",),
    "adamw_8bit": ("paged_adamw_8bit",),
}


@dataclass(frozen=True)
class Search:
    """A fine-tune as it was asked for. `free` names its fields that were left open, and are chosen for each GPU."""

    model: LanguageModel
    job: FineTune
    free: frozenset[str]

    def but(self, **changes: Any) -> "Search":
        return Search(self.model, _varied(self.job, **changes), self.free)

    def freeing(self, *fields: str) -> "Search":
        return Search(self.model, self.job, self.free.union(fields))

    def refusal(self, gpu: GpuSpec) -> str | None:
        """Why the job is not predicted on this GPU, or None if it is."""
        return why_not_on(self.model, self.job, gpu)

    def settled(self, gpu: GpuSpec) -> FineTunePrediction:
        """The job with the mildest of its open settings that fit this GPU or, if none do, with the leanest."""
        job, fields = self._in_precision_for(gpu), [field for field in _SAVERS if field in self.free - {"precision"}]
        return predict_fine_tune(self.model, self._fitted(job, gpu, fields) or self._leanest(job, gpu, fields), gpu)

    def mildest(self, gpu: GpuSpec, *, offload: bool) -> FineTunePrediction | None:
        """The job with the mildest changes that make it fit, by the same method. None if there are none.

        A harsher change is made only if all the milder ones together are not enough.
        """
        asked = self.settled(gpu)
        if fits(asked):
            return asked
        job = self._fitted(self._in_precision_for(gpu), gpu, _SAVERS if offload else _SAVERS[1:])
        return predict_fine_tune(self.model, job, gpu) if job else None

    def remedy(self, gpu: GpuSpec) -> FineTunePrediction | None:
        """As `mildest`, and then by a lighter method, for which offloading is the last resort."""
        lighter = [self.but(method=method) for method in LIGHTER[self.job.method]]
        lighter = [search for search in lighter if search.refusal(gpu) is None]
        tries = [(self, True), *((search, False) for search in lighter), *((search, True) for search in lighter)]
        return next(filter(None, (search.mildest(gpu, offload=offload) for search, offload in tries)), None)

    def leanest(self, gpu: GpuSpec) -> FineTunePrediction:
        """The job with every change that saves memory, short of offloading."""
        return predict_fine_tune(self.model, self._leanest(self._in_precision_for(gpu), gpu, _SAVERS[1:]), gpu)

    def _in_precision_for(self, gpu: GpuSpec) -> FineTune:
        if "precision" not in self.free or gpu.has_bf16:
            return self.job
        return _varied(self.job, precision=_half_precision(self.job, gpu))

    def _fitted(self, job: FineTune, gpu: GpuSpec, fields: Sequence[str]) -> FineTune | None:
        """Give each field, from the harshest on, its mildest value with which the rest can still make the job fit."""
        for place, field in enumerate(fields):
            options = [_varied(job, **{field: value}) for value in self._leaner(field, job, gpu)]
            if field == "checkpointing" and field in self.free and gathers_weights(job):
                options = options[-1:]  # every part fetches all the weights, so large parts save more than this costs
            if field == "accumulation":  # there may be many, and the smaller the part the less it takes
                options = options[bisect_left(options, True, key=lambda option: self._fits(option, gpu)) :]
            rest = fields[place + 1 :]
            found = next((option for option in options if self._fits(self._leanest(option, gpu, rest), gpu)), None)
            if found is None:
                return None
            job = found
        return job

    def _leanest(self, job: FineTune, gpu: GpuSpec, fields: Iterable[str]) -> FineTune:
        for field in fields:
            job = _varied(job, **{field: self._leaner(field, job, gpu)[-1]})
        return job

    def _leaner(self, field: str, job: FineTune, gpu: GpuSpec) -> Sequence[Any]:
        """The job's own value of a setting, and then each that saves more memory than the last."""
        own = getattr(job, field)
        if field == "checkpointing" and job.offload == "activations":
            return (True,)  # transformers offloads only what checkpointing keeps
        if field == "kbit_upcast" and job.method == "qlora" and offloads_weights(job):
            return (False,)  # FSDP, which does the offloading, needs one dtype throughout
        others = [value for value in _savings(field, job, gpu) if value != own]
        if gpu.is_mac:  # only there is a setting refused, and asking costs a copy of the job
            others = [value for value in others if not why_not_on(self.model, _varied(job, **{field: value}), gpu)]
        return (own, *others)

    def _fits(self, job: FineTune, gpu: GpuSpec) -> bool:
        prediction = predict_fine_tune(self.model, job, gpu)
        if not fits(prediction):
            return False
        as_asked = (job.offload, job.optimizer) == (self.job.offload, self.job.optimizer)
        return as_asked or prediction.host_mib <= max(HOST_MIB, HOST_PER_GPU_MIB * job.n_gpus * gpu.usable_mib)


def fits(prediction: FineTunePrediction) -> bool:
    """Whether it surely fits. The cheaper tests come first: without a trace, and then without the allocator."""
    model, job, usable_mib = prediction.model, prediction.job, prediction.gpu.usable_mib
    if prediction.fixed_mib >= usable_mib:
        return False
    held = held_by(model, job)
    if (held.weights + held.optimizer + trace(model, job).peak_bytes) / MIB >= usable_mib:
        return False
    return prediction.fit == "yes"


def _savings(field: str, job: FineTune, gpu: GpuSpec) -> Sequence[Any]:
    match field:
        case "accumulation":
            return [parts for parts in _divisors(job.batch_size) if parts > job.accumulation]
        case "attention" if job.attention == "eager" and not gpu.is_mac:  # there it is eager anyway
            return ["sdpa"]
        case "checkpointing" | "chunked_loss":
            return [True]
        case "double_quant" if job.method == "qlora":
            return [True]
        case "kbit_upcast" if job.method == "qlora":
            return [False]
        case "precision" if not job.half_weights:
            return [_half_precision(job, gpu)]
        # bitsandbytes' optimizers are not advised for weights that are sharded or in RAM.
        case "optimizer" if job.sharding == "none" and not offloads_weights(job):
            return _SMALLER_OPTIMIZERS.get(job.optimizer, ())
        case "sharding" if job.n_gpus > 1:
            # ZeRO-2 divides only the gradients and the state, of which an adapter has little.
            later = _SHARDINGS[_SHARDINGS.index(job.sharding) + 1 :]
            return [sharding for sharding in later if sharding != "zero2" or job.method == "full"]
        case "offload" if job.offload == "none":
            return ["activations", "params+optimizer"]
    return ()


def _half_precision(job: FineTune, gpu: GpuSpec) -> str:
    """float16 needs a gradient scaler, which comes with autocast. Only plain LoRA is much the same without them."""
    if gpu.has_bf16:
        return "bf16"
    return "fp16" if job.method == "lora" else "amp_fp16"


@cache
def _divisors(batch_size: int) -> list[int]:
    return [parts for parts in range(1, min(batch_size, MAX_PARTS) + 1) if batch_size % parts == 0]


def _varied(job: FineTune, **changes: Any) -> FineTune:
    return cast(FineTune, varied(job, **changes))
