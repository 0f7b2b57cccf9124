"""What a fine-tune's prediction assumes, where it lies outside the published readings, and what it leaves out."""

from collections.abc import Container
from functools import lru_cache

from mlhw.predictor.catalog import GpuSpec
from mlhw.predictor.language.finetune.layers import is_eager
from mlhw.predictor.language.finetune.stacks import stack_of
from mlhw.predictor.language.finetune.step import parameters_of, sequence_length
from mlhw.predictor.language.jobs import FineTune
from mlhw.predictor.memory import unified
from mlhw.predictor.optimizers import BITSANDBYTES
from mlhw.predictor.ranges import Gap
from mlhw.predictor.rates import architecture_of
from mlhw.predictor.timing.step_range import UNCOVERED_LOG_WIDTH, device_gaps, rate_gaps, slice_gaps
from mlhw.workloads.language.shape import LanguageModel

# These widen the range of a peak where no reading could. They are judgement, not fitted.
_UNCOVERED_MEMORY, _PARTLY_COVERED_MEMORY = 0.1, 0.04
_MOST_MEASURED_EXPERTS = 8

QUANTISED_EXPERTS_NOTE = (
    "The experts are taken to be quantised, which needs a stack that keeps each as a linear layer, as transformers 4 "
    "does for Mixtral and Qwen. transformers 5 leaves them unquantised, and then needs at least LoRA's memory."
)
_MLX_NOTE = "This is for PyTorch. MLX, which can also fine-tune 4-bit weights in far less memory, is not predicted."
ONE_GPU = "one GPU"


def why_not_on(model: LanguageModel, job: FineTune, gpu: GpuSpec) -> str | None:
    """Why a fine-tune is not predicted on a GPU whatever its memory, or None if it is."""
    if not gpu.is_mac:
        return None
    if job.method == "qlora" or parameters_of(model, job).packed_bytes:
        return (
            "Fine-tuning 4-bit weights, as QLoRA does, is not predicted on a Mac, where that is usually done with MLX. "
            "Ask about the method lora on a model of 16 bits, or name another GPU."
        )
    # Each is what was asked for, and what to ask instead.
    unusable = {
        ("A machine with several GPUs", "Leave out n_gpus and sharding"): job.n_gpus > 1 or job.sharding != "none",
        (f"The optimizer {job.optimizer}", "Use adamw or adafactor"): job.optimizer in BITSANDBYTES,
        ("Offloading", "Its GPU uses the RAM already, so leave that out"): job.offload != "none",
        ("A chunked loss", "Liger's kernels do not run there, so leave it out"): job.chunked_loss,
        ("TF32", "Use fp32 or bf16"): job.precision == "tf32",
    }
    return next((f"{what} is not predicted on a Mac. {way}." for (what, way), asked in unusable.items() if asked), None)


def notes_on(gpu: GpuSpec) -> list[str]:
    """What is assumed of a Mac."""
    if not gpu.is_mac:
        return []
    return [note for note in (_MLX_NOTE, unified.share_note(gpu), unified.ATTENTION_NOTE, gpu.notes) if note]


def range_class(job: FineTune) -> str:
    """The group of cross-validated errors that a prediction's range comes from."""
    stack = stack_of(job.framework)
    if stack.kind != "transformers" or stack.master_weights:
        return "other stacks"
    return ONE_GPU if job.n_gpus == 1 and job.offload == "none" else "sharded or offloaded"


@lru_cache(maxsize=1024)
def assumptions(model: LanguageModel, job: FineTune) -> tuple[str, ...]:
    parameters, length = parameters_of(model, job), sequence_length(model, job)
    notes = list(parameters.notes)
    if model.vision and job.images:
        image_tokens = job.images * model.vision.tokens
        frozen = "" if parameters.full else " The image encoder is frozen, with no adapters."
        notes.append(f"Images take {image_tokens:,} of each sequence's {length:,} tokens.{frozen}")
    if model.experts and parameters.packed_bytes:
        notes.append(QUANTISED_EXPERTS_NOTE)
    if model.quantised and not parameters.packed_bytes:
        notes.append(f"The published {model.quantised.scheme} weights are unpacked for this kind of training.")
    if model.longest_context and length > model.longest_context:
        notes.append(f"{length:,} tokens are more than the {model.longest_context:,} that the model was made for.")
    if model.sliding_layers and length > (model.sliding_window or length) and not is_eager(model, parameters):
        notes.append("Attention is taken to skip what lies outside its sliding window, as FlashAttention does.")
    return tuple(notes)


def memory_gaps(model: LanguageModel, job: FineTune, gpu: GpuSpec) -> list[Gap]:
    gaps = []
    if gpu.vendor != "NVIDIA":
        width = unified.LOG_WIDTH if gpu.is_mac else _UNCOVERED_MEMORY
        gaps.append(Gap(width, f"No published fine-tune ran on an {gpu.vendor} GPU, so the ranges are wider."))
    if stack_of(job.framework).kind == "transformers" and (job.chunked_loss or job.compile):
        what = "torch.compile" if job.compile else "a chunked loss"
        note = f"No published fine-tune with transformers had {what}, so the ranges are wider."
        gaps.append(Gap(_UNCOVERED_MEMORY if job.compile else _PARTLY_COVERED_MEMORY, note))
    if model.vision and job.images:
        gaps.append(Gap(_UNCOVERED_MEMORY, "No published fine-tune had images, so the ranges are wider."))
    return gaps


def time_gaps(model: LanguageModel, job: FineTune, gpu: GpuSpec, measured_lineages: Container[str]) -> list[Gap]:
    scale = UNCOVERED_LOG_WIDTH / _UNCOVERED_MEMORY
    gaps = [Gap(scale * gap.log_width, gap.note) for gap in memory_gaps(model, job, gpu)]
    if gpu.vendor == "NVIDIA" and architecture_of(gpu)[0] not in measured_lineages:
        gaps.append(
            Gap(UNCOVERED_LOG_WIDTH, f"No published fine-tune ran on a {gpu.architecture} GPU, so the range is wider.")
        )
    if model.experts and model.experts.count > _MOST_MEASURED_EXPERTS:
        gaps.append(Gap(UNCOVERED_LOG_WIDTH, "No published fine-tune had so many experts, so the range is wider."))
    return [*gaps, *slice_gaps(gpu), *device_gaps(gpu), *rate_gaps(gpu, bfloat16=job.precision.endswith("bf16"))]
